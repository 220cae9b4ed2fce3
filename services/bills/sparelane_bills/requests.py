"""What each request of a merchant or payer does to a bill. Each gives its changes in order."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Final

from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.money import dollars
from sparelane.refusal import Refusal
from sparelane.rows import fields_of, replace
from sparelane_bills.bill import Bill, Change, Instalment, Terms
from sparelane_bills.moves import CHECK_PENDING, move, next_round, tell
from sparelane_bills.schedule import local_date

Decided = list[Change] | Refusal

# The payer is waiting. A charge that cannot be sent by then is not sent later by surprise.
PAY_NOW_WINDOW: Final = timedelta(hours=1)


def _refuse(bill: Bill, code: str, why: str) -> Refusal:
    return Refusal("FAILED_PRECONDITION", code, f"Bill {bill.external_id!r} {why}.")


def _nothing_to_collect(bill: Bill) -> Refusal | None:
    if bill.cancelled:
        return _refuse(bill, "BILL_CANCELLED", "has been cancelled")
    return None if bill.outstanding_cents else _refuse(bill, "BILL_PAID", "has been paid")


def _cannot_charge(bill: Bill) -> Refusal | None:
    if bill.lease:
        return _refuse(bill, "PAYMENT_IN_PROGRESS", "has a charge that may be under way")
    return _nothing_to_collect(bill)


def receive(
    terms: Terms, *, draft: bool, bill_id: str, time_zone: str, traceparent: str, now: datetime
) -> list[Change]:
    bill = Bill(
        **fields_of(terms),
        id=bill_id,
        time_zone=time_zone,
        traceparent=traceparent,
        created_at=now,
        updated_at=now,
        mandate_id=terms.wanted_mandate_id,
    )
    if draft:
        return [Change(replace(bill, state="DRAFT", held=True), "bill.drafted")]
    return [Change(replace(bill, reason=CHECK_PENDING, check_at=now), "bill.received")]


def resubmit(
    bill: Bill, terms: Terms, *, amend: bool, absent: Iterable[str] = (), now: datetime
) -> Decided:
    """With `amend`, `absent` terms stay as they are, and other content makes the next version."""
    amended = replace(bill, **fields_of(terms))
    if (
        not bill.customer_reference
        and replace(amended, customer_reference="", description="") == bill
    ):
        # A restore has brought it back without its text.
        return [move(amended, "describe", bill.reason, now=now)]
    if amend:
        amended = replace(amended, **{name: getattr(bill, name) for name in absent})
        same = replace(amended, version=bill.version) == bill
        amended = bill if same else replace(amended, version=bill.version + 1)
    name = f"Bill {bill.external_id!r}"
    if amended.version < bill.version:
        return Refusal("ABORTED", "STALE_VERSION", f"{name} is already at version {bill.version}.")
    if amended.version == bill.version:
        detail = f"{name} has other content at this version. Raise the version to amend it."
        return [] if amended == bill else Refusal("ALREADY_EXISTS", "VERSION_CONFLICT", detail)
    if bill.cancelled:
        return _refuse(bill, "BILL_CANCELLED", "has been cancelled")
    if amended.customer_id != bill.customer_id:
        return _refuse(
            bill, "CUSTOMER_CHANGED", "is another customer's. Cancel it, and submit anew"
        )
    if replace(amended, version=bill.version, description=bill.description) == bill:
        # No charge depends on the description, so none is recalled.
        return [move(amended, "describe", bill.reason, now=now)]
    if amended.outstanding_cents and not bill.outstanding_cents:
        # The plan and the notice were for a debt that has been paid.
        amended = replace(amended, plan="", instalments=(), noticed_at=None, window_ends_at=None)
    elif amended.due_date != bill.due_date and not bill.plan:
        amended = replace(amended, window_ends_at=None)
    return tell(amended, "amend", now=now)


def cancel(bill: Bill, note: str, *, now: datetime) -> Decided:
    """What has been collected by now stays the merchant's."""
    if bill.cancelled:
        return []
    if bill.state == "COLLECTED":
        return _refuse(bill, "BILL_NOT_CANCELLABLE", "has been collected")
    cancelled = replace(bill, cancelled_at_cents=bill.collected_cents, cancel_note=note)
    return tell(cancelled, "ask_cancel", now=now)


def hold(bill: Bill, *, now: datetime) -> Decided:
    if bill.held:
        return []
    return _nothing_to_collect(bill) or tell(replace(bill, held=True), "ask_hold", now=now)


