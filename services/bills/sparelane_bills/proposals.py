"""Agents' proposals, which take the same lease as any payment that is asked for now."""

from typing import Final

from sparelane.attempts.v1.agents_pb2 import Proposal
from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, instant, to_message
from sparelane.refusal import Refusal
from sparelane.runtime.database import Tx
from sparelane_bills import requests
from sparelane_bills.bill import Bill
from sparelane_bills.changes import changing
from sparelane_bills.store import BILLS

_AUTHENTICATE: Final = "AUTHENTICATION_REQUIRED"


def _objection(bill: Bill, *, version: int, cents: int, outstanding_cents: int) -> str:
    if refusal := requests.cannot_pay(bill, version=version, cents=cents):
        return refusal.code
    if outstanding_cents != bill.outstanding_cents:
        # The instalment that was proposed has been paid, and the next is for the same amount.
        return "BILL_CHANGED"
    # Only the payer can give it, and a charge by another method would go around it.
    return _AUTHENTICATE if _AUTHENTICATE in (bill.stop_reason, bill.pay_now_failure) else ""


async def check_payments(tx: Tx, request: pb.CheckPaymentsRequest) -> pb.CheckPaymentsResponse:
    bills = await BILLS.by_id(tx, (payment.bill_id for payment in request.payments))

    def check(payment: pb.CheckPaymentsRequest.Payment) -> pb.PaymentCheck:
        bill = bills.get(payment.bill_id)
        if bill is None or bill.customer_id != payment.customer_id:
            return pb.PaymentCheck()
        cents = payment.amount_cents or bill.next_charge_cents
        version, owed = payment.version or bill.version, bill.outstanding_cents
        return to_message(
            pb.PaymentCheck,
            bill,
            amount_cents=cents,
            objection=_objection(bill, version=version, cents=cents, outstanding_cents=owed),
            cover_cents=bill.cover_cents(cents),
            mandate_id=bill.wanted_mandate_id,
        )

    return pb.CheckPaymentsResponse(checks=map(check, request.payments))


async def lease_proposals(tx: Tx, events: list[Event]) -> None:
    """`attempts` has chosen the mandate, and checks it again when the lease arrives."""
    locked = await BILLS.by_id(tx, (event.subject_id for event in events), lock=True)
    async with changing(tx, locked.values()) as changes:
        for event in events:
            proposal = data_of(event, Proposal)
            if tx.now >= instant(proposal.expires_at):
                continue  # `attempts` ends it by itself.
            bill = changes.bills[proposal.bill_id]
            made = _objection(
                bill,
                version=proposal.version,
                cents=proposal.amount_cents,
                outstanding_cents=proposal.outstanding_cents,
            ) or requests.pay_now(
                bill,
                Cover(mandate_id=proposal.mandate_id),
                version=proposal.version,
                cents=proposal.amount_cents,
                payer_present=False,
                proposal_id=proposal.id,
                now=tx.now,
            )
            if isinstance(made, list):
                changes.add(made)
            else:
                reason = made.code if isinstance(made, Refusal) else made
                refusal = pb.LeaseRefusal(proposal_id=proposal.id, reason=reason)
                tx.emit("lease.refused", refusal, event)
