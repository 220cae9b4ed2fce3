"""Promise 5, cent by cent: all that a payout carries traces to its source."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Final

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.money import dollars
from sparelane_cli.audit.books import Entry
from sparelane_cli.audit.facts import MANUAL, Facts, violation
from sparelane_cli.audit.kept import Allocation, Collection

# The kinds that draw on a collection, each with the figure that it is part of.
_FIGURES: Final = {
    "collection": "own",
    "excess": "own",
    "fee": "own",
    "refund": "refunds",
    "refund_release": "refunds",
    "reversal": "reversals",
    "reinstatement": "reversals",
    "reserve": "reserve",
    "reserve_release": "reserve",
}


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
    by_collection = defaultdict(list)
    for each in _carried(facts):
        if each.collection_id:
            by_collection[each.collection_id, each.merchant_id].append(each)
    for (collection_id, merchant_id), carried in by_collection.items():
        collection = collections.get(collection_id)
        charge = collection and facts.charge_by_attempt.get(collection.attempt_id)
        if not (collection and charge and charge.settled_at and charge.merchant_id == merchant_id):
            cents = sum(each.net_cents for each in carried)
            detail = f"{dollars(cents)} goes to {merchant_id}, for whom it has not been settled."
            yield violation(5, "PAID_UNSETTLED", collection_id, detail)
        elif not (charge.payment_id in facts.in_conflict or charge.bill_id in facts.parked_bills):
            for code, detail in _faults(facts, collection, charge, carried):
                yield violation(5, code, collection_id, detail)


def _faults(
    facts: Facts, c: Collection, charge: Entry, carried: Sequence[Allocation]
) -> Iterator[tuple[str, str]]:
    refunds, is_direct = c.refunding_cents + c.refunded_cents, c.settles_to == "merchant"
    due = 0 if is_direct else facts.left_cents(charge) - refunds - c.held_cents - c.reserve_cents
    if (gross := sum(each.gross_cents for each in carried)) > due:
        yield "PAID_TOO_MUCH", f"{dollars(gross)} goes to the merchant, who is due {dollars(due)}."

    found: Counter[str] = Counter()
    for each in carried:
        found[_FIGURES.get(each.kind, each.kind)] += each.gross_cents
    # Refunds draw first on the excess, which was never the merchant's.
    own_refunds = max(refunds - max(c.excess_cents - c.kept_cents, 0), 0)
    sources = {
        "own": c.amount_cents - c.held_cents - refunds + own_refunds,
        "refunds": -own_refunds,
        "reversals": -c.taken_back_cents,
        "reserve": -c.reserve_cents,
    }
    for figure in {**sources, **found}:
        if found[figure] != (cents := 0 if is_direct else sources.get(figure, 0)):
            amounts = f"{dollars(found[figure])}, and the collection shows {dollars(cents)}"
            yield "ALLOCATION_UNTRACED", f"Allocations for {figure} come to {amounts}."
    # The platform may bear the provider's fee.
    fees = sum(each.fee_cents for each in carried)
    if fees - c.platform_fee_cents - c.gst_cents not in (0, charge.fee_cents):
        yield "ALLOCATION_UNTRACED", f"No price and no provider's fee explains {dollars(fees)}."


def check_other_sources(facts: Facts) -> Iterator[Violation]:
    """Those with no collection: late fees, recoveries of late payouts, and manual postings."""
    untraced: Counter[tuple[str, str]] = Counter()
    fees: Counter[str] = Counter()
    for each in _carried(facts):
        if not each.collection_id:
            untraced[each.merchant_id, each.kind] += each.gross_cents
            fees[each.merchant_id] += each.fee_cents
    for leg in facts.legs:
        if leg.account == "merchant_available" and leg.kind in MANUAL:
            untraced[leg.merchant_id, leg.kind] += leg.amount_cents
    for each_id in facts.ever_late:
        payout = facts.outgoing.get(each_id)
        if payout and (payout.kind, payout.state) == ("payout", "SUCCEEDED"):
            untraced[payout.merchant_id, "payout_recovery"] += payout.amount_cents
    for (merchant_id, kind), cents in untraced.items():
        if cents:
            detail = f"Its allocations of kind {kind} are {dollars(cents)} off their source."
            yield violation(5, "ALLOCATION_UNTRACED", merchant_id, detail)

    charged, credited = Counter[str](), Counter[str]()
    for line in facts.books.report:
        if (line.kind, line.status) != ("charge", "succeeded"):
            (charged if line.fee_cents > 0 else credited)[line.merchant_id] += line.fee_cents
    elsewhere = {
        e.merchant_id for e in facts.attempts.values() if not facts.is_in_books(e.provider)
    }
    for merchant_id, cents in fees.items():
        if (
            merchant_id not in elsewhere
            and not credited[merchant_id] <= cents <= charged[merchant_id]
        ):
            amounts = f"{dollars(cents)}, and the provider charged {dollars(charged[merchant_id])}"
            detail = f"The late fees that were passed on come to {amounts}."
            yield violation(5, "ALLOCATION_UNTRACED", merchant_id, detail)


def _carried(facts: Facts) -> list[Allocation]:
    """What payouts have carried, or the next one will. Those of a released payout were copied."""
    ended = {e.id for e in facts.outgoing.values() if e.state in ("FAILED", "RETURNED")}
    # An observed payout's allocations only repeat the provider's report.
    apart = ended | facts.ever_late | {p.id for p in facts.payouts.values() if p.observed}
    return [each for each in facts.allocations if each.payout_id not in apart]