def release(bill: Bill, *, now: datetime) -> Decided:
    """The payer may have been told not to expect the charge, so a new notice comes first."""
    if not bill.held:
        return []
    return tell(replace(bill, held=False, noticed_at=None), "ask_release", now=now)


def retry(bill: Bill, *, now: datetime) -> Decided:
    if refusal := _cannot_charge(bill):
        return refusal
    if not bill.stop and bill.state != "VALIDATED":
        return _refuse(bill, "BILL_NOT_RETRYABLE", "has not failed, been reversed or come overdue")
    return tell(replace(next_round(bill), may_be_overdue=True), "ask_retry", now=now)


def set_plan(
    bill: Bill, instalments: Sequence[Instalment], *, hardship: bool, now: datetime
) -> Decided:
    """Agreeing a plan is a decision to collect, also for a bill that has failed."""
    if refusal := _cannot_charge(bill):
        return refusal
    if not instalments:
        ended = replace(bill, plan="", instalments=(), window_ends_at=None)
        return tell(ended, "set_plan", now=now) if bill.plan else []
    total, dates = sum(each.amount_cents for each in instalments), [i.due_date for i in instalments]
    fault = ""
    if total != bill.outstanding_cents:
        fault = (
            f"they come to {dollars(total)}, and {dollars(bill.outstanding_cents)} is outstanding"
        )
    elif any(earlier >= later for earlier, later in pairwise(dates)):
        fault = "each must be due after the one before it"
    elif dates[0] < local_date(bill, now):
        fault = f"the first is due on {dates[0]}, which has passed"
    if fault:
        return Refusal("INVALID_ARGUMENT", "INVALID_PLAN", f"instalments: {fault}.")
    planned = replace(
        next_round(bill),
        plan="HARDSHIP" if hardship else "INSTALMENTS",
        instalments=tuple(instalments),
        collected_before_plan_cents=bill.collected_cents,
        elsewhere_before_plan_cents=bill.paid_elsewhere_cents,
    )
    return tell(planned, "set_plan", now=now)


def pay_elsewhere(bill: Bill, cents: int, *, now: datetime) -> list[Change]:
    """Negative `cents` undo such a payment."""
    paid = replace(bill, paid_elsewhere_cents=bill.paid_elsewhere_cents + cents)
    if cents < 0:
        before_plan = min(paid.elsewhere_before_plan_cents, paid.paid_elsewhere_cents)
        # The payer had no reason to expect this charge.
        paid = replace(paid, noticed_at=None, elsewhere_before_plan_cents=before_plan)
    elif paid.next_charge.due_date != bill.next_charge.due_date:
        # It pays off an instalment, and with it whatever had stopped that one.
        paid = paid if bill.was_reversed else next_round(paid)
    return tell(paid, "pay_elsewhere" if cents > 0 else "unpay_elsewhere", now=now)


def _changed(bill: Bill) -> Refusal:
    detail = f"The bill has changed: it is at version {bill.version}"
    detail += f", with {dollars(bill.outstanding_cents)} outstanding."
    return Refusal("ABORTED", "BILL_CHANGED", detail)


def cannot_pay(bill: Bill, *, version: int, cents: int) -> Refusal | None:
    """`version` and `cents` are what the payer, or their agent, was shown."""
    if refusal := _cannot_charge(bill):
        return refusal
    if bill.held:
        return _refuse(bill, "BILL_ON_HOLD", "is on hold")
    shown = version == bill.version and cents in (bill.outstanding_cents, bill.next_charge_cents)
    return None if shown else _changed(bill)


def pay_now(
    bill: Bill,
    cover: Cover | None,
    *,
    version: int,
    cents: int,
    payer_present: bool,
    proposal_id: str = "",
    now: datetime,
) -> Decided:
    """`cover` is None if the bill has changed since its mandate was checked."""
    if refusal := cannot_pay(bill, version=version, cents=cents):
        return refusal
    if cover is None:
        return _changed(bill)
    if not cover.mandate_id:
        return _refuse(bill, cover.reason, "has no mandate that covers this payment")
    leased = replace(
        bill,
        mandate_id=cover.mandate_id,
        # A schedule that stands keeps its count of tries.
        round=bill.round + 1 if bill.stop else bill.round,
        # The payer has been told of a reversal once. If this charge fails too, the bill has failed.
        stop="give_up" if bill.stop else "",
        lease="payer" if payer_present else "pay_now",
        lease_number=bill.lease_number + 1,
        proposal_id=proposal_id,
        lease_cents=cents,
        lease_expires_at=now + PAY_NOW_WINDOW,
        collect_at=now,
    )
    return [move(leased, "pay_now", now=now)]
