"""What the mandate check, the timer and a lease's answer do to a bill."""

from datetime import UTC, datetime, timedelta
from typing import Final

from sparelane.attempts.v1.attempts_pb2 import Answer
from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.messages import optional_instant
from sparelane.rows import replace
from sparelane_bills import schedule
from sparelane_bills.bill import Bill, Change, Stop
from sparelane_bills.moves import CHECK_PENDING, come_to_rest, move, next_round, tell

# Should the mandate check and the lease ever disagree, they do so hourly and not in a tight loop.
_AFTER_REFUSAL: Final = timedelta(hours=1)


def decide_cover(
    bill: Bill, cover: Cover, timing: schedule.Timing, *, now: datetime
) -> list[Change]:
    """Plans a waiting bill afresh. Nothing moves if it comes out as it is."""
    if not cover.mandate_id:
        return _uncover(bill, cover.reason, now=now)
    plan = schedule.plan(bill, cover, timing, now=now)
    if plan == cover.ends_reason:
        return _uncover(bill, cover.ends_reason, now=now)

    as_it_is = (bill.lease_at and max(bill.lease_at, now), bill.window_ends_at, False)
    if bill.mandate_id == cover.mandate_id and plan in (bill.reason, as_it_is):
        return []
    validated = move(replace(bill, mandate_id=cover.mandate_id, check_at=None), "cover", now=now)
    if isinstance(plan, str):
        return [validated, move(validated.bill, "miss_window", plan, now=now)]

    planned = replace(
        validated.bill,
        collect_at=plan.collect_at,
        window_ends_at=plan.window_ends_at,
        may_be_overdue=False,
        provider=cover.provider,
        cut_off_at=schedule.cut_off_on(plan.collect_at, cover),
    )
    if plan.needs_notice:
        planned = replace(
            planned,
            noticed_at=now,
            noticed_cents=bill.next_charge_cents,
            noticed_date=schedule.local_date(bill, plan.collect_at),
            noticed_method=cover.masked,
            noticed_method_digest=cover.method_digest,
        )
    scheduled = move(planned, "schedule_rest" if bill.collected_cents else "schedule", now=now)
    if plan.needs_notice:
        scheduled = scheduled._replace(notice="CHANGED" if bill.noticed_at else "UPCOMING")
    return [validated, scheduled]


def _uncover(bill: Bill, reason: str, *, now: datetime) -> list[Change]:
    """The payer is told to pay another way, which takes back the notice."""
    if (bill.state, bill.reason) == ("RECEIVED", reason):
        return []
    uncovered = replace(bill, mandate_id=bill.wanted_mandate_id, noticed_at=None)
    return [move(uncovered, "uncover", reason, now=now)]


def decide_due(bill: Bill, *, now: datetime) -> list[Change]:
    if bill.window_ends_at is None or now >= bill.window_ends_at:
        return _close_window(bill, now=now)
    leased = replace(
        bill,
        lease="schedule",
        proposal_id="",
        lease_number=bill.lease_number + 1,
        lease_cents=bill.next_charge_cents,
        lease_expires_at=bill.window_ends_at,
    )
    return [move(leased, "fall_due", now=now)]


def _close_window(bill: Bill, *, now: datetime) -> list[Change]:
    return come_to_rest(replace(bill, stop="give_up", stop_reason="WINDOW_CLOSED"), now=now)


def decide_correction(bill: Bill, answer: Answer, *, now: datetime) -> list[Change]:
    """Money has moved after its lease ended. No charge follows a reversal by itself."""
    if answer.collected_cents == bill.collected_cents:
        return []
    bill = replace(
        bill,
        collected_cents=answer.collected_cents,
        backup_cents=answer.backup_cents,
        collected_before_plan_cents=min(bill.collected_before_plan_cents, answer.collected_cents),
    )
    if answer.kind == Answer.REVERSED:
        bill = replace(bill, stop="reverse", stop_reason=answer.reason, was_reversed=True)
    else:
        bill = replace(bill, noticed_at=None)
    return tell(bill, "recount", now=now)


def decide_refund(bill: Bill, cents: int, *, now: datetime) -> list[Change]:
    """`cents` is negative for a refund that has come back."""
    bill = replace(bill, refunded_cents=bill.refunded_cents + cents)
    return [move(bill, "refund" if cents > 0 else "unrefund", bill.reason, now=now)]


def decide_answer(bill: Bill, answer: Answer, *, now: datetime) -> list[Change]:
    """A replayed answer finds its lease ended, and changes nothing."""
    if not bill.lease or answer.lease_number != bill.lease_number:
        return []
    scheduled, outdated = bill.lease == "schedule", bill.lease_outdated
    bill = replace(
        bill,
        collected_cents=answer.collected_cents,
        backup_cents=answer.backup_cents,
        lease="",
        lease_outdated=False,
        pay_now_failure="" if scheduled or answer.kind == Answer.COLLECTED else answer.reason,
    )

    if answer.kind == Answer.COLLECTED:
        bill = replace(bill, noticed_at=None) if bill.stop == "reverse" else next_round(bill)
        if not bill.outstanding_cents or bill.stop:
            return come_to_rest(bill, now=now)
        part = move(bill, "collect_part", CHECK_PENDING, now=now)
        return [part, *(come_to_rest(part.bill, now=now) if bill.held else ())]

    if scheduled and answer.reason == "PAUSED":
        # Its window ran out in an operator's pause. It gets another, if the mandate allows.
        again = replace(bill, may_be_overdue=True, noticed_at=None, window_ends_at=None)
        return come_to_rest(again, now=now)
    retry_at = optional_instant(answer, "retry_at")
    if scheduled:
        refused = answer.kind == Answer.REFUSED
        bill = replace(bill, retry_at=now + _AFTER_REFUSAL if refused else retry_at)
    # A failed pay-now leaves a schedule standing. A changed bill or mandate is looked at afresh.
    in_window = now < (bill.window_ends_at or datetime.max.replace(tzinfo=UTC))
    afresh = answer.kind == Answer.REFUSED or (outdated and in_window)
    goes_on = afresh if scheduled else not bill.stop
    if goes_on or bill.stop == "reverse" or bill.state != "COLLECTING":
        return come_to_rest(bill, now=now)
    if scheduled and retry_at and bill.window_ends_at and retry_at < bill.window_ends_at:
        if not in_window:
            return _close_window(bill, now=now)
        bill = replace(bill, collect_at=max(retry_at, now))
        return [
            move(bill, "retry_rest" if bill.collected_cents else "retry", answer.reason, now=now)
        ]
    stop: Stop = "ask_payer" if answer.reason == "AUTHENTICATION_REQUIRED" else "give_up"
    return come_to_rest(replace(bill, stop=stop, stop_reason=answer.reason), now=now)
