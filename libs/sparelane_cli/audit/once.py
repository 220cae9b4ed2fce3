"""Promise 2: the same money is charged once, and any excess is held for the payer."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.ledger.v1.ledger_pb2 import Collection
from sparelane.messages import instant, optional_instant
from sparelane.money import dollars
from sparelane_cli.audit.authority import IN_TRANSIT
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
            standing = sum(_standing_cents(facts, each, when=charge) for each in live)
            if standing and standing + _asked_cents(facts, charge) > owed:
                detail = f"{charge.id} was sent when {live[-1].id} had succeeded or still might."
                yield violation(2, "CHARGED_TWICE", bill_id, detail)


def _was_live(facts: Facts, earlier: Entry, *, when: Entry) -> bool:
    # The ids rise with each attempt. A request that lingered may arrive after the next one.
    first, second = sorted((earlier, when), key=attrgetter("payment_id"))
    if facts.was_written_off(first.payment_id, by=second.created_at):
        return False
    if earlier.payment_id in facts.their_disputes:
        return True
    return earlier.status in ("pending", "succeeded") or earlier.updated_at > when.created_at


def _standing_cents(facts: Facts, charge: Entry, *, when: Entry) -> int:
    """What was asked, less what had since gone back to the payer or been set aside."""
    at, cents = when.created_at, _asked_cents(facts, charge)
    for dispute in facts.disputes.get(charge.payment_id, ()):
        back_at = optional_instant(dispute, "reinstated_at")
        if instant(dispute.opened_at) <= at and not (back_at and back_at < at - IN_TRANSIT):
            cents -= dispute.amount_cents
    collection = facts.collections.get(charge.payment_id)
    # A late success's excess is the result of the next charge, and cannot have made room for it.
    if collection and charge.payment_id not in facts.ever_late:
        # A refund that has come back since had made room all the same.
        returned = facts.returned_refunds.get(charge.payment_id, ())
        undone = sum(cents for asked_at, cents in returned if asked_at <= at)
        # What came back is then the excess of the bill's latest charges first.
        others = (
            each.payment_id for each in facts.charges_by_bill[charge.bill_id] if each != charge
        )
        moved = sum(facts.collections.get(each, Collection()).excess_cents for each in others)
        excess = collection.excess_cents + min(moved, undone)
        cents -= min(collection.set_aside_cents + undone, excess)
    return max(cents, 0)


def _asked_cents(facts: Facts, charge: Entry) -> int:
    """Where the provider took another amount, promise 1 asks for a case."""
    return (facts.attempt_of(charge) or charge).amount_cents


def check_excess(facts: Facts) -> Iterator[Violation]:
    """Promise 5 checks that no payout carries what is held."""
    has_case = facts.under("EXCESS_HELD")
    answered: Counter[str] = Counter()
    for attempt_id, each in facts.collections.items():
        held = each.held_cents if attempt_id in has_case else 0
        refunds = each.refunding_cents + each.refunded_cents
        answered[each.bill_id] += held + min(refunds + each.kept_cents, each.excess_cents)
        twice = facts.attempts.get(attempt_id, Attempt()).duplicate_cents
        if twice > held + refunds and each.bill_id not in facts.parked_bills:
            detail = f"{dollars(twice)} was taken twice, and has no refund and no open case."
            yield violation(2, "DUPLICATE_NOT_REFUNDED", attempt_id, detail)

    for bill_id, charges in facts.charges_by_bill.items():
        if (bill := facts.bills.get(bill_id)) is None or bill_id in facts.parked_bills:
            continue
        taken = sum(_believed_cents(facts, each) for each in charges)
        if (excess := taken - bill.owed_cents) > answered[bill_id]:
            detail = (
                f"{dollars(excess)} more was taken than the bill owes, and"
                f" {dollars(answered[bill_id])} is refunded, kept, or held under an open case."
            )
            yield violation(2, "EXCESS_NOT_HELD", bill_id, detail)


def check_held(facts: Facts) -> Iterator[Violation]:
    held = {key: each.held_cents for key, each in facts.collections.items() if each.held_cents}
    if (booked := -facts.account_cents.get("owed_to_payer", 0)) != sum(held.values()):
        detail = f"It has {dollars(booked)}, and collections hold {dollars(sum(held.values()))}."
        yield violation(2, "EXCESS_NOT_BOOKED", "owed_to_payer", detail)
    for case in facts.open_cases:
        if case.kind == "EXCESS_HELD" and case.amount_cents != (
            cents := held.get(case.about_id, 0)
        ):
            detail = f"The case is about {dollars(case.amount_cents)}; {dollars(cents)} is held."
            yield violation(2, "EXCESS_CASE_DIFFERS", case.about_id, detail)


def _believed_cents(facts: Facts, charge: Entry) -> int:
    """A success that we have yet to hear of or believe is promise 3's concern."""
    if charge.status != "succeeded":
        return 0
    if (attempt := facts.attempt_of(charge)) is None:
        return charge.amount_cents
    believed = attempt.state == Attempt.SUCCEEDED
    return max(attempt.amount_cents - attempt.disputed_cents, 0) if believed else 0
