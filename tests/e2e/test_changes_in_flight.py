"""Cancellations and new versions: before a lease, under one, and after the money is taken."""

from world import pick, refusal

CHARGE, DECLINE = ("succeeded", 10_000), ("declined", 10_000)


async def in_flight(world, merchant, token="ok", rail="becs"):
    """A bill at the moment when its first lease goes out."""
    bill = await merchant.bill(token, rail=rail, due_date=world.day(3))
    await world.advance(to=bill["collect_at"])
    return bill


async def past_cancelling(world, merchant, token):
    """The provider stops a debit only on the day that it was made."""
    bill = await in_flight(world, merchant, token)
    await world.advance(days=1)
    assert pick(await merchant.attempts(bill), "state") == ["PENDING"]
    return bill


async def test_a_cancellation_with_no_lease_out_is_immediate_and_final(world, merchant):
    retrying = await in_flight(world, merchant, "insufficient_funds_once", rail="card")
    untried = await merchant.bill("ok", due_date=world.day(3))

    for bill in retrying, untried:
        cancelled = await merchant.cancel(bill)
        assert (cancelled["state"], cancelled["collect_at"]) == ("CANCELLED", None)
        assert await merchant.cancel(bill) == cancelled
    revived = merchant.terms(untried["customer_reference"], external_id=untried["external_id"])
    response = await merchant.send("POST", "/v1/bills", json=revived | {"version": 2})
    await world.advance(days=2)

    assert refusal(response) == (409, "BILL_CANCELLED")
    assert await world.charges(retrying) == [DECLINE]
    assert await world.charges(untried) == []
    assert await merchant.list("/v1/cases") == []


async def test_a_collected_bill_cannot_be_cancelled(world, merchant):
    bill = await in_flight(world, merchant, rail="card")

    response = await merchant.send("POST", f"/v1/bills/{bill['id']}/cancel")

    assert refusal(response) == (409, "BILL_NOT_CANCELLABLE")
    assert await merchant.state(bill) == "COLLECTED"


async def test_what_is_not_yet_sent_is_withdrawn_by_cancellation_version_or_revocation(
    world, merchant
):
    cancelled, lowered, revoked = await merchant.bills([("ok",)] * 3, due_date=world.day(3))
    async with world.controlled(outage=True):
        await world.advance(to=cancelled["collect_at"])
        assert (await merchant.cancel(cancelled))["state"] == "EXCEPTION"
        await merchant.amend(lowered, amount_cents=6_000)
        await merchant.post(f"/v1/mandates/{revoked['mandate_id']}/revoke")
        await world.advance()
        assert await merchant.state(cancelled) == "CANCELLED"
    await world.advance(days=1)

    charges = await world.books("charges", merchant_id=merchant.id)
    assert pick(charges, "bill_id", "amount_cents") == [(lowered["id"], 6_000)]
    assert pick(await merchant.list("/v1/cases"), "kind", "state") == [
        ("CANCEL_IN_FLIGHT", "RESOLVED")
    ]


async def test_a_cancelled_bill_whose_request_was_lost_is_fenced_and_not_sent_again(
    world, merchant
):
    bill = await in_flight(world, merchant, "timeout_not_received", rail="card")

    assert (await merchant.cancel(bill))["state"] == "EXCEPTION"
    await world.advance(days=1)

    assert await merchant.state(bill) == "CANCELLED"
    assert await merchant.open_cases(bill) == set()
    assert await world.charges(bill) == []


async def test_a_lost_request_is_not_sent_again_once_the_mandate_is_revoked(world, merchant):
    bill = await in_flight(world, merchant, "timeout_not_received", rail="card")

    await merchant.post(f"/v1/mandates/{bill['mandate_id']}/revoke")
    await world.advance(days=2)

    assert pick(await merchant.attempts(bill), "state") == ["FAILED"]
    assert await world.charges(bill) == []


async def test_a_debit_that_the_provider_can_stop_ends_in_a_cancelled_bill(world, merchant):
    bill = await in_flight(world, merchant)

    assert (await merchant.cancel(bill))["state"] == "EXCEPTION"
    await world.advance()

    assert await merchant.state(bill) == "CANCELLED"
    assert await world.charges(bill) == [("cancelled", 10_000)]
    assert pick(await merchant.collections(bill), "state") == ["FAILED"]
    assert await merchant.open_cases(bill) == set()


