"""What a merchant is charged, and when and where it is paid. A $100 card charge nets $98.30."""

import asyncio
from datetime import date

from webhooks import deliver, event
from world import pick, refusal

from sparelane_cli.stack.names import SERVICES

NET = 9_830
NUMBER = "918273645"
BANK_ACCOUNT = {"bsb": "062-000", "number": NUMBER, "name": "Water Pty Ltd"}


async def with_money(world, *schedules):
    """Merchants with those payout settings, each of which has $98.30 available."""
    merchants = [await world.merchant() for _ in schedules]
    for merchant, schedule in zip(merchants, schedules, strict=True):
        await merchant.post("/v1/settings", payouts=schedule)
        await merchant.pay_now("ok")
    await world.advance(days=5)
    return merchants


async def test_fees_hold_days_and_a_rolling_reserve(world, merchant):
    price = {"fixed_cents": 30, "basis_points": 125}
    await merchant.agree(card=price, hold_days=5, reserve_basis_points=1_000, reserve_days=6)
    bill = await merchant.pay_now("ok")
    await world.advance(days=5)
    assert await merchant.balance() == {"pending": NET}
    await world.advance(days=5)
    assert (await merchant.balance())["reserve"] == 966
    await world.advance(days=8)

    # $1.55, and 15.5 cents of GST, which rounds up.
    assert await merchant.paid_out() == [("succeeded", NET - 171 - 966), ("succeeded", 966)]
    parts = [
        pick(
            await merchant.list(f"/v1/payouts/{payout['id']}/allocations"),
            "kind",
            "bill_id",
            "fee_cents",
            "gst_cents",
        )
        for payout in await merchant.list("/v1/payouts")
    ]
    assert parts == [
        [("collection", bill["id"], 341, 16), ("reserve", bill["id"], 0, 0)],
        [("reserve_release", bill["id"], 0, 0)],
    ]
    period = {"from_date": world.day(-30), "to_date": world.day(0)}
    statement = await merchant.get("/v1/merchant-statement", **period)
    assert (statement["platform_fee_cents"], statement["gst_cents"]) == (155, 16)
    assert sum(pick(statement["data"], "gst_cents")) == 16
    forbidden = await merchant.send(
        "POST", f"/v1/merchants/{merchant.id}/terms", json={"terms": {}}
    )
    assert refusal(forbidden) == (403, "PERMISSION_DENIED")


async def test_a_late_fee_is_the_merchants_unless_the_platform_absorbs_it(world, merchant):
    spared = await world.merchant()
    await spared.agree(absorbs_provider_fees=True)
    for each in merchant, spared:
        await each.pay_now("late_fee")
    await world.advance(days=14)

    trial = await world.operator.get("/v1/trial-balance", merchant_id=spared.id)
    late = dict(pick(trial["accounts"], "name", "balance_cents"))["provider_fees"] - 170
    assert late > 0
    assert (await spared.paid_out(), await spared.balance()) == ([("succeeded", 10_000)], {})
    assert await merchant.paid_out() == [("succeeded", NET)]
    assert await merchant.balance() == {"available": -late}


async def test_delayed_settlement_holds_only_its_own_money_and_opens_a_case(world, merchant):
    async with world.controlled(settlement_delay_days=6):
        late = await merchant.pay_now("ok", amount_cents=20_000)
        await world.advance()
    await merchant.pay_now("ok")
    await world.advance(days=7)
    assert await merchant.open_cases(late) == {"SETTLEMENT_DELAYED"}
    assert await merchant.paid_out() == [("succeeded", NET)]

    await world.advance(days=7)
    assert await merchant.open_cases(late) == set()
    assert pick(await merchant.list("/v1/payouts"), "amount_cents") == [NET, 19_680]


async def test_schedules_a_minimum_and_a_pause(world):
    schedules = [{"interval": "weekly", "weekday": 4}, {"minimum_cents": NET + 1}, {"paused": True}]
    weekly, small, paused = await with_money(world, *schedules)
    await world.advance(days=7)
    (day,) = pick(await weekly.list("/v1/payouts"), "banking_date")
    assert date.fromisoformat(day).isoweekday() == 4
    assert await small.list("/v1/payouts") == await paused.list("/v1/payouts") == []
    assert refusal(await paused.send("POST", "/v1/payouts")) == (409, "PAYOUTS_PAUSED")

    await paused.post("/v1/settings", payouts={"paused": False})
    await small.post("/v1/settings", payouts={"minimum_cents": NET})
    await world.advance(days=5)
    assert await small.paid_out() == await paused.paid_out() == [("succeeded", NET)]


async def test_payouts_on_demand_at_once_reserve_the_money_once(world):
    (merchant,) = await with_money(world, {"interval": "manual", "minimum_cents": 99_999})
    answers = await asyncio.gather(*(merchant.send("POST", "/v1/payouts") for _ in range(8)))
    await world.advance()

    assert {answer.status_code for answer in answers} == {200, 409}
    assert await merchant.paid_out() == [("pending", NET)]
    assert refusal(await merchant.send("POST", "/v1/payouts")) == (409, "NOTHING_AVAILABLE")


