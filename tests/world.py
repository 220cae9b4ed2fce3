"""A running stack as its users see it: the public API, the clock and the provider's own books."""

import asyncio
import itertools
import os
import signal
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime, timedelta
from operator import itemgetter
from pathlib import Path
from unittest.mock import patch

import asyncpg
import httpx
from forking import ForkingSupervisor
from payer_page import PayerPage
from servers import fresh_servers

from sparelane.calendar import SYDNEY
from sparelane_cli.audit import audit
from sparelane_cli.stack.mailbox import read_mail
from sparelane_cli.stack.stack import run_stack

# A Monday, 11:00 in Sydney.
START = datetime.fromisoformat("2027-02-01T00:00:00Z")
CONSENT = {"accepted_at": "2027-01-01T00:00:00Z", "evidence": "Signed form 1"}

_numbers = itertools.count(1)


def mandate_terms(customer, *tokens, rail="card", **terms):
    """A token with no suffix gets one of its own, so that no two tests share a card."""
    methods = [
        {"rail": rail, "token": token if ":" in token else f"{token}:{next(_numbers)}"}
        for token in tokens
    ]
    usual = {"max_amount_cents": 100_000, "methods": methods, "consent": CONSENT}
    return {"customer_reference": customer, **usual, **terms}


def pick(rows, *names):
    """One field of each row, or a tuple of several."""
    return list(map(itemgetter(*names), rows))


def refusal(response):
    """The status and code of an RFC 9457 problem."""
    assert response.headers["content-type"] == "application/problem+json", response.text
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"]


class Caller:
    """The holder of one key."""

    def __init__(self, world, key):
        self.world = world
        self.key = key

    async def send(self, method, path, *, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.key}", **(headers or {})}
        return await self.world.http.request(method, path, headers=headers, **options)

    async def get(self, path, **query):
        return _accepted(await self.send("GET", path, params=query))

    async def post(self, path, **body):
        return _accepted(await self.send("POST", path, json=body))

    async def batch(self, kind, rows):
        answer = await self.post(f"/v1/{kind}/batch", **{kind: rows})
        return pick(answer["results"], kind.removesuffix("s"))

    async def list(self, path, **query):
        page = await self.get(path, limit=1000, **query)
        rows = page["data"]
        while page["next_cursor"]:
            page = await self.get(path, cursor=page["next_cursor"])
            rows += page["data"]
        return rows


class Merchant(Caller):
    def __init__(self, world, created):
        super().__init__(world, created["api_key"])
        self.id = created["id"]

    async def customer(self):
        reference = f"customer-{next(_numbers)}"
        await self.post("/v1/customers", reference=reference, name="Test payer")
        return reference

    async def mandate(self, customer, *tokens, **terms):
        terms = self.world.mandate_terms(customer, *tokens, **terms)
        return await self.post("/v1/mandates", **terms)

    def terms(self, customer, **terms):
        """The body of a bill for $100 that is due in ten days."""
        return {
            "external_id": f"invoice-{next(_numbers)}",
            "customer_reference": customer,
            "amount_cents": 10_000,
            "due_date": str(self.world.today + timedelta(days=10)),
            **terms,
        }

    async def bill(self, *tokens, rail=None, **terms):
        """A bill for a new customer, whose mandate has those methods."""
        customer = await self.customer()
        await self.mandate(customer, *tokens, rail=rail)
        return await self.post("/v1/bills", **self.terms(customer, **terms))

    async def bills(self, methods, **terms):
        """In batches: a bill for each tuple of tokens, each for a customer of its own."""
        customers = [f"customer-{next(_numbers)}" for _ in methods]
        pairs = zip(customers, methods, strict=True)
        mandates = [self.world.mandate_terms(customer, *tokens) for customer, tokens in pairs]
        await self.batch("customers", [{"reference": c, "name": "Test payer"} for c in customers])
        await self.batch("mandates", mandates)
        return await self.batch("bills", [self.terms(c, **terms) for c in customers])

    async def amend(self, bill, **changes):
        same = ("external_id", "customer_reference", "amount_cents", "due_date")
        terms = {name: bill[name] for name in same} | {"version": bill["version"] + 1}
        return await self.post("/v1/bills", **terms | changes)

    async def cancel(self, bill):
        return await self.post(f"/v1/bills/{bill['id']}/cancel")

    async def state(self, bill):
        return (await self.refresh(bill))["state"]

    async def of(self, bill, kind):
        """The bill's `notices`, `decisions` or `history`."""
        return await self.list(f"/v1/bills/{bill['id']}/{kind}")

    async def timeline(self, bill):
        return (await self.get(f"/v1/bills/{bill['id']}/timeline"))["data"]

    async def collections(self, bill):
        return await self.list("/v1/collections", bill_id=bill["id"])

    async def balance(self):
        """The parts that are not zero, such as `{"pending": 100}`."""
        parts = (await self.get("/v1/balance")).items()
        return {k.removesuffix("_cents"): v for k, v in parts if v and k.endswith("_cents")}

    async def paid_out(self):
        """The payouts in the provider's own books."""
        return pick(
            await self.world.books("payouts", merchant_id=self.id), "status", "amount_cents"
        )

    async def agree(self, **terms):
        await self.world.operator.post(f"/v1/merchants/{self.id}/terms", terms=terms)

    async def colleague(self):
        """A second person, with a key of their own."""
        terms = {"name": "Finance", "person": f"Approver {next(_numbers)}", "role": "FINANCE"}
        key = await self.world.operator.post("/v1/keys", merchant_id=self.id, **terms)
        return Caller(self.world, key["secret"])

    async def pay_now(self, *tokens, **terms):
        """A bill that is charged at once. Advance to see what comes of it."""
        bill = await self.bill(*tokens, **terms)
        shown = {name: bill[name] for name in ("version", "amount_cents")}
        return await self.post(f"/v1/bills/{bill['id']}/pay", **shown)

    async def refund(self, bill, cents):
        return await self.post("/v1/refunds", bill_id=bill["id"], amount_cents=cents)

    async def refunded(self):
        """The refunds in the provider's own books."""
        return pick(
            await self.world.books("refunds", merchant_id=self.id), "status", "amount_cents"
        )

    async def told(self, event_type):
        """The types of the merchant's own events that match, such as `refund.*`."""
        return pick(await self.list("/v1/events", type=event_type), "type")

    async def refresh(self, bill):
        return await self.get(f"/v1/bills/{bill['id']}")

    async def attempts(self, bill):
        return await self.list(f"/v1/bills/{bill['id']}/attempts")

    async def open_cases(self, bill):
        return {c["kind"] for c in await self.list("/v1/cases", bill_id=bill["id"], state="OPEN")}


