"""The retry table, the ceilings and the provider's outages."""

import json
from collections import Counter
from datetime import datetime, timedelta

from world import pick

DAY = timedelta(days=1)


async def charge_times(world, **filters):
    charges = await world.books("charges", **filters)
    return [datetime.fromisoformat(charge["created_at"]) for charge in charges]


async def test_a_hard_decline_blocks_the_method_on_later_bills_too(world, merchant):
    with_backup, without = await merchant.customer(), await merchant.customer()
    await merchant.mandate(with_backup, "hard_decline:stolen", "ok")
    await merchant.mandate(without, "hard_decline:stolen")
    first, later, stranded = await merchant.batch(
        "bills",
        [
            merchant.terms(with_backup, due_date=world.day(4)),
            merchant.terms(with_backup, due_date=world.day(6)),
            merchant.terms(without, due_date=world.day(6)),
        ],
    )
    await world.advance(to=later["collect_at"])

    assert await world.charges(first) == [("declined", 10_000), ("succeeded", 10_000)]
    assert await world.charges(later) == [("succeeded", 10_000)]
    assert await world.charges(stranded) == []
    assert (await merchant.refresh(stranded))["reason"] == "NO_USABLE_METHOD"


async def test_a_backup_follows_at_once_and_the_same_method_a_day_later(world, merchant):
    methods = [("insufficient_funds", "ok"), ("insufficient_funds_once",)]
    backed_up, retried = await merchant.bills(methods, due_date=world.day(5))
    await world.advance(to=retried["collect_at"])
    first_at = world.now

    assert await charge_times(world, bill_id=backed_up["id"]) == [first_at, first_at]
    waiting = await merchant.refresh(retried)
    assert waiting["state"] == "SCHEDULED"
    assert datetime.fromisoformat(waiting["collect_at"]) == first_at + DAY

    await world.advance(days=1)
    assert await charge_times(world, bill_id=retried["id"]) == [first_at, first_at + DAY]
    assert pick(await merchant.list("/v1/bills"), "state") == ["COLLECTED", "COLLECTED"]


async def test_every_decision_stores_its_reason_policy_version_and_inputs(world, merchant):
    bill = await merchant.bill("insufficient_funds", "hard_decline", due_date=world.day(5))
    await world.advance(days=6)

    decisions = await merchant.of(bill, "decisions")
    assert pick(decisions, "action", "reason") == [
        ("CHARGE", "PRIMARY_METHOD"),
        ("RETRY", "BACKUP_METHOD"),
        ("CHARGE", "BACKUP_METHOD"),
        *[("RETRY", "RETRY"), ("CHARGE", "RETRY")] * 3,
        ("STOP", "WINDOW_CLOSED"),
    ]
    attempts = await merchant.attempts(bill)
    (version,) = set(pick(decisions + attempts, "policy_version"))
    assert version
    assert all(json.loads(decision["inputs"]) for decision in decisions)
    assert all(pick(attempts, "reason"))


async def test_each_rail_stops_at_its_own_limit_however_long_the_window(world, merchant):
    """Each day the due date moves on, which keeps the window open and the next try due."""
    limits = {"card": 8, "payto": 3, "becs": 2}
    bills = {
        rail: await merchant.bill("insufficient_funds", rail=rail, due_date=world.day(3))
        for rail in limits
    }
    for _ in range(12):
        await world.advance(days=1)
        for rail, bill in bills.items():
            bills[rail] = await merchant.amend(bill, due_date=world.day(3))

    charges = await world.books("charges", merchant_id=merchant.id)
    assert Counter(each["rail"] for each in charges if each["status"] == "declined") == limits
    assert pick(await merchant.list("/v1/bills"), "state") == ["FAILED"] * 3


async def test_authentication_required_is_never_gone_around(world, merchant):
    bill = await merchant.bill("authentication_required", "ok", due_date=world.day(4))
    await world.advance(to=bill["collect_at"])

    # Neither a new mandate nor a new version is the payer's authentication.
    await merchant.mandate(bill["customer_reference"], "ok")
    await merchant.amend(bill, amount_cents=9_000)
    await world.advance(days=4)

    assert await world.charges(bill) == [("declined", 10_000)]
    assert pick(await merchant.of(bill, "notices"), "kind") == ["UPCOMING", "ACTION_NEEDED"]
    assert (await merchant.refresh(bill))["reason"] == "AUTHENTICATION_REQUIRED"


