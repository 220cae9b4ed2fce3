"""The eight acceptance tests and the five invariants, with two replicas of each service."""

import asyncio
from urllib.parse import urlsplit

import asyncpg
import psutil
import pytest
from webhooks import evidence
from world import pick, run_world

ONE_CHARGE = [("succeeded", 10_000)]
HISTORY = {
    "bills": ["log", "bill_history"],
    "attempts": ["log", "evidence", "decisions"],
    "ledger": ["log", "postings", "entries"],
    "payouts": ["log", "evidence"],
    "reconciler": ["log", "timeline", "report_lines"],
    "notifier": ["notices", "notice_tries"],
}


@pytest.fixture(scope="module")
async def module_world():
    async with run_world(replicas=2) as world:
        yield world


async def charged(world, merchant, *tokens):
    """A bill at the moment of its first charge."""
    bill = await merchant.bill(*tokens, due_date=world.day(4))
    await world.advance(to=bill["collect_at"])
    return bill


def provider_connections(world, replica):
    port = urlsplit(world.stack.ready.sandbox).port
    connections = psutil.Process(world.stack.ready.pids[replica]).net_connections()
    return [each for each in connections if each.raddr and each.raddr.port == port]


async def test_100_duplicate_bill_requests_create_one_bill(world, merchant):
    customer = await merchant.customer()
    await merchant.mandate(customer, "ok")
    terms = merchant.terms(customer, due_date=world.day(4))

    answers = await asyncio.gather(*(merchant.post("/v1/bills", **terms) for _ in range(100)))
    await world.advance(to=answers[0]["collect_at"])

    (bill,) = await merchant.list("/v1/bills")
    assert set(pick(answers, "id")) == {bill["id"]}
    assert await world.charges(bill) == ONE_CHARGE
    assert pick(await merchant.of(bill, "notices"), "kind") == ["UPCOMING", "RECEIPT"]


async def test_two_simultaneous_workers_cannot_charge_the_same_bill_twice(world, merchant):
    # Either replica may win any one claim, so the runs go on until both have called the provider.
    bills, workers = [], set()
    while len(workers) < 2 and len(bills) < 3000:
        bills += await merchant.bills([("ok",)] * 500, due_date=world.day(4))
        await world.advance(to=bills[-1]["collect_at"])
        workers |= {
            name for name in ("attempts", "attempts-2") if provider_connections(world, name)
        }

    assert workers == {"attempts", "attempts-2"}
    charges = await world.books("charges", merchant_id=merchant.id)
    assert sorted(pick(charges, "bill_id", "status")) == sorted(
        (bill["id"], "succeeded") for bill in bills
    )


async def test_a_timeout_followed_by_a_success_webhook_creates_one_collection(world, merchant):
    bill = await charged(world, merchant, "timeout_then_success", "ok")
    assert pick(await merchant.attempts(bill), "state") == ["UNKNOWN"]

    # With look-ups failing, only the webhook can tell.
    async with world.controlled(outage=True):
        await world.advance(hours=1)

    (attempt,) = await merchant.attempts(bill)
    moves = pick(await evidence(world, attempt), "source", "status_before", "status_after")
    assert ("provider_webhook", "UNKNOWN", "SUCCEEDED") in moves
    assert await merchant.state(bill) == "COLLECTED"
    assert pick(await merchant.collections(bill), "state") == ["CONFIRMED"]
    assert await world.charges(bill) == ONE_CHARGE


async def test_a_webhook_before_the_synchronous_answer_is_handled(world, merchant):
    bill = await charged(world, merchant, "webhook_first")

    (attempt,) = await merchant.attempts(bill)
    heard = pick(await evidence(world, attempt), "source", "verdict")
    assert heard == [("provider_webhook", "apply"), ("adapter", "duplicate")]
    assert pick(await merchant.collections(bill), "state") == ["CONFIRMED"]
    assert await merchant.balance() == {"pending": 10_000}
    assert pick(await merchant.of(bill, "notices"), "kind") == ["UPCOMING", "RECEIPT"]
    assert await world.charges(bill) == ONE_CHARGE


