"""The product with one guard removed at a time, together with any that backs it up.

As a program it takes a superuser's DSN and guards' names. For each it prints the first outcome
among seeds 1 to 50 that breaks the guard's promise, or else the last.
"""

import itertools
import sys
from contextlib import ExitStack
from datetime import timedelta
from unittest.mock import patch

import msgspec

from sparelane.provider import evidence, sandbox
from sparelane.provider.rules import RULES
from sparelane.rows import replace
from sparelane.runtime import consumer, idempotency
from sparelane_attempts import leases, policy, store
from sparelane_bills import decide
from sparelane_cli.simulate.simulator import simulating
from sparelane_ledger import money_in, pricing

SEEDS_MAX = 50


def with_rule(state, said, like):
    return patch.dict(RULES, {(state, said): RULES[like]})


def not_found_is_failure(simulator):
    yield with_rule("UNKNOWN", "not_found", like=("UNKNOWN", "cancelled"))


def timeout_is_failure(simulator):
    yield with_rule("SUBMITTED", "no_answer", like=("SUBMITTED", "rejected"))


def new_key_on_a_resend(simulator):
    request, numbers = sandbox.SandboxAdapter._request, itertools.count()

    def under_a_new_key(adapter, action, payment):
        exchange = request(adapter, action, payment)
        if (action, payment.status) == ("send", "UNKNOWN"):
            exchange.request.headers["Idempotency-Key"] += f"/{next(numbers)}"
        return exchange

    yield patch.object(sandbox.SandboxAdapter, "_request", under_a_new_key)


def no_recheck_at_dispatch(simulator):
    yield patch.object(policy, "object_to_send", lambda *given, now: "")
    yield patch.object(policy, "object_to_date", lambda *given: "")


def no_matching_of_evidence(simulator):
    yield patch.object(evidence, "_mismatch", lambda *given: None)


def no_monthly_ceiling(simulator):
    spent = store.spent_cents
    yield patch.object(store, "spent_cents", lambda tx, since: spent(tx, {}))
    create = leases._Taker._create

    def forgetting(taker, *given):
        create(taker, *given)
        taker._spent_cents.clear()

    yield patch.object(leases._Taker, "_create", forgetting)


def no_deduplication_of_requests(simulator):
    async def nothing(*given, **options):
        return {}

    yield patch.object(idempotency.REMEMBERED, "by_id", nothing)
    yield patch.object(idempotency.REMEMBERED, "insert", nothing)


def no_check_for_lost_events(simulator):
    commit = consumer.Consumer._commit

    async def over_any_gap(self, batch, error, tx):
        cursor, event, entry = await self.lock_cursor(tx), batch[0].event, batch[0].entry
        if event.sequence > cursor.sequence + 1:
            skipped = replace(cursor, sequence=event.sequence - 1, digest=entry.previous_digest)
            await consumer.CURSORS.update(tx, [skipped])
        await commit(self, batch, error, tx)

    yield patch.object(consumer.Consumer, "_commit", over_any_gap)


def payout_before_settlement(simulator):
    book = money_in.book_attempts

    async def settling_at_once(tx, events):
        early = []
        for event in events:
            if event.type != "attempt.settled":
                early.append(event)
            if event.type == "attempt.succeeded":
                early.append(settled := type(event)())
                settled.CopyFrom(event)
                settled.type = "attempt.settled"
        await book(tx, early)

    settle = pricing.settle
    yield patch.object(money_in, "book_attempts", settling_at_once)
    yield patch.object(
        pricing,
        "settle",
        lambda c, terms, *, fee_cents, available_at: settle(
            c, terms, fee_cents=fee_cents, available_at=c.confirmed_at
        ),
    )


def lease_expires_by_itself(simulator):
    """It changes the schema for good, so it comes last."""
    for name, statement in (
        ("bills", "ALTER TABLE bills DROP CONSTRAINT one_lease_at_a_time"),
        ("attempts", "DROP INDEX one_live_attempt_per_bill"),
    ):
        with simulator.scheduler.awaiting_input():
            simulator.scheduler.run_until_complete(simulator.stores[name].driver.execute(statement))
    decide_due, object_to_lease = decide.decide_due, policy.object_to_lease

    def expiring(bill, *, now):
        free = replace(bill, state="SCHEDULED", lease="") if bill.lease else bill
        return [
            each._replace(bill=replace(each.bill, lease_at=now + timedelta(hours=1)))
            if each.bill.lease
            else each
            for each in decide_due(free, now=now)
        ]

    def blind_to_earlier_attempts(grant, facts, earlier, *, now):
        return object_to_lease(grant._replace(collected_before_cents=0), facts, [], now=now)

    yield patch.object(decide, "decide_due", expiring)
    yield patch.object(policy, "object_to_lease", blind_to_earlier_attempts)


# With the promises that each one's removal breaks.
GUARDS = {
    not_found_is_failure: {2},
    timeout_is_failure: {2},
    new_key_on_a_resend: {1, 2},
    no_recheck_at_dispatch: {1},
    no_matching_of_evidence: {1},
    no_monthly_ceiling: {1},
    no_deduplication_of_requests: {6},
    no_check_for_lost_events: {2, 3, 5},
    payout_before_settlement: {5},
    lease_expires_by_itself: {2},
}


def is_caught(guard, outcome):
    return any(each.promise in GUARDS[guard] for each in outcome.violations)


def hunt(simulator, guard):
    with ExitStack() as removed:
        for each in guard(simulator):
            removed.enter_context(each)
        for seed in range(1, SEEDS_MAX + 1):
            if is_caught(guard, outcome := simulator.run(seed)):
                break
    return outcome


if __name__ == "__main__":
    with simulating(sys.argv[1]) as simulator:
        for guard in (globals()[name] for name in sys.argv[2:]):
            print(msgspec.json.encode(hunt(simulator, guard)).decode(), flush=True)
