"""A payer's agent as a test drives it."""

import re

from world import CONSENT, Caller, _numbers


class Agent(Caller):
    def __init__(self, merchant, customer, created):
        super().__init__(merchant.world, created["api_key"])
        self.id = created["id"]
        self.merchant = merchant
        self.customer = customer
        self.email = f"{customer}@example.com"

    async def bill(self, **terms):
        return await self.merchant.post("/v1/bills", **self.merchant.terms(self.customer, **terms))

    async def bill_in_halves(self):
        """Its first instalment of $50 is due in ten days, and its second in sixty."""
        bill = await self.bill()
        plan = [{"amount_cents": 5_000, "due_date": self.world.day(days)} for days in (10, 60)]
        return await self.merchant.post(f"/v1/bills/{bill['id']}/plan", instalments=plan)

    async def propose(self, bill, **more):
        return await self.post("/v1/proposals", **pinned(bill) | more)

    async def status(self, proposal):
        found = await self.merchant.get(f"/v1/proposals/{proposal['id']}")
        return tuple(found[name] for name in ("authorization", "execution", "outcome", "hold"))

    async def history(self, proposal):
        return await self.merchant.list(f"/v1/proposals/{proposal['id']}/history")

    async def budget(self):
        """What is held, and what is spent."""
        found = await self.merchant.get(f"/v1/agents/{self.id}")
        return found["held_cents"], found["spent_cents"]

    def approval_token(self, proposal):
        mails = "".join(mail.text for mail in self.world.mail(self.email))
        return re.search(rf"/approve/({proposal['id']}\.\w+)", mails)[1]


def pinned(bill):
    return {"bill_id": bill["id"], "version": bill["version"], "amount_cents": bill["amount_cents"]}


def decision(proposal):
    return proposal["authorization"], proposal["reason"]


async def delegate(merchant, *tokens, rail=None, **terms):
    """An agent with $500, for a new payer whose mandate has those methods."""
    customer = f"payer-{next(_numbers)}"
    payer = {"reference": customer, "name": "Test payer", "email": f"{customer}@example.com"}
    await merchant.post("/v1/customers", **payer)
    if tokens:
        await merchant.mandate(customer, *tokens, rail=rail)
    usual = {"customer_reference": customer, "budget_cents": 50_000, "consent": CONSENT}
    return Agent(merchant, customer, await merchant.post("/v1/agents", **usual | terms))


async def investigator(world):
    terms = {"name": "Triage", "person": f"Operator {next(_numbers)}", "role": "INVESTIGATOR"}
    return Caller(world, (await world.operator.post("/v1/keys", operator=True, **terms))["secret"])
