"""Policies, the networks' codes, authentication, and what the merchant is told of them."""

import json
from datetime import datetime, timedelta

import pytest
from world import pick


async def not_charged(merchant, bill):
    return (await merchant.get(f"/v1/bills/{bill['id']}/attempts"))["not_charged"]


async def another(merchant, bill, **terms):
    return await merchant.post("/v1/bills", **merchant.terms(bill["customer_reference"], **terms))


async def test_a_merchants_policy_is_followed_and_can_be_read_back(world, merchant):
    own = {"card_tries": 2, "wait_hours": 3, "use_backups": False}
    for _ in range(2):
        await merchant.post("/v1/settings", retries=own)
    await world.advance()
    bill = await merchant.bill("insufficient_funds", "ok", due_date=world.day(4))
    await world.advance(to=bill["collect_at"])
    await world.advance(hours=3)

    assert await world.charges(bill) == [("declined", 10_000)] * 2
    (version,) = set(pick(await merchant.attempts(bill), "policy_version"))
    (policy,) = await merchant.list("/v1/retry-policies", version=version)
    assert policy.items() >= own.items()
    assert pick(await merchant.list("/v1/retry-policies"), "version") == [version, "default-1"]


async def test_the_payer_authenticates_and_collection_resumes(world, merchant):
    approved, ignored = await merchant.bills(
        [("authentication_required",)] * 2, due_date=world.day(4)
    )
    await world.advance(to=approved["collect_at"])
    for bill in approved, ignored:
        assert (await merchant.refresh(bill))["reason"] == "AUTHENTICATION_REQUIRED"
        await (await world.payer(bill)).pay()
    await world.advance()
    url, late_url = [
        (await merchant.attempts(bill))[-1]["authenticate_url"] for bill in (approved, ignored)
    ]

    assert "$100.00" in (await world.http.get(url)).text
    assert (await world.http.post(url + "x")).status_code == 404
    assert await world.charges(approved) == [("declined", 10_000), ("pending", 10_000)]
    for _ in range(2):
        assert "is approved" in (await world.http.post(url, follow_redirects=True)).text
    await world.advance(hours=1)
    assert (await world.http.post(late_url)).status_code == 404

    assert [await merchant.state(bill) for bill in (approved, ignored)] == ["COLLECTED", "FAILED"]
    assert await world.charges(approved) == [("declined", 10_000), ("succeeded", 10_000)]
    assert set(pick(await merchant.list("/v1/attempts"), "authenticate_url")) == {""}
    events = json.dumps(await merchant.list("/v1/events"))
    assert approved["id"] in events
    assert url.rpartition("/")[2] not in events


@pytest.mark.slow
async def test_native_codes_and_low_funds_over_60_days(world, merchant):
    """With 30 days of grace, each method stops at its own limit and not at the window's end."""
    await merchant.post("/v1/settings", schedule={"grace_days": 30})
    await world.advance()
    expected = {
        ("insufficient_funds", "card"): (8, "RETRIES_SPENT"),
        ("insufficient_funds", "payto"): (3, "RETRIES_SPENT"),
        ("insufficient_funds", "becs"): (2, "RETRIES_SPENT"),
        ("visa_43", "card"): (1, "NO_USABLE_METHOD"),
        ("mastercard_21", "card"): (1, "NO_USABLE_METHOD"),
        ("mastercard_30", "card"): (4, "WINDOW_CLOSED"),
        ("becs_2", "becs"): (1, "NO_USABLE_METHOD"),
        ("becs_8", "becs"): (1, "NOT_RETRYABLE"),
    }
    due = world.day(7)
    bills = {key: await merchant.bill(key[0], rail=key[1], due_date=due) for key in expected}
    returned = await merchant.bill("late_stop", rail="becs", due_date=due)
    paused = bills["mastercard_30", "card"]
    same_card = await another(merchant, paused, due_date=world.day(8))
    await world.advance(to=same_card["collect_at"])

    # The issuer's pause holds for the card's other bills, and for pay-now.
    (wait,) = await not_charged(merchant, same_card)
    assert wait["reason"] == "CARD_NETWORK_ADVICE"
    declined_at = datetime.fromisoformat(paused["collect_at"])
    assert datetime.fromisoformat(wait["retry_at"]) == declined_at + timedelta(days=10)
    await merchant.post(f"/v1/bills/{same_card['id']}/pay", version=1, amount_cents=10_000)
    await world.advance()
    decisions = pick(await not_charged(merchant, same_card), "action", "reason")
    assert ("STOP", "CARD_NETWORK_ADVICE") in decisions
    assert await world.charges(same_card) == []
    await merchant.cancel(same_card)
    await world.advance(days=60)

    for key, bill in bills.items():
        stop = (await not_charged(merchant, bill))[-1]
        assert (len(await world.charges(bill)), stop["reason"]) == expected[key], key
        assert await merchant.state(bill) == "FAILED"
        assert pick(await merchant.of(bill, "notices"), "kind")[-1] == "COLLECTION_FAILED"
        assert "bill.failed" in pick(await merchant.list("/v1/events", bill_id=bill["id"]), "type")

    ours = bills["becs_8", "becs"]
    cases = await world.operator.list("/v1/cases", bill_id=ours["id"])
    assert pick(cases, "kind") == ["DEBIT_USER_INVALID"]
    assert (await another(merchant, ours))["state"] == "SCHEDULED"
    for dead in returned, bills["becs_2", "becs"], bills["visa_43", "card"]:
        assert (await another(merchant, dead))["reason"] == "NO_USABLE_METHOD"

    low = bills["insufficient_funds", "becs"]
    assert pick(await merchant.attempts(low), "return_code", "explanation")[0] == (
        "6",
        "This charge was made because the bill's turn had come, and this is the mandate's first"
        " method. It was declined (insufficient funds).",
    )
    assert pick(await not_charged(merchant, low), "explanation") == [
        "No charge follows because every usable method has had all the tries that the policy"
        " allows."
    ]
