"""Whatever the provider does, a stack that keeps its promises is never accused."""

from datetime import datetime, time, timedelta

import pytest
from world import pick

from sparelane.calendar import SYDNEY
from sparelane_sandbox.behaviours import TOKENS

# The simulator's seeds put the audit through the same troubles on every run.
pytestmark = pytest.mark.slow

# Between settlement and the report, after a payout arrives, after debits' results, after charges.
HOURS = (3, 5, 8, 11)


async def audit_through(world, days, hours=HOURS):
    for _ in range(days):
        day = world.today + timedelta(days=1)
        for hour in hours:
            await world.advance(datetime.combine(day, time(hour), SYDNEY).isoformat())
            assert await world.violations() == [], world.now


async def test_troubled_refunds_beside_fees_and_a_reserve_are_clean(world, merchant):
    price = {"fixed_cents": 30, "basis_points": 100}
    await merchant.agree(card=price, reserve_basis_points=1_000, reserve_days=3)
    controls = ("fail", "return", "drop_answer", "unknown_reference", "unknown_forever")
    bills = [await merchant.pay_now("ok", rail=rail) for rail in ("card", "payto")]
    await world.advance()
    for control in controls:
        async with world.controlled(refunds=control):
            refunds = [await merchant.refund(bill, 1_000) for bill in bills]
            await world.advance()
    word = {"reason": "The provider rang.", "evidence": "Ticket 7"}
    await world.operator.post(f"/v1/refunds/{refunds[0]['id']}/resolve", state="SUCCEEDED", **word)

    await audit_through(world, 7, hours=[5, 11])

    ended = ["FAILED", "RETURNED", "SUCCEEDED", "SUCCEEDED"]
    states = pick(await merchant.list("/v1/refunds"), "state")
    assert (states[0::2], states[1::2]) == ([*ended, "SUCCEEDED"], [*ended, "UNKNOWN"])


async def test_troubled_payouts_are_clean(world):
    endings = {"fail": "FAILED", "return": "RETURNED", "drop_answer": "COMPLETED"}
    merchants = [await world.merchant() for _ in endings]
    for merchant in merchants:
        await merchant.post("/v1/settings", payouts={"interval": "manual"})
        await merchant.pay_now("ok")
    await world.advance(days=5)
    for control, merchant in zip(endings, merchants, strict=True):
        async with world.controlled(payouts=control):
            await merchant.post("/v1/payouts")
            await world.advance()

    await audit_through(world, 6, hours=[5, 11])

    assert [(await m.list("/v1/payouts"))[0]["state"] for m in merchants] == [*endings.values()]


async def test_changes_in_flight_are_clean(world, merchant):
    terms = {"rail": "becs", "due_date": world.day(7)}
    bills = [await merchant.bill(token, **terms) for token in ["ok", "unknown_forever"] * 3]
    bills.append(await merchant.bill("ok", **terms))
    while not await world.charges(bills[0]):
        await world.advance(days=1)

    await merchant.cancel(bills[6])
    # From the next day on, the provider will not stop a debit.
    await audit_through(world, 1, hours=[1])
    for bill in bills[0:2]:
        await merchant.cancel(bill)
    for bill in bills[2:4]:
        await merchant.amend(bill, amount_cents=4_000)
    for bill in bills[4:6]:
        await merchant.amend(bill, amount_cents=15_000)
    await audit_through(world, 10, hours=[3, 11])
    # This one has been paid out by now.
    await merchant.amend(bills[2], version=3, amount_cents=1_000)

    assert await merchant.open_cases(bills[0]) == {"EXCESS_HELD"}
    assert await world.charges(bills[4]) == [("succeeded", 10_000), ("succeeded", 5_000)]


async def test_an_outage_over_a_late_success_and_a_report_is_clean(world, merchant):
    customer = await merchant.customer()
    await merchant.mandate(customer, "late_success", "ok", max_monthly_cents=10_000)
    bill = await merchant.post("/v1/bills", **merchant.terms(customer, due_date=world.day(4)))
    while not await world.charges(bill):
        await world.advance(days=1)

    async with world.controlled(outage=True):
        await audit_through(world, 4, hours=[11])
        # The backup's settlement is overdue too, unless a weekend came between.
        assert await merchant.open_cases(bill) - {"SETTLEMENT_DELAYED"} == {"DOUBTED_OUTCOME"}
    await audit_through(world, 2, hours=[11])

    assert await merchant.open_cases(bill) == set()
    assert len(await merchant.list("/v1/cases", kind="LATE_SUCCESS", state="RESOLVED")) == 1


@pytest.mark.parametrize(("decision", "charges"), [("SUCCEEDED", 1), ("FAILED", 2)])
async def test_an_operators_decision_stands_while_the_provider_is_silent(
    world, merchant, decision, charges
):
    bill = await merchant.bill("unknown_forever", "ok", due_date=world.day(4))
    await world.advance(days=2)
    (attempt,) = await merchant.attempts(bill)
    word = {"reason": "The provider rang.", "evidence": "Ticket 7"}

    await world.operator.post(f"/v1/attempts/{attempt['id']}/resolve", state=decision, **word)
    assert await world.violations() == []
    assert len(await world.charges(bill)) == 1

    # By then a write-off's cancellations have all gone unanswered.
    await world.advance(hours=1)
    assert await world.violations() == []
    assert len(await world.charges(bill)) == charges


async def test_a_revocation_in_the_instant_after_a_charge_is_clean(world, merchant):
    bill = await merchant.bill("ok")
    await world.advance(bill["collect_at"])
    await merchant.post(f"/v1/mandates/{bill['mandate_id']}/revoke")

    assert await world.charges(bill) == [("succeeded", 10_000)]


async def test_every_token_is_clean_at_every_rest(world, merchant):
    for token in TOKENS:
        for rail in "card", "becs":
            await merchant.bill(token, rail=rail, due_date=world.day(7))
            await merchant.bill(token, "ok", rail=rail, due_date=world.day(7))
    await merchant.bill("wrong_amount", amount_cents=1, due_date=world.day(7))

    async with world.controlled(dispute_days=6, payout_fee_cents=30, return_fee_cents=250):
        await audit_through(world, 11)
        await audit_through(world, 5, hours=[11])

    kinds = {case["kind"] for case in await merchant.list("/v1/cases")}
    assert kinds >= {"UNKNOWN_OUTCOME", "MISMATCH", "LATE_SUCCESS", "DISPUTE", "MERCHANT_DEBT"}
