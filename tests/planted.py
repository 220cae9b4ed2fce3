"""Plants marked details, and finds them wherever a stack keeps anything."""

from pathlib import Path

from world import CONSENT

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"


def found_in(text, marks):
    """PostgreSQL shows bytes, such as an event's, in hex."""
    text = text.lower()
    return {mark for mark in marks if mark.lower() in text or mark.encode().hex() in text}


async def in_tables(world, marks):
    """Which marks each table of each database holds, as `{"bills.customers": {…}}`."""
    found = {}
    # The sandbox's is the provider's own, which keeps what it was sent.
    for service in world.stack.database_urls.keys() - {"sandbox"}:
        async with world.database(service) as db:
            for (table,) in await db.fetch(TABLES):
                text = await db.fetchval(f"SELECT string_agg(t::text, '') FROM {table} t")
                found[f"{service}.{table}"] = found_in(text or "", marks)
    return {place: held for place, held in found.items() if held}


def in_files(folder, marks):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    found = {path.name: found_in(path.read_text(errors="replace"), marks) for path in files}
    return {name: held for name, held in found.items() if held}


PLACES = (
    "reference name description cancelled cash refund statement comment return_url holder agent"
)


class Payer:
    """One customer, with a mark of its own in each place that takes a payer's details."""

    def __init__(self, merchant, tag, number):
        self.merchant, self.world = merchant, merchant.world
        self.marks = {place: f"{tag}{place.title().replace('_', '')}" for place in PLACES.split()}
        self.marks |= {"email": f"{tag.lower()}@payer.example", "number": number}
        self.reference = self.marks["reference"]
        self.sent = []

    async def post(self, path, **body):
        """With an idempotency key, so that its answer is stored."""
        headers = {"Idempotency-Key": f"{id(self)}-{len(self.sent)}"}
        self.sent.append((path, {"json": body, "headers": headers}))
        return (await self.merchant.send("POST", path, **self.sent[-1][1])).json()

    async def replays(self):
        return [await self.merchant.send("POST", path, **options) for path, options in self.sent]

    async def bill(self, cents, mandate=None):
        terms = self.merchant.terms(self.reference, description=self.marks["description"])
        terms |= {"amount_cents": cents, "mandate_id": mandate["id"] if mandate else ""}
        bill = (await self.post("/v1/bills/batch", bills=[terms]))["results"][0]["bill"]
        if mandate:
            await self.post(f"/v1/bills/{bill['id']}/pay", version=1, amount_cents=cents)
        return bill

    async def begin(self, cents):
        marks, reference = self.marks, self.reference
        # Refused, in words that quote the reference.
        await self.post("/v1/bills", **self.merchant.terms(reference))
        details = {"reference": reference, "name": marks["name"], "email": marks["email"]}
        self.id = (await self.post("/v1/customers", **details))["id"]
        self.path = f"/v1/customers/{self.id}"
        account = {"bsb": "062-000", "number": marks["number"], "name": marks["holder"]}
        by_bank = [{"rail": "becs", "provider": "bank", "bank_account": account}]
        card = self.world.mandate_terms(reference, "dispute")
        self.disputed = await self.bill(cents, await self.post("/v1/mandates", **card))
        bank = card | {"methods": by_bank, "provider_reference": f"DDR-{cents}"}
        self.debited = await self.bill(cents, await self.post("/v1/mandates", **bank))
        self.cancelled = await self.bill(cents)
        path = f"/v1/bills/{self.cancelled['id']}"
        await self.post(f"{path}/external-payments", amount_cents=1, reference=marks["cash"])
        await self.post(f"{path}/cancel", reason=marks["cancelled"])
        agent = {"customer_reference": reference, "budget_cents": 1, "consent": CONSENT}
        self.agent = await self.post("/v1/agents", name=marks["agent"], **agent)

    async def set_up(self):
        marks, reference = self.marks, self.reference
        setup = {"customer_reference": reference, "rail": "card", "max_amount_cents": 1}
        await self.post(
            "/v1/setups", return_url=f"https://a.example/{marks['return_url']}", **setup
        )

    async def dispute_and_refund(self):
        merchant, marks, of_bill = self.merchant, self.marks, {"bill_id": self.disputed["id"]}
        (dispute,) = await merchant.list("/v1/disputes", **of_bill)
        (case,) = await merchant.list("/v1/cases", kind="DISPUTE", **of_bill)
        await self.post(f"/v1/cases/{case['id']}/comments", text=marks["comment"])
        await self.post(f"/v1/disputes/{dispute['id']}/evidence", statement=marks["statement"])
        refund = {"bill_id": self.debited["id"], "amount_cents": 1, "note": marks["refund"]}
        await self.post("/v1/refunds", **refund)


async def send_file(world, kind):
    path = f"/v1/{kind}-files/{(await world.operator.post(f'/v1/{kind}-files'))['id']}"
    await world.advance()
    await world.operator.post(f"{path}/confirm", evidence="Statement 7")
    await world.advance()
    return path
