"""A bill's timeline, its state and the reason for that, in plain words."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Final, NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.money import dollars
from sparelane.notifier.v1.notifier_pb2 import NoticeRecord
from sparelane.reconciler.v1.reconciler_pb2 import Timeline
from sparelane_gateway.web.templating import masked, named, words

# By event: a sentence, and a tone. The steps between services are left out.
TOLD: Final[Mapping[str, tuple[str, str]]] = {
    "bill.received": ("The bill was received, for {amount}.", ""),
    "bill.drafted": ("The bill was received as a draft, for {amount}.", ""),
    "bill.amended": ("The bill was amended, and is for {amount}.", ""),
    "bill.uncovered": ("No mandate covers the bill. {why}", "warn"),
    "bill.overdue": ("The bill cannot be charged automatically. {why}", "warn"),
    "bill.scheduled": ("A mandate covers the bill, and its charge was planned.", ""),
    "bill.rescheduled": ("Another try was planned.", ""),
    "bill.plan_set": ("The plan of instalments was changed.", ""),
    "bill.hold_requested": ("The bill was put on hold.", ""),
    "bill.released": ("The bill was released.", ""),
    "bill.retry_requested": ("It was decided to collect the bill again.", ""),
    "bill.paid_elsewhere": ("A payment made another way was recorded.", ""),
    "bill.external_payment_reversed": ("A payment made another way was undone.", ""),
    "bill.partially_collected": ("A part of the bill is collected.", "good"),
    "bill.collected": ("The bill is paid in full.", "good"),
    "bill.failed": ("Collection has stopped. {why}", "bad"),
    "bill.reversed": ("The bill is owing again, and waits for your decision.", "bad"),
    "bill.cancel_in_flight": ("The cancellation waits for a charge that is under way.", "warn"),
    "bill.cancelled": ("The bill was cancelled. {why}", ""),
    "bill.collected_after_cancel": ("Money was taken all the same, and is held.", "warn"),
    "proposal.denied": ("An agent's proposal to pay was denied. {why}", ""),
    "proposal.waiting": ("An agent proposed to pay {amount}, if the payer approves.", "busy"),
    "proposal.authorized": ("An agent's proposal to pay {amount} was authorised.", ""),
    "proposal.voided": ("The agent's proposal lapsed. {why}", ""),
    "attempt.submitted": ("A charge of {amount} was sent to {method}.", ""),
    "attempt.pending": ("The provider accepted the charge. Its result is awaited.", "busy"),
    "attempt.unknown": ("The provider's answer was lost. Nothing more is tried meanwhile.", "warn"),
    "attempt.succeeded": ("{amount} was collected from {method}.", "good"),
    "attempt.declined": ("The charge to {method} was declined. {why}", "bad"),
    "attempt.failed": ("The charge to {method} took nothing. {why}", "bad"),
    "attempt.returned": ("The payer's bank took {amount} back. {why}", "bad"),
    "correction.applied": ("An operator decided what became of the payment.", ""),
    "collection.settled": ("The provider settled the money.", ""),
    "collection.settlement_overdue": ("The provider is late in settling the money.", "warn"),
    "collection.eligible": ("The money became available for payout.", ""),
    "collection.excess_kept": ("Money that the bill did not owe was kept as a credit.", ""),
    "collection.reserve_released": ("The part that was kept in reserve was released.", ""),
    "payout.reserved": ("It went into a payout of {amount}.", ""),
    "payout.needs_approval": ("The payout waits for a second person's approval.", "warn"),
    "payout.completed": ("The payout of {amount} arrived.", "good"),
    "payout.failed": ("The payout was not made, so its money is available again.", "bad"),
    "payout.returned": ("The bank sent the payout back, so its money is available again.", "bad"),
    "payout.reconciled": ("The payout was found in the provider's report.", ""),
    "refund.requested": ("A refund of {amount} was asked for.", ""),
    "refund.waiting": ("The refund is waiting. {why}", "warn"),
    "refund.unknown": ("The provider's answer about the refund was lost.", "warn"),
    "refund.succeeded": ("{amount} was refunded to the payer.", "good"),
    "refund.failed": ("The refund of {amount} was not made. {why}", "bad"),
    "refund.returned": ("The refund of {amount} came back.", "bad"),
    "dispute.opened": ("The payer disputed {amount}, which was taken back for now.", "bad"),
    "dispute.evidence_submitted": ("The dispute was contested.", ""),
    "dispute.accepted": ("The dispute was accepted.", ""),
    "dispute.won": ("The dispute was won.", "good"),
    "dispute.lost": ("The dispute was lost.", "bad"),
    "dispute.reinstated": ("The disputed money came back.", "good"),
    "case.opened": ("A case was opened: {kind}.", "warn"),
    "case.resolved": ("A case was closed: {kind}.", ""),
}
BILL_STATES: Final[Mapping[str, str]] = {
    "SCHEDULED": "Scheduled",
    "COLLECTING": "Collecting",
    "PARTIALLY_COLLECTED": "Part collected",
    "COLLECTED": "Collected",
    "RECEIVED": "Not covered",
    "VALIDATED": "Overdue",
    "FAILED": "Failed",
    "EXCEPTION": "Exception",
    "DRAFT": "Draft",
    "CANCELLED": "Cancelled",
}
DISPUTE_STATES: Final[Mapping[str, str]] = {
    "OPENED": "Needs an answer",
    "EVIDENCE_SUBMITTED": "Contested",
    "WON": "Won",
    "LOST": "Lost",
    "ACCEPTED": "Accepted",
}
# Any other reason is its own code, in words.
_REASONS: Final[Mapping[str, str]] = {
    "NO_MANDATE": "The customer has no mandate",
    "UNKNOWN_MANDATE": "The customer does not have the mandate that the bill names",
    "MANDATE_CHECK_PENDING": "The customer's mandates have yet to be checked",
    "MANDATE_PENDING": "The mandate has not begun",
    "MANDATE_SUSPENDED": "The mandate is suspended",
    "MANDATE_EXPIRED": "The mandate has expired",
    "MANDATE_REVOKED": "The mandate has been revoked",
    "ABOVE_MANDATE_LIMIT": "The amount is more than the mandate allows",
    "ABOVE_MONTHLY_LIMIT": "The amount is more than the mandate allows in a month",
    "OUTSIDE_MANDATE_WINDOW": "The mandate allows no charge so long after the due date",
    "NO_USABLE_METHOD": "None of the mandate's methods can be charged any more",
    "OVERDUE": "Its due date has passed",
    "WINDOW_CLOSED": "The last day for collecting it has passed",
    "HARD_DECLINE": "The payer's bank refused for good",
    "INSUFFICIENT_FUNDS": "The payer did not have enough funds",
    "AUTHENTICATION_REQUIRED": "The payer's bank wants the payer to confirm the payment",
    "PAID_ELSEWHERE": "It was paid another way",
    "CANCEL_IN_FLIGHT": "It was cancelled while a charge was under way",
    "DISPUTED": "The payer has disputed the payment",
    "RECALLED": "The bill was changed or cancelled",
    "NO_FUNDS": "The available balance does not cover it yet",
    "NEEDS_APPROVAL": "It needs a second person's approval",
}
_NOTICES: Final[Mapping[str, str]] = {
    "UPCOMING": "notice of the charge",
    "CHANGED": "notice of the changed charge",
    "NO_MANDATE": "request to pay",
    "ACTION_NEEDED": "request to confirm the payment",
    "COLLECTION_FAILED": "notice of the failure",
    "PAYMENT_REVERSED": "notice of the reversal",
    "RECEIPT": "receipt",
    "REFUND": "notice of the refund",
}
_DELIVERIES: Final[Mapping[str, str]] = {
    "SENT": "was emailed",
    "QUEUED": "is waiting to be emailed",
    "RETRYING": "could not be emailed yet",
    "FAILED": "could not be emailed",
    "NO_ADDRESS": "was not sent, as the customer has no email",
    "SUPERSEDED": "was out of date before it could be sent",
}
# Those whose objects have pages.
_LINKED: Final = ("payout", "refund", "dispute")


class Step(NamedTuple):
    at: Timestamp
    sentence: str
    tone: str = ""
    # Under the dashboard.
    path: str = ""


def why(reason: str) -> str:
    return reason and f"{_REASONS.get(reason) or words(reason)}."


def tell(
    timeline: Timeline, attempts: Iterable[Attempt], notices: Iterable[NoticeRecord]
) -> Iterator[Step]:
    methods = {each.id: _method(each) for each in attempts}
    deliveries = {each.id: _DELIVERIES.get(named(each, "delivery")) for each in notices}
    kinds = {each.id: named(each, "kind") for each in notices}
    for entry in timeline.data:
        if entry.type in TOLD:
            sentence, tone = TOLD[entry.type]
            filled = sentence.format(
                amount=dollars(entry.amount_cents),
                method=methods.get(entry.about_id, "the payer's method"),
                why=why(entry.reason),
                kind=words(entry.reason).lower(),
            )
            family = entry.type.partition(".")[0]
            path = f"/{family}s/{entry.about_id}" if family in _LINKED else ""
            yield Step(entry.occurred_at, filled.strip(), tone, path)
        elif entry.type == "notice.issued":
            what = _NOTICES.get(kinds.get(entry.about_id, ""), "notice")
            fate = deliveries.get(entry.about_id) or "was issued"
            yield Step(entry.occurred_at, f"The payer's {what} {fate}.")


def _method(attempt: Attempt) -> str:
    name = masked(attempt.method).replace("Card", "card")
    if attempt.reason == "BACKUP_METHOD":
        return f"the backup method ({name})"
    return f"the payer's {name}"
