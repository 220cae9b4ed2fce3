"""The five invariants."""

import asyncio
from datetime import datetime, timedelta

import asyncpg
import pytest
from world import pick

from conformance.stories import DAY, story
from sparelane.provider.adapter import Reporting

pytestmark = pytest.mark.needs(role=Reporting)

HISTORY = {
    "bills": ["log", "bill_history"],
    "attempts": ["log", "evidence", "decisions"],
    "ledger": ["log", "postings", "entries"],
    "payouts": ["log", "evidence"],
    "reconciler": ["log", "timeline", "report_lines"],
    "notifier": ["notices", "notice_tries"],
}


@story
async def test_never_charge_above_the_authorised_amount_or_outside_the_mandate(world, merchant):
    customer, stranger = await merchant.customer(), await merchant.customer()
    mandate = await merchant.mandate(customer, "ok", max_amount_cents=10_000)
    at_limit, _, raised, _ = await merchant.batch(
        "bills",
        [
            merchant.terms(customer, due_date=world.soon),
            merchant.terms(customer, due_date=world.soon, amount_cents=10_001),
            merchant.terms(customer, due_date=world.soon),
            merchant.terms(stranger, due_date=world.soon, mandate_id=mandate["id"]),
        ],
    )
    await merchant.amend(raised, amount_cents=10_001)
    yield 5 * DAY

    charges = await world.books("charges", merchant_id=merchant.id)
    assert pick(charges, "bill_id", "amount_cents") == [(at_limit["id"], 10_000)]
    assert pick(await merchant.list("/v1/bills"), "state", "reason") == [
        ("COLLECTED", ""),
        ("RECEIVED", "ABOVE_MANDATE_LIMIT"),
        ("RECEIVED", "ABOVE_MANDATE_LIMIT"),
        ("RECEIVED", "UNKNOWN_MANDATE"),
    ]


@story
async def test_no_concurrent_duplicate_collection_across_workers(world, merchant):
    """Backups, re-sends, look-ups and new versions all race over both replicas."""
    kinds = ["ok", "hard_decline", "timeout_not_received", "timeout_no_webhook", "webhook_first"]
    bills = await merchant.bills([(token, "ok") for token in kinds] * 4, due_date=world.soon)

    yield datetime.fromisoformat(bills[0]["collect_at"]) - world.now - timedelta(seconds=1)
    run = asyncio.create_task(world.advance(to=bills[0]["collect_at"]))
    for bill in bills:
        await merchant.amend(bill, description="Reworded")
    await run
    yield 2 * DAY

    charges = await world.books("charges", merchant_id=merchant.id)
    taken = [charge["bill_id"] for charge in charges if charge["status"] == "succeeded"]
    assert sorted(taken) == sorted(pick(bills, "id"))
    collections = [c for c in await merchant.list("/v1/collections") if c["state"] != "FAILED"]
    assert sorted(pick(collections, "bill_id")) == sorted(taken)


@story
async def test_an_ambiguous_outcome_never_makes_a_bill_collected(world, merchant):
    methods = [("unknown_forever", "ok"), ("wrong_amount", "ok")]
    bills = await merchant.bills(methods, due_date=world.soon)
    yield 6 * DAY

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


@story
async def test_the_history_of_bills_and_attempts_is_immutable(world, merchant):
    bill = await merchant.bill("insufficient_funds_once", due_date=world.soon)
    yield bill["collect_at"]
    history, attempts = await merchant.of(bill, "history"), await merchant.attempts(bill)

    await merchant.amend(bill, amount_cents=9_000)
    yield DAY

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


@story
async def test_every_payout_allocation_traces_to_eligible_settled_funds(world, merchant):
    methods = [("ok",), ("hard_decline", "ok"), ("hard_decline",), ("unknown_forever",)]
    bills = await merchant.bills(methods, due_date=world.soon)
    yield bills[0]["collect_at"]
    async with world.controlled(settlement_delay_days=10):
        unsettled = await merchant.pay_now("ok")
        await world.advance()
    yield 8 * DAY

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
