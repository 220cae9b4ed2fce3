"""Promise 2: the same money is charged once, and any excess is held for the payer."""

from collections import Counter
from collections.abc import Iterator

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.money import dollars
from sparelane_cli.audit.books import Entry
from sparelane_cli.audit.facts import Facts, violation


def check_overlaps(facts: Facts) -> Iterator[Violation]:
    for bill_id, charges in facts.charges_by_bill.items():
        if len(charges) == 1 or (bill := facts.bills.get(bill_id)) is None:
            continue
        for place, charge in enumerate(charges):
            live = [each for each in charges[:place] if _was_live(facts, each, when=charge)]
            attempt = facts.attempt_of(charge)
            owed = facts.leased_cents(attempt) if attempt else bill.amount_cents
            if live and sum(_asked_cents(facts, each) for each in (*live, charge)) > owed:
                detail = f"{charge.id} was sent when {live[-1].id} had succeeded or still might."
                yield violation(2, "CHARGED_TWICE", bill_id, detail)


def _was_live(facts: Facts, earlier: Entry, *, when: Entry) -> bool:
    if facts.was_written_off(earlier.payment_id):
        return False
    return earlier.status in ("pending", "succeeded") or earlier.updated_at > when.created_at


def _asked_cents(facts: Facts, charge: Entry) -> int:
    """Where the provider took another amount, promise 1 asks for a case."""
    return (facts.attempt_of(charge) or charge).amount_cents


def check_excess(facts: Facts) -> Iterator[Violation]:
    """Promise 5 checks that no payout carries what is held."""
    has_case = facts.under("EXCESS_HELD")
    held: Counter[str] = Counter()
    for attempt_id, collection in facts.collections.items():
        if attempt_id in has_case:
            held[collection.bill_id] += collection.excess_cents

    for bill_id, charges in facts.charges_by_bill.items():
        if (bill := facts.bills.get(bill_id)) is None or bill_id in facts.parked_bills:
            continue
        taken = sum(_asked_cents(facts, each) for each in charges if _should_be_booked(facts, each))
        if (excess := taken - bill.owed_cents) > held[bill_id]:
            detail = (
                f"{dollars(excess)} more was taken than the bill owes, and"
                f" {dollars(held[bill_id])} is held for the payer under an open case."
            )
            yield violation(2, "EXCESS_NOT_HELD", bill_id, detail)

    excess = sum(collection.excess_cents for collection in facts.collections.values())
    if (booked := -facts.account_cents.get("owed_to_payer", 0)) != excess:
        detail = f"The account holds {dollars(booked)}, and the excess is {dollars(excess)}."
        yield violation(2, "EXCESS_NOT_BOOKED", "owed_to_payer", detail)


def _should_be_booked(facts: Facts, charge: Entry) -> bool:
    """A success that we have yet to hear of or believe is promise 3's concern."""
    attempt = facts.attempt_of(charge)
    return charge.status == "succeeded" and (not attempt or attempt.state == Attempt.SUCCEEDED)