async def test_replayed_and_out_of_order_webhooks_do_not_regress_a_terminal_state(world, merchant):
    bill = await charged(world, merchant, "shuffled_webhooks")
    await world.advance(hours=3)

    (attempt,) = await merchant.attempts(bill)
    heard = await evidence(world, attempt)
    webhooks = [each["state"] for each in heard if each["source"] == "provider_webhook"]
    assert sorted(webhooks) == ["pending"] * 3 + ["succeeded"] * 3
    assert set(pick(heard, "status_after")) == {"SUCCEEDED"}
    assert pick(await merchant.of(bill, "history"), "state")[-2:] == ["COLLECTING", "COLLECTED"]
    assert await merchant.balance() == {"pending": 10_000}
    assert await world.charges(bill) == ONE_CHARGE


async def test_a_revoked_mandate_prevents_new_attempts(world, merchant):
    retrying = await charged(world, merchant, "insufficient_funds_once")
    untried = await merchant.bill("ok", due_date=world.day(4))

    for bill in retrying, untried:
        await merchant.post(f"/v1/mandates/{bill['mandate_id']}/revoke")
    await world.advance(days=5)

    assert await world.charges(retrying) == [("declined", 10_000)]
    assert await world.charges(untried) == []
    assert pick(await merchant.list("/v1/bills"), "reason") == ["MANDATE_REVOKED"] * 2


async def test_a_collection_is_not_attempted_again_after_a_delayed_failure_event(world, merchant):
    bill = await charged(world, merchant, "stale_failure", "ok")
    await world.advance(days=3)

    (attempt,) = await merchant.attempts(bill)
    heard = pick(await evidence(world, attempt), "source", "state")
    failure = heard.index(("provider_webhook", "declined"))
    assert ("provider_query", "succeeded") in heard[failure:]
    assert attempt["state"] == "SUCCEEDED"
    assert pick(await merchant.of(bill, "history"), "state")[-2:] == ["COLLECTING", "COLLECTED"]
    assert await world.charges(bill) == ONE_CHARGE


async def test_a_cancelled_bill_with_an_attempt_in_flight_goes_to_exception_review(world, merchant):
    bill = await charged(world, merchant, "unknown_forever")

    assert (await merchant.cancel(bill))["state"] == "EXCEPTION"
    await world.advance(days=4)

    assert await merchant.state(bill) == "EXCEPTION"
    assert "CANCEL_IN_FLIGHT" in await merchant.open_cases(bill)
    assert await world.charges(bill) == [("pending", 10_000)]


async def test_invariant_never_charge_above_the_authorised_amount_or_outside_the_mandate(
    world, merchant
):
    customer, stranger = await merchant.customer(), await merchant.customer()
    mandate = await merchant.mandate(customer, "ok", max_amount_cents=10_000)
    at_limit, _, raised, _ = await merchant.batch(
        "bills",
        [
            merchant.terms(customer, due_date=world.day(4)),
            merchant.terms(customer, due_date=world.day(4), amount_cents=10_001),
            merchant.terms(customer, due_date=world.day(4)),
            merchant.terms(stranger, due_date=world.day(4), mandate_id=mandate["id"]),
        ],
    )
    await merchant.amend(raised, amount_cents=10_001)
    await world.advance(days=5)

    charges = await world.books("charges", merchant_id=merchant.id)
    assert pick(charges, "bill_id", "amount_cents") == [(at_limit["id"], 10_000)]
    assert pick(await merchant.list("/v1/bills"), "state", "reason") == [
        ("COLLECTED", ""),
        ("RECEIVED", "ABOVE_MANDATE_LIMIT"),
        ("RECEIVED", "ABOVE_MANDATE_LIMIT"),
        ("RECEIVED", "UNKNOWN_MANDATE"),
    ]


