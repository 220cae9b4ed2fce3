"""What ends a proposal before its charge: time, a change to its bill, or no lease."""

from sparelane.bills.v1.bills_pb2 import Bill, LeaseRefusal
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of
from sparelane.runtime.database import Tx
from sparelane_attempts.agents.book import budgets_of
from sparelane_attempts.agents.proposal import Proposal
from sparelane_attempts.agents.store import PROPOSALS, WAITING_FOR_BILLS

# Those that can change a bill's version or what it owes.
BILL_CHANGES = (
    "bill.amended",
    "bill.cancel_requested",
    "bill.collected",
    "bill.collected_after_cancel",
    "bill.partially_collected",
    "bill.paid_elsewhere",
    "bill.external_payment_reversed",
    "bill.plan_set",
    "bill.recounted",
)


async def name_due(due: list[Proposal]) -> list[str]:
    """As a timer's `prepare`, it lets the rows go, so that their agents are locked first."""
    return [proposal.id for proposal in due]


async def expire(tx: Tx, proposal_ids: list[str]) -> None:
    async with budgets_of(tx, proposal_ids) as book:
        for proposal in list(book.proposals.values()):
            if proposal.expires_at and proposal.expires_at <= tx.now:
                book.move(proposal, "void", "PROPOSAL_EXPIRED")


async def note_bill_changes(tx: Tx, events: list[Event]) -> None:
    """Frees budget early. It is `bills` that keeps an outdated proposal from being charged."""
    latest = {event.subject_id: event for event in events}
    waiting = await PROPOSALS.fetch(tx, WAITING_FOR_BILLS, values=list(latest))
    async with budgets_of(tx, (proposal.id for proposal in waiting)) as book:
        for proposal in list(book.proposals.values()):
            bill = data_of(latest[proposal.bill_id], Bill)
            payable = (bill.outstanding_cents, bill.next_charge_cents)
            stands = bill.version == proposal.version and proposal.amount_cents in payable
            is_news = bill.revision > proposal.bill_revision
            if proposal.stage == "APPROVAL_REQUIRED" and is_news and not stands:
                book.move(proposal, "void", "BILL_CHANGED")


async def note_refusals(tx: Tx, events: list[Event]) -> None:
    refusals = [data_of(event, LeaseRefusal) for event in events]
    async with budgets_of(tx, (each.proposal_id for each in refusals)) as book:
        for refusal in refusals:
            proposal = book.proposals.get(refusal.proposal_id)
            if proposal and proposal.stage == "AUTHORIZED":
                book.move(proposal, "void", refusal.reason)
