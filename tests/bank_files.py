"""Debits and payouts by bank file, as a test sets them up and an operator handles them."""

import itertools

from bank import accept
from world import CONSENT, refusal

from sparelane.calendar import Calendar

# Every account's number begins so, and nothing else does.
STEM = "0918273"
_numbers = itertools.count(10)


def account(name="Zoë Müller"):
    return {"bsb": "062-000", "number": f"{STEM}{next(_numbers)}", "name": name}


async def debit(merchant, cents, *, now=True):
    """A bill whose mandate is a bank account. Unless `now`, it is debited in two banking days."""
    customer, details = await merchant.customer(), account()
    mandate = await merchant.post(
        "/v1/mandates",
        customer_reference=customer,
        external_id=customer,
        max_amount_cents=100_000,
        methods=[{"rail": "becs", "provider": "bank", "bank_account": details}],
        consent=CONSENT,
    )
    due_date = str(Calendar().add_banking_days(merchant.world.today, 5))
    terms = merchant.terms(customer, amount_cents=cents, due_date=due_date)
    bill = await merchant.post("/v1/bills", **terms)
    if now:
        await merchant.post(f"/v1/bills/{bill['id']}/pay", version=1, amount_cents=cents)
    return bill | {"mandate_id": mandate["id"], "number": details["number"]}


async def paid_by_file(world):
    """A merchant whose payouts go to a bank account, and that account's number."""
    merchant, details = await world.merchant(), account("Water Pty Ltd")
    await merchant.agree(cooling_off_hours=1)
    await world.advance()
    proposed = await merchant.post("/v1/payout-accounts", provider="bank", bank_account=details)
    await (await merchant.colleague()).post(f"/v1/payout-accounts/{proposed['id']}/approve")
    return merchant, details["number"]


async def issue(world, kind):
    """The file's path in the API, and its items by amount."""
    await world.advance()
    path = f"/v1/{kind}-files/{(await world.operator.post(f'/v1/{kind}-files'))['id']}"
    await world.advance()
    content = (await world.operator.post(f"{path}/download"))["content"]
    return path, {item.cents: item for item in accept(content)}


async def record(world, path, verb):
    await world.operator.post(f"{path}/{verb}", evidence="Statement 7")
    await world.advance()


async def refused(world, path, **body):
    return refusal(await world.operator.send("POST", path, json=body))[1]
