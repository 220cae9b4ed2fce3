"""Promise 5, payment by payment: every cent paid out traces to money that the provider settled."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Final

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.money import dollars
from sparelane.payouts.v1.payouts_pb2 import Payout
from sparelane_cli.audit.facts import Facts, grouped, violation

# What the provider may show for a payout in each state. "" is no record at all. It may be ahead
# of a payout that is under way.
_AT_PROVIDER: Final[Mapping[int, tuple[str, ...]]] = {
    Payout.DRAFT: ("",),
    Payout.RESERVED: ("",),
    Payout.SUBMITTED: ("", "pending", "succeeded", "declined", "cancelled", "reversed"),
    Payout.PROCESSING: ("pending", "succeeded", "declined", "cancelled", "reversed"),
    Payout.COMPLETED: ("succeeded",),
    Payout.FAILED: ("", "declined", "cancelled"),
    Payout.RETURNED: ("reversed",),
}


def check_collections(facts: Facts) -> Iterator[Violation]:
    for attempt_id, attempt in facts.attempts.items():
        if attempt.state == Attempt.SUCCEEDED and attempt.bill_id not in facts.parked_bills:
            booked = facts.collections.get(attempt_id)
            if booked is None or booked.amount_cents != attempt.amount_cents:
                detail = f"The ledger has no collection of {dollars(attempt.amount_cents)} for it."
                yield violation(5, "COLLECTION_NOT_BOOKED", attempt_id, detail)


def check_sums(facts: Facts) -> Iterator[Violation]:
    """Keyed by merchant too, so that no payout carries another merchant's money."""
    allocated: Counter[tuple[str, str]] = Counter()
    for each in facts.allocations:
        if each.payout_id:
            allocated[each.payout_id, each.merchant_id] += each.net_cents
    paid = Counter({(p.id, p.merchant_id): p.amount_cents for p in facts.payouts.values()})
    for key in {**paid, **allocated}:
        if allocated[key] != paid[key]:
            detail = f"It pays {key[1]} {dollars(paid[key])} out of {dollars(allocated[key])}."
            yield violation(5, "ALLOCATIONS_DO_NOT_SUM", key[0], detail)


def check_sources(facts: Facts) -> Iterator[Violation]:
    collections = {each.id: each for each in facts.collections.values()}
    for (collection_id, merchant_id), cents in _carried_cents(facts).items():
        if cents <= 0:
            continue
        collection = collections.get(collection_id)
        charge = collection and facts.charge_by_attempt.get(collection.attempt_id)
        if not (collection and charge and charge.settled_at and charge.merchant_id == merchant_id):
            detail = f"{dollars(cents)} goes to {merchant_id}, for whom it has not been settled."
            yield violation(5, "PAID_UNSETTLED", collection_id or merchant_id, detail)
        elif (
            charge.payment_id not in facts.in_conflict and charge.bill_id not in facts.parked_bills
        ):
            kept = charge.amount_cents if charge.status == "succeeded" else 0
            if cents > (payable := kept - collection.excess_cents - charge.fee_cents):
                detail = f"{dollars(cents)} goes to the merchant, who is due {dollars(payable)}."
                yield violation(5, "PAID_TOO_MUCH", collection_id, detail)


def _carried_cents(facts: Facts) -> Counter[tuple[str, str]]:
    """By collection and merchant: what payouts have carried, or the next one will."""
    carried: Counter[tuple[str, str]] = Counter()
    # The allocations of these payouts were copied for a later one.
    released = set()
    for payout in facts.payouts.values():
        if payout.state in (Payout.FAILED, Payout.RETURNED):
            released.add(payout.id)
        elif payout.id in facts.ever_late:
            released.add(payout.id)
            # It arrived after all, so an allocation with no collection must recover it.
            carried["", payout.merchant_id] += payout.amount_cents
    for each in facts.allocations:
        if each.payout_id not in released:
            carried[each.collection_id, each.merchant_id] += each.net_cents
    return carried


def check_provider_payouts(facts: Facts) -> Iterator[Violation]:
    by_payout = grouped(facts.books.payouts, lambda entry: entry.payment_id)
    for payout in facts.payouts.values():
        entries = by_payout.get(payout.id, [])
        status = entries[0].status if entries else ""
        agrees = status in _AT_PROVIDER[payout.state] and all(
            (each.merchant_id, each.amount_cents) == (payout.merchant_id, payout.amount_cents)
            for each in entries
        )
        if len(entries) > 1:
            detail = f"The provider has been told to pay it {len(entries)} times."
            yield violation(5, "PAYOUT_SENT_TWICE", payout.id, detail)
        elif not agrees and payout.id not in facts.in_conflict:
            ours = f"{Payout.State.Name(payout.state)}, {dollars(payout.amount_cents)}"
            theirs = [f"{e.status}, {dollars(e.amount_cents)} to {e.merchant_id}" for e in entries]
            detail = f"It is {ours}. The provider shows {''.join(theirs) or 'nothing'}."
            yield violation(5, "PAYOUT_DIFFERS", payout.id, detail)
