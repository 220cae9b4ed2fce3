"""From a collection to the merchant's bank. A $100 card charge nets $98.30."""

from datetime import date

import pytest
from webhooks import deliver, event, signed
from world import pick, refusal

from sparelane.calendar import Calendar

NET = 9_830


async def until_paying(world, merchant):
    """Stops on the day of the merchant's next payout, before it can have arrived."""
    before = len(await merchant.list("/v1/payouts"))
    await world.advance(to=f"{world.day(1)}T01:00:00Z")
    for _ in range(10):
        if payouts := (await merchant.list("/v1/payouts"))[before:]:
            return payouts[0]
        await world.advance(days=1)
    pytest.fail("No payout was made.")


async def allocations(merchant, payout):
    return await merchant.list(f"/v1/payouts/{payout['id']}/allocations")


async def test_money_is_pending_then_in_transit_then_paid_and_reconciled(world, merchant):
    bill = await merchant.bill("ok", due_date=world.day(3))
    await world.advance(to=bill["collect_at"])
    assert await merchant.balance() == {"pending": 10_000}

    payout = await until_paying(world, merchant)
    assert payout["state"] == "PROCESSING"
    assert await merchant.balance() == {"in_transit": NET}

    await world.advance(days=5)
    payout = await merchant.get(f"/v1/payouts/{payout['id']}")
    assert (payout["state"], bool(payout["reconciled_at"])) == ("COMPLETED", True)
    assert await merchant.balance() == {}
    assert await merchant.paid_out() == [("succeeded", NET)]


async def test_one_payout_a_banking_day_carries_each_collection_once(world, merchant):
    bills = []
    for days in range(7):
        terms = {"due_date": world.day(4 + days), "amount_cents": 10_000 + 333 * days}
        bills += await merchant.bills([("ok",)] * 3, **terms)
    await world.advance(days=16)

    payouts = await merchant.list("/v1/payouts")
    days = [date.fromisoformat(day) for day in pick(payouts, "banking_date")]
    assert len(days) > 1
    assert days[1:] == [Calendar().add_banking_days(day, 1) for day in days[:-1]]
    carried = []
    for payout in payouts:
        parts = await allocations(merchant, payout)
        assert sum(pick(parts, "net_cents")) == payout["amount_cents"]
        assert all(p["gross_cents"] - p["fee_cents"] == p["net_cents"] for p in parts)
        carried += pick(parts, "bill_id", "external_id", "gross_cents")
    assert sorted(carried) == sorted(pick(bills, "id", "external_id", "amount_cents"))
    assert await merchant.paid_out() == [("succeeded", p["amount_cents"]) for p in payouts]


@pytest.mark.parametrize(
    ("control", "state", "at_provider"),
    [("fail", "FAILED", "declined"), ("return", "RETURNED", "reversed")],
)
async def test_a_payout_that_does_not_arrive_suspends_its_account_until_that_is_resumed(
    world, merchant, control, state, at_provider
):
    await merchant.bill("ok", due_date=world.day(3))
    async with world.controlled(payouts=control):
        await until_paying(world, merchant)
    await world.advance(days=7)
    assert pick(await merchant.list("/v1/cases", state="OPEN"), "kind") == ["PAYOUT_FAILED"]
    assert refusal(await merchant.send("POST", "/v1/payouts")) == (409, "ACCOUNT_SUSPENDED")
    (account,) = await merchant.list("/v1/payout-accounts")
    await merchant.post(f"/v1/payout-accounts/{account['id']}/resume")
    await world.advance(days=7)

    assert pick(await merchant.list("/v1/payouts"), "state") == [state, "COMPLETED"]
    assert await merchant.paid_out() == [(at_provider, NET), ("succeeded", NET)]
    assert await merchant.list("/v1/cases", state="OPEN") == []
    assert await merchant.balance() == {}


async def test_a_payout_whose_answer_is_lost_keeps_its_reservation_and_is_paid_once(
    world, merchant
):
    bill = await merchant.bill("ok", due_date=world.day(3))
    async with world.controlled(payouts="drop_answer"):
        await until_paying(world, merchant)
    assert await merchant.balance() == {"in_transit": NET}
    await world.advance(days=5)

    assert ("payout.unknown", "SUBMITTED") in pick(await merchant.timeline(bill), "type", "state")
    assert pick(await merchant.list("/v1/payouts"), "state") == ["COMPLETED"]
    assert await merchant.paid_out() == [("succeeded", NET)]
    assert await merchant.list("/v1/cases", state="OPEN") == []


async def test_a_stale_event_changes_no_payout_and_a_return_twice_is_booked_once(world, merchant):
    bill = await merchant.bill("ok", due_date=world.day(3))
    async with world.controlled(payouts="return", payout_fee_cents=25):
        payout = await until_paying(world, merchant)
        arrives = Calendar().add_banking_days(world.today, 1)
        await world.advance(to=f"{arrives}T01:00:00Z")
    path = f"/v1/payouts/{payout['id']}"
    (entry,) = await world.books("payouts", merchant_id=merchant.id)

    await deliver(world, event(entry, "pending", "payout"))
    heard = await world.operator.list(f"{path}/evidence")
    assert pick(heard, "state", "verdict")[-1] == ("pending", "stale")
    assert (await merchant.get(path))["state"] == "COMPLETED"

    await world.advance(days=2)
    returned = event(entry, "returned", "payout")
    headers = signed(world, returned)
    for _ in range(2):
        await deliver(world, returned, headers)
    await world.advance()
    assert (await merchant.get(path))["state"] == "RETURNED"
    assert await merchant.balance() == {"available": NET - 25}
    assert pick(await merchant.timeline(bill), "type").count("payout.returned") == 1


async def test_a_debt_from_a_reversal_after_payout_nets_off_later_payouts(world, merchant):
    async with world.controlled(dispute_days=9):
        returned = await merchant.pay_now("late_return", "ok", rail="becs")
        await world.advance(days=14)
    assert await merchant.balance() == {"available": -10_000}

    # Too little to clear the debt, so nothing is paid.
    small = await merchant.bill("ok", due_date=world.day(3))
    await world.advance(days=7)
    assert await merchant.balance() == {"available": NET - 10_000}
    large = await merchant.bill("ok", due_date=world.day(3))
    payout = await until_paying(world, merchant)

    assert await merchant.paid_out() == [("succeeded", 9_900), ("pending", 2 * NET - 10_000)]
    assert pick(await allocations(merchant, payout), "kind", "bill_id", "net_cents") == [
        ("reversal", returned["id"], -10_000),
        ("collection", small["id"], NET),
        ("collection", large["id"], NET),
    ]
    assert await world.charges(returned) == [("reversed", 10_000)]