class World:
    # Of a method that names none.
    rail = "card"

    def __init__(self, stack, http, now):
        self.stack = stack
        self.http = http
        self.operator = Caller(self, stack.ready.operator_key)
        self.now = now

    @property
    def today(self):
        return self.now.astimezone(SYDNEY).date()

    def day(self, days):
        return str(self.today + timedelta(days=days))

    def mandate_terms(self, customer, *tokens, rail=None, **terms):
        return mandate_terms(customer, *tokens, rail=rail or self.rail, **terms)

    async def merchant(self, **settings):
        return Merchant(self, await self.operator.post("/v1/merchants", name="Water", **settings))

    async def advance(self, to=None, **by):
        """Moves the clock to a time or by a span, and waits for rest. With neither, only waits."""
        self.now = datetime.fromisoformat(to) if to else self.now + timedelta(**by)
        await self.operator.post("/v1/sandbox/clock", to=self.now.isoformat())

    async def books(self, kind, **filters):
        """What the provider itself says happened: `charges`, `refunds` or `payouts`."""
        url = f"{self.stack.ready.sandbox}/books/{kind}"
        return _accepted(await self.http.get(url, params=filters))["data"]

    async def charges(self, bill):
        return [
            (c["status"], c["amount_cents"])
            for c in await self.books("charges", bill_id=bill["id"])
        ]

    def mail(self, to=None):
        """What payers, or one address, have been sent: each has `to`, `subject`, `text`, `html`.

        Advance first, so that none is still on its way. Reading costs some milliseconds a mail.
        """
        return list(read_mail(Path(self.stack.ready.mailbox), to))

    async def payer(self, bill):
        """The bill's payer at its page. The customer is given an address of their own."""
        email = f"{bill['customer_id']}@example.com"
        customer = f"/v1/customers/{bill['customer_id']}"
        await self.operator.post(customer, merchant_id=bill["merchant_id"], email=email)
        return PayerPage(self, bill, email)

    async def control(self, **controls):
        _accepted(await self.http.post(f"{self.stack.ready.sandbox}/controls", json=controls))

    @asynccontextmanager
    async def controlled(self, **controls):
        """Sets the provider's controls for the length of the block."""
        before = _accepted(await self.http.get(f"{self.stack.ready.sandbox}/controls"))
        await self.control(**controls)
        try:
            yield
        finally:
            await self.control(**before)

    async def close_breaker(self):
        """After an outage, it would stay open into later tests until a charge is answered."""
        merchant = await self.merchant()
        bill = await merchant.bill("ok")
        await merchant.post(f"/v1/bills/{bill['id']}/pay", version=1, amount_cents=10_000)
        await self.advance()
        assert await merchant.state(bill) == "COLLECTED"

    @asynccontextmanager
    async def database(self, service):
        """A connection as that service's own role."""
        connection = await asyncpg.connect(self.stack.database_urls[service])
        try:
            yield connection
        finally:
            await connection.close()

    @asynccontextmanager
    async def without(self, service):
        """Kills the service, and keeps it from starting again until the block ends."""
        spawn, gone, allowed = ForkingSupervisor._spawn, asyncio.Event(), asyncio.Event()

        async def spawn_later(supervisor, program):
            gone.set()
            await allowed.wait()
            return await spawn(supervisor, program)

        with patch.object(ForkingSupervisor, "_spawn", spawn_later):
            os.kill(self.stack.ready.pids[service], signal.SIGKILL)
            await gone.wait()
            try:
                yield
            finally:
                allowed.set()
        await self.advance()

    async def violations(self):
        return await audit(self.stack.ready)


def _accepted(response):
    assert response.is_success, f"{response.status_code}: {response.text}"
    return response.json()


@asynccontextmanager
async def run_world(
    *, replicas=1, own_servers=False, servers=None, data=None, start=START, **providers
):
    """With `own_servers`, the stack runs PostgreSQL and NATS itself, so a test can kill them.

    A `data` folder and any given `servers` outlast the stack. `provider` and `profiles` are as for
    `run_stack`.
    """
    async with AsyncExitStack() as exits:
        data = data or Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="sparelane-")))
        if not (own_servers or servers):
            servers = await exits.enter_async_context(fresh_servers(for_a_stack=True))
        with patch("sparelane_cli.stack.stack.Supervisor", ForkingSupervisor):
            stack = await exits.enter_async_context(
                run_stack(data, clock=start, replicas=replicas, servers=servers, **providers)
            )
        http = httpx.AsyncClient(base_url=stack.ready.gateway, timeout=600, trust_env=False)
        yield World(stack, await exits.enter_async_context(http), start)
