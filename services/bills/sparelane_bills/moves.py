"""Makes a move, and finds the state that a bill's facts put it in."""

from datetime import datetime
from typing import Final

from sparelane.rows import replace
from sparelane_bills.bill import Bill, Change
from sparelane_bills.states import MOVES, PLANNED, WAITING, Trigger

CHECK_PENDING: Final = "MANDATE_CHECK_PENDING"
CANCEL_IN_FLIGHT: Final = "CANCEL_IN_FLIGHT"


def move(bill: Bill, trigger: Trigger, reason: str = "", *, now: datetime) -> Change:
    """The timers follow from the state and the reason."""
    target, event, effects, notice = MOVES[bill.state, trigger]
    unchecked = reason == CHECK_PENDING
    unplanned = unchecked or target in ("DRAFT", "RECEIVED", "VALIDATED", "CANCELLED")
    if bill.reason == CANCEL_IN_FLIGHT and reason != CANCEL_IN_FLIGHT:
        effects += ("clear_cancel_case",)
    after = replace(
        bill,
        state=target,
        reason=reason,
        revision=bill.revision + 1,
        updated_at=now,
        collect_at=None if unplanned else bill.collect_at,
        lease_at=bill.collect_at if target in PLANNED and not unplanned else None,
        check_at=(now if unchecked else bill.check_at) if target in WAITING else None,
        lease_outdated=bool(bill.lease) and (bill.lease_outdated or "recall_lease" in effects),
    )
    return Change(after, event, effects, notice)


def tell(bill: Bill, news: Trigger, *, now: datetime) -> list[Change]:
    """`bill` already has the new facts."""
    told = move(bill, news, bill.reason, now=now)
    return [told, *come_to_rest(told.bill, now=now)]


def come_to_rest(bill: Bill, *, now: datetime) -> list[Change]:
    """With a lease out, only its answer can say where the bill belongs."""
    closed = bill.cancelled or not bill.owed_cents
    if bill.lease:
        in_flight = closed and bill.state == "COLLECTING"
        return [move(bill, "cancel_in_flight", CANCEL_IN_FLIGHT, now=now)] if in_flight else []

    trigger: Trigger
    if closed and bill.collected_cents > bill.owed_cents:
        trigger, reason = "took_money", "COLLECTED_AFTER_CANCEL" if bill.cancelled else "PAID_TWICE"
    elif closed:
        trigger, reason = "cancel", "CANCELLED_BY_MERCHANT" if bill.cancelled else "PAID_ELSEWHERE"
    elif not bill.outstanding_cents:
        trigger, reason = "collect", ""
        bill = bill if bill.was_reversed else replace(bill, stop="", stop_reason="")
    elif bill.stop:
        trigger, reason = bill.stop, bill.stop_reason
    elif bill.held:
        trigger, reason = "hold", ""
    else:
        trigger, reason = "recheck", CHECK_PENDING
    if (MOVES[bill.state, trigger].target, reason) == (bill.state, bill.reason):
        return []
    return [move(bill, trigger, reason, now=now)]


def next_round(bill: Bill) -> Bill:
    """A new charge begins, which needs a notice and gets a window of its own."""
    return replace(
        bill,
        round=bill.round + 1,
        stop="",
        stop_reason="",
        was_reversed=False,
        noticed_at=None,
        window_ends_at=None,
        retry_at=None,
    )