async def test_a_debit_that_cannot_be_stopped_cancels_the_bill_by_being_dishonoured(
    world, merchant
):
    bill = await past_cancelling(world, merchant, "insufficient_funds_once")

    await merchant.cancel(bill)
    await world.advance()
    assert await merchant.state(bill) == "EXCEPTION"
    assert await merchant.open_cases(bill) == {"CANCEL_IN_FLIGHT"}
    await world.advance(days=6)

    assert await merchant.state(bill) == "CANCELLED"
    assert await merchant.open_cases(bill) == set()
    assert await world.charges(bill) == [DECLINE]


async def test_money_taken_beyond_what_is_now_owed_is_held_from_payout_under_a_case(world):
    """Each merchant's $100 bill changes while the provider has, or will have, the money."""
    merchants = [await world.merchant() for _ in range(4)]
    debit_cancelled, debit_lowered = [
        await each.bill("ok", rail="becs", due_date=world.day(3)) for each in merchants[:2]
    ]
    await world.advance(days=1)
    card_cancelled, card_lowered = [
        await each.bill(token, due_date=world.day(3))
        for each, token in zip(merchants[2:], ["timeout_no_webhook", "ok"], strict=True)
    ]
    await world.advance(days=1)

    await merchants[0].cancel(debit_cancelled)
    await merchants[1].amend(debit_lowered, amount_cents=6_000)
    await merchants[2].cancel(card_cancelled)
    await merchants[3].amend(card_lowered, amount_cents=6_000)
    await world.advance(days=12)

    endings = [
        (debit_cancelled, "EXCEPTION", 10_000, []),
        (debit_lowered, "COLLECTED", 4_000, [("succeeded", 5_900)]),
        (card_cancelled, "EXCEPTION", 10_000, []),
        (card_lowered, "COLLECTED", 4_000, [("succeeded", 5_830)]),
    ]
    for merchant, (bill, state, held, payouts) in zip(merchants, endings, strict=True):
        assert await merchant.state(bill) == state
        assert await world.charges(bill) == [CHARGE]
        cases = await merchant.list("/v1/cases", state="OPEN", kind="EXCESS_HELD")
        assert pick(cases, "bill_id", "amount_cents") == [(bill["id"], held)]
        assert (await merchant.balance())["owed_to_payers"] == held
        assert await merchant.paid_out() == payouts


async def test_a_new_version_replaces_a_debit_that_the_provider_can_stop(world, merchant):
    bill = await in_flight(world, merchant)

    await merchant.amend(bill, amount_cents=6_000)
    await world.advance(days=6)

    assert await world.charges(bill) == [("cancelled", 10_000), ("succeeded", 6_000)]
    assert await merchant.state(bill) == "COLLECTED"


async def test_editing_a_bill_with_a_debit_pending_collects_and_books_nothing(world, merchant):
    bill = await past_cancelling(world, merchant, "ok")
    other = await merchant.mandate(bill["customer_reference"], "ok")

    await merchant.amend(
        bill, amount_cents=12_000, due_date=world.day(8), description="New", mandate_id=other["id"]
    )
    await world.advance()

    assert pick([await merchant.refresh(bill)], "state", "collected_cents") == [("COLLECTING", 0)]
    assert await merchant.balance() == {}
    assert await world.charges(bill) == [("pending", 10_000)]

    await world.advance(days=8)
    assert await world.charges(bill) == [CHARGE, ("succeeded", 2_000)]
    assert await merchant.state(bill) == "COLLECTED"


async def test_a_higher_amount_after_collection_takes_only_the_rest_after_a_notice(world, merchant):
    bill = await in_flight(world, merchant, rail="card")

    await merchant.amend(bill, amount_cents=12_500)
    await world.advance(hours=23)
    assert await world.charges(bill) == [CHARGE]
    assert pick(await merchant.of(bill, "notices"), "amount_cents") == [10_000, 10_000, 2_500]
    await world.advance(hours=1)

    assert await world.charges(bill) == [CHARGE, ("succeeded", 2_500)]
    assert pick([await merchant.refresh(bill)], "state", "collected_cents") == [
        ("COLLECTED", 12_500)
    ]