async def test_an_outage_queues_behind_the_breaker_and_uses_no_retry(world, merchant):
    bills = await merchant.bills([("ok", "ok")] * 20, due_date=world.day(5))
    declining = await merchant.bill("insufficient_funds", rail="payto", due_date=world.day(5))

    async with world.controlled(outage=True):
        await world.advance(to=declining["collect_at"])
        await world.advance(hours=5)
        queued = await merchant.list("/v1/attempts")
        assert pick(queued, "state") == ["CREATED"] * 21
        turned_away = [
            said
            for attempt in queued
            for said in await world.operator.list(f"/v1/attempts/{attempt['id']}/evidence")
        ]
        # One call each at most, and then only a probe that backs off to once an hour.
        assert len(turned_away) <= 21 + 12
    await world.advance(days=3)

    for bill in bills:
        assert pick(await merchant.attempts(bill), "reason") == ["PRIMARY_METHOD"]
        assert await world.charges(bill) == [("succeeded", 10_000)]
    assert await world.charges(declining) == [("declined", 10_000)] * 3


async def test_the_monthly_ceiling_holds_across_simultaneous_bills(world, merchant):
    # Unknown attempts keep their share of the ceiling.
    for token in "ok", "unknown_forever":
        customer = await merchant.customer()
        await merchant.mandate(customer, token, max_monthly_cents=30_000)
        terms = [merchant.terms(customer, due_date=world.day(4)) for _ in range(10)]
        bills = await merchant.batch("bills", terms)
    await world.advance(to=bills[0]["collect_at"])

    charges = await world.books("charges", merchant_id=merchant.id)
    assert sorted(pick(charges, "status")) == ["pending"] * 3 + ["succeeded"] * 3
    reasons = pick(await merchant.list("/v1/bills"), "reason")
    assert reasons.count("ABOVE_MONTHLY_LIMIT") == 14


async def test_a_declined_charge_gives_back_its_share_of_the_monthly_ceiling(world, merchant):
    customer = await merchant.customer()
    await merchant.mandate(customer, "insufficient_funds", "ok", max_monthly_cents=10_000)
    bill = await merchant.post("/v1/bills", **merchant.terms(customer, due_date=world.day(4)))
    await world.advance(to=bill["collect_at"])

    assert await world.charges(bill) == [("declined", 10_000), ("succeeded", 10_000)]


async def test_a_cards_declines_are_limited_across_bills_and_merchants(world, merchant):
    """The networks allow 10 declines in 24 hours, and 15 in 30 days."""
    card, other = "insufficient_funds:shared", await world.merchant()
    await merchant.bill(card, due_date=world.day(1))
    await world.advance(hours=1)
    for each in merchant, other:
        await each.bills([(card,)] * 6, due_date=world.day(1))

    async def declines():
        return pick(await world.books("charges"), "token").count(card)

    await world.advance(days=1, hours=1)
    assert await declines() == 10
    await world.advance(days=4)
    assert await declines() == 15
    for each in merchant, other:
        assert set(pick(await each.list("/v1/bills"), "state")) == {"FAILED"}


async def test_an_outage_past_the_cut_off_fails_the_bill_and_nothing_is_sent_late(world, merchant):
    bill = await merchant.bill("insufficient_funds", due_date=world.day(4))
    await world.advance(to=bill["collect_at"])
    await world.advance(days=2, hours=23)

    # The fourth try falls on the due date.
    async with world.controlled(outage=True):
        await world.advance(hours=17)
        assert await merchant.state(bill) == "FAILED"
    await world.advance(days=1)

    assert await world.charges(bill) == [("declined", 10_000)] * 3
    assert pick(await merchant.attempts(bill), "state") == ["DECLINED"] * 3 + ["FAILED"]
    assert pick(await merchant.of(bill, "notices"), "kind") == ["UPCOMING", "COLLECTION_FAILED"]


async def test_a_rate_limit_delays_charges_and_loses_none(world, merchant):
    """It comes last, as the calls after it are slow for a while."""
    bills = await merchant.bills([("ok", "ok")] * 30, due_date=world.day(4))

    async with world.controlled(rate_limit_per_second=20):
        await world.advance(to=bills[0]["collect_at"])
    await world.advance(hours=2)

    attempts = await merchant.list("/v1/attempts")
    assert pick(attempts, "state", "reason") == [("SUCCEEDED", "PRIMARY_METHOD")] * 30
    assert len(await world.books("charges", merchant_id=merchant.id)) == 30