async def test_invariant_no_concurrent_duplicate_collection_across_workers(world, merchant):
    """Backups, re-sends, look-ups and new versions all race over both replicas."""
    kinds = ["ok", "hard_decline", "timeout_not_received", "timeout_no_webhook", "webhook_first"]
    bills = await merchant.bills([(token, "ok") for token in kinds] * 20, due_date=world.day(4))

    run = asyncio.create_task(world.advance(to=bills[0]["collect_at"]))
    for bill in bills:
        await merchant.amend(bill, description="Reworded")
    await run
    await world.advance(days=2)

    charges = await world.books("charges", merchant_id=merchant.id)
    taken = [charge["bill_id"] for charge in charges if charge["status"] == "succeeded"]
    assert sorted(taken) == sorted(pick(bills, "id"))
    assert sorted(pick(await merchant.list("/v1/collections"), "bill_id")) == sorted(taken)


async def test_invariant_an_ambiguous_outcome_never_makes_a_bill_collected(world, merchant):
    methods = [("unknown_forever", "ok"), ("wrong_amount", "ok")]
    bills = await merchant.bills(methods, due_date=world.day(4))
    await world.advance(days=8)

    for bill in bills:
        assert pick([await merchant.refresh(bill)], "state", "collected_cents") == [
            ("COLLECTING", 0)
        ]
        assert pick(await merchant.attempts(bill), "state") == ["UNKNOWN"]
        assert len(await world.charges(bill)) == 1
    cases = await merchant.list("/v1/cases", kind="UNKNOWN_OUTCOME", state="OPEN")
    assert sorted(pick(cases, "bill_id")) == sorted(pick(bills, "id"))
    assert all(case["owner"] and case["next_check_at"] for case in cases)
    assert await merchant.balance() == {}


async def test_invariant_the_history_of_bills_and_attempts_is_immutable(world, merchant):
    bill = await charged(world, merchant, "insufficient_funds_once")
    history, attempts = await merchant.of(bill, "history"), await merchant.attempts(bill)

    await merchant.amend(bill, amount_cents=9_000)
    await world.advance(days=1)

    later = await merchant.of(bill, "history")
    assert later[: len(history)] == history
    assert pick(later, "revision") == list(range(1, len(later) + 1))
    assert pick(later, "version", "amount_cents", "state")[-1] == (2, 9_000, "COLLECTED")
    assert (await merchant.attempts(bill))[:-1] == attempts
    for service, tables in HISTORY.items():
        async with world.database(service) as db:
            for table in tables:
                column = (await db.prepare(f"TABLE {table}")).get_attributes()[-1].name
                for change in (
                    f"UPDATE {table} SET {column} = DEFAULT",
                    f"DELETE FROM {table}",
                    f"TRUNCATE {table}",
                ):
                    with pytest.raises(asyncpg.PostgresError, match=f"{table} is history"):
                        await db.execute(change)


async def test_invariant_every_payout_allocation_traces_to_eligible_settled_funds(world, merchant):
    methods = [("ok",), ("hard_decline", "ok"), ("hard_decline",), ("unknown_forever",)]
    bills = await merchant.bills(methods, due_date=world.day(4))
    await world.advance(to=bills[0]["collect_at"])
    async with world.controlled(settlement_delay_days=20):
        unsettled = await charged(world, merchant, "ok")
    await world.advance(days=8)

    (payout,) = await merchant.list("/v1/payouts")
    allocations = await merchant.list(f"/v1/payouts/{payout['id']}/allocations")
    eligible = await merchant.list("/v1/collections", state="ELIGIBLE")
    settled = [c for c in await world.books("charges", merchant_id=merchant.id) if c["settled_at"]]
    assert sorted(pick(allocations, "bill_id")) == sorted(pick(bills[:2], "id"))
    assert sorted(pick(allocations, "collection_id")) == sorted(pick(eligible, "id"))
    assert sorted(pick(allocations, "bill_id", "gross_cents", "fee_cents")) == sorted(
        pick(settled, "bill_id", "amount_cents", "fee_cents")
    )
    assert await merchant.paid_out() == [("succeeded", sum(pick(allocations, "net_cents")))]
    assert pick(await merchant.collections(unsettled), "state") == ["CONFIRMED"]
    assert await merchant.balance() == {"pending": 10_000}
