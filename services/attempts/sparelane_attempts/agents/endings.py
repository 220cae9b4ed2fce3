"""What ends a proposal before its charge: time, a change to its bill, or no lease."""

from collections import defaultdict
from itertools import chain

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
    bill_ids = {event.subject_id for event in events}
    waiting: defaultdict[str, list[str]] = defaultdict(list)
    for proposal in await PROPOSALS.fetch(tx, WAITING_FOR_BILLS, values=bill_ids):
        waiting[proposal.bill_id].append(proposal.id)
    async with budgets_of(tx, chain(*waiting.values())) as book:
        for event in events:
            for proposal_id in waiting[event.subject_id]:
                if _outdates(data_of(event, Bill), proposal := book.proposals[proposal_id]):
                    book.move(proposal, "void", "BILL_CHANGED")


def _outdates(bill: Bill, proposal: Proposal) -> bool:
    is_news = proposal.stage == "APPROVAL_REQUIRED" and bill.revision > proposal.bill_revision
    payable = proposal.amount_cents in (bill.outstanding_cents, bill.next_charge_cents)
    return is_news and not (payable and proposal.debt == (bill.version, bill.outstanding_cents))


async def note_refusals(tx: Tx, events: list[Event]) -> None:
    refusals = [data_of(event, LeaseRefusal) for event in events]
    async with budgets_of(tx, (each.proposal_id for each in refusals)) as book:
        for refusal in refusals:
            proposal = book.proposals.get(refusal.proposal_id)
            if proposal and proposal.stage == "AUTHORIZED":
                book.move(proposal, "void", refusal.reason)
