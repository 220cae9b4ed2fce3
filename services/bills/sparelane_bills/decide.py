"""What each request, check, timer and answer does to a bill. Each gives its changes in order."""

from datetime import datetime
from typing import Final

from sparelane.attempts.v1.attempts_pb2 import Answer
from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.messages import optional_instant
from sparelane.refusal import Refusal
from sparelane.rows import fields_of, replace
from sparelane_bills import schedule
from sparelane_bills.bill import Bill, Change, Terms
from sparelane_bills.states import MOVES, WAITING, Trigger

CHECK_PENDING: Final = "MANDATE_CHECK_PENDING"


def _move(bill: Bill, trigger: Trigger, reason: str = "", *, now: datetime) -> Change:
    move = MOVES[bill.state, trigger]
    waiting = move.target in WAITING
    planned = move.target not in ("RECEIVED", "VALIDATED", "CANCELLED")
    after = replace(
        bill,
        state=move.target,
        reason=reason,
        revision=bill.revision + 1,
        updated_at=now,
        collect_at=bill.collect_at if planned else None,
        lease_at=bill.collect_at if move.target == "SCHEDULED" else None,
        check_at=(now if reason == CHECK_PENDING else bill.check_at) if waiting else None,
    )
    return Change(after, move.event, move.effects, move.notice)


def receive(
    terms: Terms, *, bill_id: str, time_zone: str, traceparent: str, now: datetime
) -> list[Change]:
    bill = Bill(
        **fields_of(terms),
        id=bill_id,
        time_zone=time_zone,
        traceparent=traceparent,
        created_at=now,
        updated_at=now,
        mandate_id=terms.wanted_mandate_id,
        reason=CHECK_PENDING,
        check_at=now,
    )
    return [Change(bill, "bill.received")]


def decide_version(bill: Bill, terms: Terms, *, now: datetime) -> list[Change] | Refusal:
    """The bill's external id has come again."""
    amended = replace(bill, **fields_of(terms))
    name = f"Bill {bill.external_id!r}"
    if terms.version < bill.version:
        return Refusal("ABORTED", "STALE_VERSION", f"{name} is already at version {bill.version}.")
    if terms.version == bill.version:
        detail = f"{name} has other content at this version. Raise the version to amend it."
        return [] if amended == bill else Refusal("ALREADY_EXISTS", "VERSION_CONFLICT", detail)
    if bill.cancelled:
        return Refusal("FAILED_PRECONDITION", "BILL_CANCELLED", f"{name} has been cancelled.")
    if terms.customer_id != bill.customer_id:
        detail = f"{name} is another customer's. Cancel it and submit a new bill."
        return Refusal("FAILED_PRECONDITION", "CUSTOMER_CHANGED", detail)

    if terms.due_date != bill.due_date:
        amended = replace(amended, window_ends_at=None)
    reason = CHECK_PENDING if bill.state in WAITING else bill.reason
    changes = [_move(amended, "amend", reason, now=now)]
    amended = changes[0].bill
    if amended.state == "COLLECTED" and amended.outstanding_cents:
        changes.append(_move(amended, "recheck", CHECK_PENDING, now=now))
    elif amended.state not in ("COLLECTED", "COLLECTING") and not amended.outstanding_cents:
        changes.append(_move(amended, "collect", now=now))
    return changes


def decide_cover(bill: Bill, cover: Cover, *, now: datetime) -> list[Change]:
    """What the mandate check found, for a bill that is waiting."""
    if not cover.mandate_id:
        if bill.reason == cover.reason and bill.state == "RECEIVED":
            return []
        uncovered = replace(bill, mandate_id=bill.wanted_mandate_id)
        return [_move(uncovered, "uncover", cover.reason, now=now)]
    if bill.state != "RECEIVED" and bill.mandate_id == cover.mandate_id:
        return []

    validated = _move(replace(bill, mandate_id=cover.mandate_id, check_at=None), "cover", now=now)
    bill = validated.bill
    plan = schedule.plan(bill, rail=cover.rail, method=cover.masked, now=now)
    if plan is None:
        return [validated, _move(bill, "miss_due_date", "OVERDUE", now=now)]
    planned = replace(bill, collect_at=plan.collect_at, window_ends_at=plan.window_ends_at)
    if not plan.needs_notice:
        return [validated, _move(planned, "schedule", now=now)]
    planned = replace(
        planned,
        noticed_at=now,
        noticed_cents=bill.amount_cents,
        noticed_date=schedule.local_date(bill, plan.collect_at),
        noticed_method=cover.masked,
    )
    scheduled = _move(planned, "schedule", now=now)
    return [validated, scheduled._replace(notice="CHANGED" if bill.noticed_at else "UPCOMING")]


def decide_due(bill: Bill, *, now: datetime) -> list[Change]:
    if bill.window_ends_at is None or now >= bill.window_ends_at:
        return [_move(bill, "give_up", "WINDOW_CLOSED", now=now)]
    leased = replace(bill, lease_number=bill.lease_number + 1, lease_version=bill.version)
    return [_move(leased, "fall_due", now=now)]


def decide_cancel(bill: Bill, note: str, *, now: datetime) -> list[Change] | Refusal:
    if bill.cancelled:
        return []
    if bill.state == "COLLECTED":
        detail = f"Bill {bill.external_id!r} has been collected."
        return Refusal("FAILED_PRECONDITION", "BILL_NOT_CANCELLABLE", detail)
    bill = replace(bill, cancelled=True, cancel_note=note)
    if bill.lease_version:
        return [_move(bill, "cancel_in_flight", "CANCEL_IN_FLIGHT", now=now)]
    changes = [_move(bill, "cancel", "CANCELLED_BY_MERCHANT", now=now)]
    if bill.collected_cents:
        changes.append(_move(changes[0].bill, "took_money", "COLLECTED_AFTER_CANCEL", now=now))
    return changes


def decide_answer(bill: Bill, answer: Answer, *, ends_lease: bool, now: datetime) -> list[Change]:
    """An answer ends the lease that it names. A correction only changes the total collected."""
    if ends_lease and not (bill.lease_version and answer.lease_number == bill.lease_number):
        return []
    if not ends_lease and answer.collected_cents == bill.collected_cents:
        return []
    amended = bill.lease_version != bill.version
    lease_version = 0 if ends_lease else bill.lease_version
    bill = replace(bill, collected_cents=answer.collected_cents, lease_version=lease_version)

    def move(trigger: Trigger, reason: str = answer.reason) -> list[Change]:
        return [_move(bill, trigger, reason, now=now)]

    if lease_version:
        return move("recount", bill.reason)
    if bill.cancelled and bill.collected_cents:
        return move("took_money", "COLLECTED_AFTER_CANCEL")
    if bill.cancelled:
        return move("took_nothing", "CANCELLED_BY_MERCHANT")
    if not bill.outstanding_cents:
        return move("recount" if bill.state == "COLLECTED" else "collect", "")
    if answer.kind == Answer.REVERSED:
        return move("reverse")
    if not ends_lease:
        return move("recount", bill.reason)
    if amended or answer.kind in (Answer.COLLECTED, Answer.REFUSED):
        return move("recheck", CHECK_PENDING)

    retry_at = optional_instant(answer, "retry_at")
    if retry_at and bill.window_ends_at and retry_at < bill.window_ends_at:
        bill = replace(bill, collect_at=max(retry_at, now))
        return move("retry")
    return move("ask_payer" if answer.reason == "AUTHENTICATION_REQUIRED" else "give_up")
