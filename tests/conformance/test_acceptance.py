"""The eight acceptance tests."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from webhooks import evidence
from world import pick

from conformance.drivers import ONE_CHARGE
from conformance.stories import DAY, story
from sparelane.provider.adapter import Reporting

needs_webhooks = pytest.mark.needs(role=Reporting)


async def heard_of(merchant, bill):
    """The evidence of the bill's one attempt, from its send on."""
    (attempt,) = await merchant.attempts(bill)
    return [e for e in await evidence(merchant.world, attempt) if e["state"] != "prepared"]


@asynccontextmanager
async def watching_senders(world):
    """Gives a count of the replicas that have sent some bills' charges meanwhile."""
    async with world.database("attempts") as db:
        # A call's row is deleted with its answer, so a trigger keeps who claimed it.
        await db.execute("""
            CREATE TABLE senders AS SELECT subject_id, claimed_by FROM calls LIMIT 0;
            CREATE FUNCTION note_sender() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO senders VALUES (NEW.subject_id, NEW.claimed_by); RETURN NULL;
            END $$;
            CREATE TRIGGER note_sender AFTER UPDATE ON calls FOR EACH ROW
                WHEN (NEW.action = 'send') EXECUTE FUNCTION note_sender()
        """)
        count = "SELECT count(DISTINCT claimed_by) FROM senders WHERE subject_id = ANY($1)"
        yield lambda bills: db.fetchval(count, pick(bills, "id"))
        await db.execute("DROP FUNCTION note_sender CASCADE; DROP TABLE senders")


@story
async def test_100_duplicate_bill_requests_create_one_bill(world, merchant):
    customer = await merchant.customer()
    await merchant.mandate(customer, "ok")
    terms = merchant.terms(customer, due_date=world.soon)

    answers = await asyncio.gather(*(merchant.post("/v1/bills", **terms) for _ in range(100)))
    yield answers[0]["collect_at"]

    (bill,) = await merchant.list("/v1/bills")
    assert set(pick(answers, "id")) == {bill["id"]}
    assert await world.charges(bill) == ONE_CHARGE
    assert pick(await merchant.of(bill, "notices"), "kind") == ["UPCOMING", "RECEIPT"]


@story
async def test_two_simultaneous_workers_cannot_charge_the_same_bill_twice(world, merchant):
    # Either replica may win any one claim, so the runs go on until both have sent.
    bills = []
    async with watching_senders(world) as senders:
        while await senders(bills) < 2 and len(bills) < 400:
            bills += await merchant.bills([("ok",)] * 40, due_date=world.soon)
            yield bills[-1]["collect_at"]
        assert await senders(bills) == 2

    charges = await world.books("charges", merchant_id=merchant.id)
    assert sorted(pick(charges, "bill_id", "status")) == sorted(
        (bill["id"], "succeeded") for bill in bills
    )


@needs_webhooks
async def test_a_timeout_followed_by_a_success_webhook_creates_one_collection(world, merchant):
    bill = await merchant.pay_now("timeout_then_success", "ok")
    await world.advance()
    assert pick(await merchant.attempts(bill), "state") == ["UNKNOWN"]

    # With look-ups failing, the webhook is the first to tell.
    async with world.controlled(outage=True):
        await world.advance(hours=1)
    await world.advance(hours=2)

    heard = await heard_of(merchant, bill)
    assert ("provider_webhook", "UNKNOWN") in pick(heard, "source", "status_before")
    moves = pick(heard, "source", "status_before", "status_after")
    assert (world.entry.proof, "UNKNOWN", "SUCCEEDED") in moves
    assert await merchant.state(bill) == "COLLECTED"
    assert pick(await merchant.collections(bill), "state") == ["CONFIRMED"]
    assert await world.charges(bill) == ONE_CHARGE


@needs_webhooks
async def test_a_webhook_before_the_synchronous_answer_is_handled(world, merchant):
    bill = await merchant.pay_now("webhook_first")
    await world.advance()

    heard = await heard_of(merchant, bill)
    assert heard[0]["source"] == "provider_webhook"
    assert "adapter" in pick(heard, "source")
    successes = [e for e in heard if e["status_before"] != e["status_after"] == "SUCCEEDED"]
    assert pick(successes, "source") == [world.entry.proof]
    assert pick(await merchant.collections(bill), "state") == ["CONFIRMED"]
    assert await merchant.balance() == {"pending": 10_000}
    assert pick(await merchant.of(bill, "notices"), "kind").count("RECEIPT") == 1
    assert await world.charges(bill) == ONE_CHARGE


@needs_webhooks
@story
async def test_replayed_and_out_of_order_webhooks_do_not_regress_a_terminal_state(world, merchant):
    # On a slow rail the answer is sure to come before the webhooks.
    bill = await merchant.pay_now("shuffled_webhooks", rail=world.entry.rails[-1])
    await world.advance()
    while await world.charges(bill) == [("pending", 10_000)]:
        yield DAY

    webhooks = [e for e in await heard_of(merchant, bill) if e["source"] == "provider_webhook"]
    assert sorted(pick(webhooks, "state")) == ["pending"] * 3 + ["succeeded"] * 3
    assert set(pick(webhooks, "status_after")) == {"SUCCEEDED"}
    assert pick(await merchant.of(bill, "history"), "state")[-2:] == ["COLLECTING", "COLLECTED"]
    assert await merchant.balance() == {"pending": 10_000}
    assert await world.charges(bill) == ONE_CHARGE


@story
async def test_a_revoked_mandate_prevents_new_attempts(world, merchant):
    retrying = await merchant.bill("insufficient_funds_once", due_date=world.soon)
    yield retrying["collect_at"]
    untried = await merchant.bill("ok", due_date=world.soon)

    for bill in retrying, untried:
        await merchant.post(f"/v1/mandates/{bill['mandate_id']}/revoke")
    yield (world.lead_days + 1) * DAY

    assert await world.charges(retrying) == [("declined", 10_000)]
    assert await world.charges(untried) == []
    assert pick(await merchant.list("/v1/bills"), "reason") == ["MANDATE_REVOKED"] * 2


@needs_webhooks
@story
async def test_a_collection_is_not_attempted_again_after_a_delayed_failure_event(world, merchant):
    bill = await merchant.bill("stale_failure", "ok", due_date=world.soon)
    yield 8 * DAY

    heard = pick(await heard_of(merchant, bill), "source", "state")
    failure = heard.index(("provider_webhook", "declined"))
    assert ("provider_query", "succeeded") in heard[failure:]
    assert pick(await merchant.attempts(bill), "state") == ["SUCCEEDED"]
    assert pick(await merchant.of(bill, "history"), "state")[-2:] == ["COLLECTING", "COLLECTED"]
    assert await world.charges(bill) == ONE_CHARGE


@story
async def test_a_cancelled_bill_with_an_attempt_in_flight_goes_to_exception_review(world, merchant):
    bill = await merchant.pay_now("unknown_forever")
    await world.advance()

    assert (await merchant.cancel(bill))["state"] == "EXCEPTION"
    yield 4 * DAY

    assert await merchant.state(bill) == "EXCEPTION"
    assert "CANCEL_IN_FLIGHT" in await merchant.open_cases(bill)
    assert await world.charges(bill) == [("pending", 10_000)]
