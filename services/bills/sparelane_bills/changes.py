"""Writes what the rules decided: the bills, their history, and each move's events."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.ids import related_id
from sparelane.messages import to_message
from sparelane.runtime.database import Tx
from sparelane_bills import totals
from sparelane_bills.bill import Bill, Change
from sparelane_bills.states import Effect, NoticeKind
from sparelane_bills.store import BILLS, HISTORY, BillChange


class Changes:
    def __init__(self, locked: Iterable[Bill]) -> None:
        self.bills = {bill.id: bill for bill in locked}
        self.made: list[Change] = []

    def add(self, changes: Iterable[Change]) -> None:
        for change in changes:
            self.bills[change.bill.id] = change.bill
            self.made.append(change)


@asynccontextmanager
async def changing(tx: Tx, locked: Iterable[Bill]) -> AsyncIterator[Changes]:
    """Each bill is written once, however many moves it makes."""
    changes = Changes(locked)
    loaded = dict(changes.bills)
    yield changes
    await BILLS.save(tx, changes.bills, loaded=loaded)
    await HISTORY.insert(tx, [_history(change) for change in changes.made])
    await totals.follow(tx, changes.bills, loaded=loaded)
    for bill, event, effects, notice in changes.made:
        tx.emit(event, bill_message(bill, customer_reference="", description=""), bill)
        for effect in effects:
            _carry_out(tx, effect, bill)
        if notice:
            tx.emit("notice.issued", _notice(notice, bill), bill)
    for bill_id, before in loaded.items():
        _follow_return(tx, before, changes.bills[bill_id])


def _follow_return(tx: Tx, before: Bill, bill: Bill) -> None:
    """The merchant has a case until it decides on the bill. A dispute has a case of its own."""
    if bill.stop != "reverse" or not bill.outstanding_cents:
        if before.stop == "reverse" and before.outstanding_cents:
            tx.clear_case("PAYMENT_RETURNED", bill.id, bill)
    elif bill.stop_reason != "DISPUTED" and (
        before.stop != "reverse" or bill.collected_cents < before.collected_cents
    ):
        detail = f"The payer's bank took a payment back ({bill.stop_reason}). Decide on the bill."
        tx.raise_case("PAYMENT_RETURNED", bill.id, bill, detail, bill.outstanding_cents)


def bill_message(bill: Bill, **given: object) -> pb.Bill:
    instalments = [to_message(pb.Instalment, each) for each in bill.current_instalments]
    return to_message(pb.Bill, bill, instalments=instalments, method=bill.noticed_method, **given)


def _history(change: Change) -> BillChange:
    bill = change.bill
    return BillChange(
        bill_id=bill.id,
        revision=bill.revision,
        merchant_id=bill.merchant_id,
        type=change.event,
        version=bill.version,
        amount_cents=bill.amount_cents,
        due_date=bill.due_date,
        state=bill.state,
        reason=bill.reason,
        collected_cents=bill.collected_cents,
        owed_cents=bill.owed_cents,
        changed_at=bill.updated_at,
    )


def _carry_out(tx: Tx, effect: Effect, bill: Bill) -> None:
    match effect:
        case "issue_lease":
            lease = to_message(
                pb.Lease,
                bill,
                bill_id=bill.id,
                number=bill.lease_number,
                amount_cents=bill.lease_cents,
                cover_cents=bill.cover_cents(bill.lease_cents),
                due_date=bill.next_charge.due_date,
                expires_at=bill.lease_expires_at,
                pay_now=bill.lease != "schedule",
                payer_present=bill.lease == "payer",
            )
            tx.emit("lease.issued", lease, bill)
        # Also after the lease has ended: its attempt has taken money, or may yet.
        case "recall_lease" if bill.lease_number:
            tx.emit("lease.recalled", pb.Recall(bill_id=bill.id, owed_cents=bill.owed_cents), bill)
        case "raise_cancel_case":
            detail = "The bill was cancelled or paid elsewhere while its charge may be under way."
            tx.raise_case("CANCEL_IN_FLIGHT", bill.id, bill, detail, bill.amount_cents)
        case "clear_cancel_case":
            tx.clear_case("CANCEL_IN_FLIGHT", bill.id, bill)


def _notice(kind: NoticeKind, bill: Bill) -> pb.Notice:
    totals = {"RECEIPT": bill.collected_cents, "REFUND": bill.refunded_cents}
    notice = pb.Notice(
        id=f"{related_id('ntc', bill.id)}_{bill.revision:04}",
        kind=kind,
        bill_id=bill.id,
        customer_id=bill.customer_id,
        amount_cents=totals.get(kind, bill.next_charge_cents),
        currency=bill.currency,
        reason="" if kind in totals else bill.reason,
    )
    if kind in ("UPCOMING", "CHANGED"):
        notice.collect_date, notice.method = str(bill.noticed_date), bill.noticed_method
    return notice