async def test_a_payout_above_the_threshold_waits_for_a_second_person(world):
    (merchant,) = await with_money(world, {"interval": "manual"})
    await merchant.agree(approval_above_cents=NET - 1)
    dropped = await merchant.post("/v1/payouts")
    await world.advance()
    await merchant.post(f"/v1/payouts/{dropped['id']}/cancel")
    await world.advance()
    approve = f"/v1/payouts/{(await merchant.post('/v1/payouts'))['id']}/approve"
    await world.advance(days=3)
    assert refusal(await merchant.send("POST", approve)) == (403, "SECOND_PERSON_REQUIRED")
    assert (await merchant.paid_out(), await merchant.balance()) == ([], {"in_transit": NET})

    assert (await (await merchant.colleague()).post(approve))["approved_by"].startswith("Approver")
    await world.advance()
    assert await merchant.paid_out() == [("pending", NET)]
    assert await merchant.told("payout.needs_approval") == ["payout.needs_approval"] * 2
    assert await merchant.list("/v1/cases", state="OPEN") == []


async def test_a_large_posted_credit_needs_two_people_even_on_schedule(world, merchant):
    credit = {"merchant_id": merchant.id, "amount_cents": 50_001, "bank_reference": "LARGE"}
    await world.operator.post("/v1/top-ups", **credit)
    await world.advance(days=4)
    (payout,) = await merchant.list("/v1/payouts")
    approve = f"/v1/payouts/{payout['id']}/approve"

    assert (await merchant.post(approve))["reason"] == "NEEDS_APPROVAL"
    assert refusal(await merchant.send("POST", approve)) == (403, "SECOND_PERSON_REQUIRED")
    await (await merchant.colleague()).post(approve)
    await world.advance()
    assert await merchant.paid_out() == [("pending", 50_001)]


async def test_no_payout_follows_one_whose_failure_is_in_doubt(world):
    (merchant,) = await with_money(world, {"interval": "manual"})
    async with world.controlled(payouts="fail"):
        await merchant.post("/v1/payouts")
        await world.advance(days=4)
    (account,) = await merchant.list("/v1/payout-accounts")
    await merchant.post(f"/v1/payout-accounts/{account['id']}/resume")
    (entry,) = await world.books("payouts", merchant_id=merchant.id)
    async with world.controlled(outage=True):
        await deliver(world, event(entry, "succeeded", "payout"))
        assert refusal(await merchant.send("POST", "/v1/payouts")) == (409, "PAYOUT_IN_DOUBT")
    await world.advance(minutes=5)

    assert (await merchant.post("/v1/payouts"))["state"] == "DRAFT"


async def test_a_new_account_needs_a_second_person_cools_off_and_is_never_stored_plain(world):
    (merchant,) = await with_money(world, {"interval": "manual"})
    once = {"headers": {"Idempotency-Key": "1"}, "json": {"bank_account": BANK_ACCOUNT}}
    account = (await merchant.send("POST", "/v1/payout-accounts", **once)).json()
    approve = f"/v1/payout-accounts/{account['id']}/approve"
    assert account["masked"] == "062-000 ****645"
    assert refusal(await merchant.send("POST", approve)) == (403, "SECOND_PERSON_REQUIRED")
    await (await merchant.colleague()).post(approve)

    async def states():
        return pick(await merchant.list("/v1/payout-accounts"), "state")

    await world.advance(hours=71)
    assert await states() == ["ACTIVE", "COOLING_OFF"]
    await world.advance(hours=1)
    assert await states() == ["REPLACED", "ACTIVE"]
    assert (await merchant.post("/v1/payouts"))["account_id"] == account["id"]
    await world.advance()
    assert await merchant.paid_out() == [("pending", NET)]
    assert (await merchant.told("payout_account.*"))[0] == "payout_account.proposed"

    plain = f"%({NUMBER}|{NUMBER.encode().hex()})%"
    for service in SERVICES:
        async with world.database(service) as db:
            for (table,) in await db.fetch(
                "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
            ):
                found = await db.fetch(f"SELECT FROM {table} t WHERE t::text SIMILAR TO $1", plain)
                assert not found, (service, table)


async def test_an_operator_decides_a_payout_that_stays_uncertain(world):
    (merchant,) = await with_money(world, {"interval": "manual"})
    async with world.controlled(payouts="unknown_forever"):
        path = f"/v1/payouts/{(await merchant.post('/v1/payouts'))['id']}"
        await world.advance(days=2)
    assert (await merchant.get(path))["state"] == "SUBMITTED"
    assert await merchant.balance() == {"in_transit": NET}

    word = {"state": "FAILED", "reason": "The provider wrote to us.", "evidence": "Ticket 7"}
    assert (await world.operator.post(f"{path}/resolve", **word))["state"] == "APPLIED"
    await world.advance()
    assert await merchant.balance() == {"available": NET}
    again = await world.operator.send("POST", f"{path}/resolve", json=word)
    assert refusal(again) == (409, "PAYMENT_NOT_UNCERTAIN")
