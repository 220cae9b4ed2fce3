"""From submission to the first charge: cover, the calendar, notices and versions."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from world import pick, refusal

from sparelane.calendar import SYDNEY, Calendar

ONE_CHARGE = [("succeeded", 10_000)]


def collect_at(bill, zone=SYDNEY):
    return datetime.fromisoformat(bill["collect_at"]).astimezone(zone)


async def test_a_charge_is_planned_three_days_early_and_a_debit_three_banking_days(world, merchant):
    # A Monday, so that the two differ.
    due = world.today + timedelta(days=14 - world.today.weekday())
    planned = {
        rail: collect_at(await merchant.bill("ok", rail=rail, due_date=str(due))).date()
        for rail in ("card", "payto", "becs")
    }

    friday = due - timedelta(days=3)
    assert planned == {
        "card": friday,
        "payto": friday,
        "becs": Calendar().add_banking_days(due, -3),
    }
    assert planned["becs"] < friday


async def test_one_notice_and_one_attempt_fall_on_the_merchants_local_dates(world):
    zones = {ZoneInfo(name): None for name in ("Australia/Sydney", "Australia/Perth", "UTC")}
    for zone in zones:
        merchant = await world.merchant(time_zone=zone.key)
        zones[zone] = merchant, await merchant.bill("ok", due_date=world.day(5))
    planned = world.today + timedelta(days=2)

    # Every hour across both Sydney's midnight and UTC's.
    await world.advance(to=f"{world.day(1)}T12:00:00Z")
    for _ in range(24):
        await world.advance(hours=1)

    for zone, (merchant, bill) in zones.items():
        (attempt,) = await merchant.attempts(bill)
        assert attempt["submitted_at"] == bill["collect_at"]
        assert (collect_at(bill, zone).date(), collect_at(bill, zone).hour) == (planned, 9)
        assert pick(await merchant.of(bill, "notices"), "kind") == ["UPCOMING", "RECEIPT"]


async def test_a_notice_gives_amount_date_and_a_masked_method(world, merchant):
    customer = await merchant.customer()
    await merchant.mandate(customer, methods=[{"rail": "card", "token": "ok:a", "last4": "4242"}])
    bill = await merchant.post("/v1/bills", **merchant.terms(customer))
    await world.advance()

    assert pick(await merchant.of(bill, "notices"), "amount_cents", "collect_date", "method") == [
        (10_000, world.day(7), "card ****4242")
    ]


async def test_an_uncovered_bill_says_why_and_is_collected_once_a_mandate_comes(world, merchant):
    customer = await merchant.customer()
    bill = await merchant.post("/v1/bills", **merchant.terms(customer, due_date=world.day(5)))
    assert (bill["state"], bill["reason"], bill["collect_at"]) == ("RECEIVED", "NO_MANDATE", None)

    await merchant.mandate(customer, "ok", max_amount_cents=9_999)
    await world.advance(days=3)
    assert (await merchant.refresh(bill))["reason"] == "ABOVE_MANDATE_LIMIT"
    assert "bill.uncovered" in pick(await merchant.timeline(bill), "type")

    await merchant.mandate(customer, "ok")
    await world.advance(hours=23)
    assert await world.charges(bill) == []
    await world.advance(hours=1)
    assert await world.charges(bill) == ONE_CHARGE
    notices = pick(await merchant.of(bill, "notices"), "kind")
    assert (notices[0], notices[-2:]) == ("NO_MANDATE", ["UPCOMING", "RECEIPT"])


async def test_a_future_revocation_stops_charges_from_its_effective_time(world, merchant):
    in_time, too_late = await merchant.bills([("ok",)] * 2, due_date=world.day(5))
    for bill, seconds in (in_time, 1), (too_late, 0):
        at = (collect_at(bill) + timedelta(seconds=seconds)).isoformat()
        mandate = await merchant.post(f"/v1/mandates/{bill['mandate_id']}/revoke", effective_at=at)
        assert mandate["state"] == "ACTIVE"
    await world.advance(days=3)

    assert await world.charges(in_time) == ONE_CHARGE
    assert await world.charges(too_late) == []
    assert (await merchant.refresh(too_late))["reason"] == "MANDATE_REVOKED"
    assert pick(await merchant.list("/v1/mandates"), "state") == ["REVOKED", "REVOKED"]


async def test_an_overdue_bill_waits_for_the_merchants_decision(world, merchant):
    bill = await merchant.bill("ok", due_date=world.day(-1))
    await world.advance(days=4)

    assert pick([await merchant.refresh(bill)], "reason", "collect_at") == [("OVERDUE", None)]
    assert await world.charges(bill) == []

    bill = await merchant.amend(bill, due_date=world.day(2))
    await world.advance(to=bill["collect_at"])
    assert await world.charges(bill) == ONE_CHARGE


async def test_a_short_notice_bill_waits_24_hours_and_then_gets_three_days(world, merchant):
    noticed_at = world.now
    bill = await merchant.bill("insufficient_funds", due_date=world.day(0))
    await world.advance(days=6)

    charges = await world.books("charges", bill_id=bill["id"])
    waited = [datetime.fromisoformat(at) - noticed_at for at in pick(charges, "created_at")]
    assert waited == [timedelta(days=days) for days in (1, 2, 3)]
    assert await merchant.state(bill) == "FAILED"


async def test_only_a_higher_amount_or_an_earlier_date_issues_a_new_notice(world, merchant):
    changes = [
        ({"amount_cents": 10_001}, ["UPCOMING", "CHANGED"]),
        ({"due_date": world.day(9)}, ["UPCOMING", "CHANGED"]),
        ({"amount_cents": 9_999}, ["UPCOMING"]),
        ({"due_date": world.day(11)}, ["UPCOMING"]),
        ({"description": "Reworded"}, ["UPCOMING"]),
    ]
    bills = await merchant.bills([("ok",)] * len(changes))
    for bill, (change, _) in zip(bills, changes, strict=True):
        await merchant.amend(bill, **change)
    await world.advance()

    told = [pick(await merchant.of(bill, "notices"), "kind") for bill in bills]
    assert told == [notices for _, notices in changes]


async def test_a_raised_amount_is_not_charged_within_24_hours_of_its_notice(world, merchant):
    bill = await merchant.bill("ok", due_date=world.day(5))
    await world.advance(to=(collect_at(bill) - timedelta(hours=1)).isoformat())

    await merchant.amend(bill, amount_cents=12_000)
    await world.advance(hours=23, minutes=59)
    assert await world.charges(bill) == []
    await world.advance(minutes=1)
    assert await world.charges(bill) == [("succeeded", 12_000)]


async def test_a_version_is_returned_again_amended_by_a_higher_one_and_never_undone(
    world, merchant
):
    customer = await merchant.customer()
    await merchant.mandate(customer, "ok")
    first = merchant.terms(customer, due_date=world.day(4))
    second = first | {"version": 2, "amount_cents": 8_000}

    bill = await merchant.post("/v1/bills", **first)
    assert await merchant.post("/v1/bills", **first) == bill
    differing = await merchant.send("POST", "/v1/bills", json=first | {"amount_cents": 1})
    assert refusal(differing) == (409, "VERSION_CONFLICT")
    assert (await merchant.post("/v1/bills", **second))["id"] == bill["id"]
    assert refusal(await merchant.send("POST", "/v1/bills", json=first)) == (409, "STALE_VERSION")

    await world.advance(days=2)
    assert await world.charges(bill) == [("succeeded", 8_000)]
