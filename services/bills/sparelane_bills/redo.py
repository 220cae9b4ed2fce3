"""Brings a restored database forward. Every bill comes back under its own id and lease number."""

from typing import Final

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.calendar import SYDNEY
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, from_message, instant
from sparelane.rows import replace
from sparelane.runtime.catalogue import types_of
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import settings_of
from sparelane.runtime.service import Redo
from sparelane_bills import erasures
from sparelane_bills.bill import Bill, Change, Instalment
from sparelane_bills.changes import changing
from sparelane_bills.moves import next_round
from sparelane_bills.states import WAITING
from sparelane_bills.store import BILLS

# Events leave out a bill's customer reference and description. Submitting it again puts them back.
_CALLS: Final = (
    "CreateBill",
    "CancelBill",
    "HoldBill",
    "ReleaseBill",
    "RetryBill",
    "SetPlan",
    "PayBill",
    "RecordExternalPayment",
    "ReverseExternalPayment",
    "EraseCustomer",
)
# A bill's events give these as they stand.
_TOLD: Final = (
    "version",
    "amount_cents",
    "due_date",
    "mandate_id",
    "state",
    "reason",
    "collected_cents",
    "refunded_cents",
    "paid_elsewhere_cents",
    "collect_at",
    "updated_at",
    "held",
    "pay_now_failure",
    "plan",
)


async def _redo_bills(tx: Tx, events: list[Event]) -> None:
    locked = await BILLS.by_id(tx, (event.subject_id for event in events))
    settings = await settings_of(tx, (event.merchant_id for event in events))
    async with changing(tx, locked.values()) as changes:
        for event in events:
            known = changes.bills.get(event.subject_id)
            if not event.type.startswith("bill."):
                changes.bills[event.subject_id] = _follow(changes.bills[event.subject_id], event)
                continue
            told = data_of(event, pb.Bill)
            merchant = settings.get(told.merchant_id)
            bill = from_message(
                Bill,
                told,
                instalments=tuple(from_message(Instalment, each) for each in told.instalments),
                # Before its first check, a bill's mandate is the one that was asked for.
                wanted_mandate_id=told.mandate_id,
                time_zone=merchant.time_zone if merchant else SYDNEY.key,
                traceparent=event.traceparent,
            )
            changes.add([Change(_planned_afresh(_move(known, bill, event.type)), event.type)])


def _move(known: Bill | None, told: Bill, event: str) -> Bill:
    if known is None:
        return told
    bill = replace(known, revision=known.revision + 1, **{n: getattr(told, n) for n in _TOLD})
    match event:
        case "bill.cancel_requested":
            return replace(bill, cancelled_at_cents=bill.collected_cents)
        case "bill.retry_requested":
            return replace(next_round(bill), may_be_overdue=True)
        case "bill.plan_set":
            return replace(
                next_round(bill) if told.plan else bill,
                instalments=told.instalments,
                collected_before_plan_cents=bill.collected_cents,
                elsewhere_before_plan_cents=bill.paid_elsewhere_cents,
            )
        case "bill.failed":
            return replace(bill, stop=bill.stop or "give_up", stop_reason=bill.reason)
        case "bill.reopened":
            return replace(bill, stop="", stop_reason="")
        case _:
            return bill


def _planned_afresh(bill: Bill) -> Bill:
    """Events do not say what the payer was told, so a bill that waits gets a new notice."""
    waits = bill.state in WAITING
    return replace(
        bill,
        lease_at=None,
        check_at=bill.updated_at if waits else None,
        noticed_at=None if waits else bill.noticed_at,
    )


def _follow(bill: Bill, event: Event) -> Bill:
    if event.type == "lease.recalled":
        return replace(bill, lease_outdated=bool(bill.lease))
    lease = data_of(event, pb.Lease)
    expires_at = instant(lease.expires_at)
    return replace(
        bill,
        lease="payer" if lease.payer_present else "pay_now" if lease.pay_now else "schedule",
        lease_number=lease.number,
        lease_cents=lease.amount_cents,
        lease_expires_at=expires_at,
        window_ends_at=bill.window_ends_at if lease.pay_now else expires_at,
        round=lease.round,
        proposal_id=lease.proposal_id,
    )


REDO: Final = Redo(
    {
        (*types_of("bill"), "lease.issued", "lease.recalled"): _redo_bills,
        types_of("erasure"): erasures.redo,
    },
    calls=_CALLS,
)
