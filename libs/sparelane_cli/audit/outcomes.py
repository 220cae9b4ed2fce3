"""Promise 3: what is ambiguous has a case, and no outcome is believed without evidence."""

from collections import Counter
from collections.abc import Iterator

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.money import dollars
from sparelane.payouts.v1.payouts_pb2 import Payout
from sparelane_cli.audit.facts import Facts, violation


def check_uncertain(facts: Facts) -> Iterator[Violation]:
    # At rest no call is in flight, so a payment that is SUBMITTED has had no answer.
    unanswered = (Attempt.UNKNOWN, Attempt.SUBMITTED)
    uncertain = [each.id for each in facts.attempts.values() if each.state in unanswered]
    uncertain += [each.id for each in facts.payouts.values() if each.state == Payout.SUBMITTED]
    has_case = {case.about_id for case in facts.open_cases}
    for payment_id in uncertain:
        if payment_id not in has_case:
            detail = "The payment's outcome is unknown, and no case is open."
            yield violation(3, "UNCERTAIN_WITHOUT_CASE", payment_id, detail)


def check_collected(facts: Facts) -> Iterator[Violation]:
    taken: Counter[str] = Counter()
    for attempt_id, charge in facts.charge_by_attempt.items():
        if attempt_id in facts.in_conflict or _rests_on_operator(facts, attempt_id):
            taken[charge.bill_id] += facts.attempts[attempt_id].amount_cents
        elif charge.status == "succeeded":
            taken[charge.bill_id] += charge.amount_cents
    for bill_id, bill in facts.bills.items():
        if bill.collected_cents > taken[bill_id] and bill_id not in facts.parked_bills:
            detail = (
                f"The bill counts {dollars(bill.collected_cents)} as collected, and the provider"
                f" shows {dollars(taken[bill_id])} as taken."
            )
            yield violation(3, "COLLECTED_NOT_TAKEN", bill_id, detail)


def check_refusals(facts: Facts) -> Iterator[Violation]:
    for attempt_id, charge in facts.charge_by_attempt.items():
        state = facts.attempts[attempt_id].state
        if (
            state in (Attempt.CREATED, Attempt.DECLINED, Attempt.FAILED)
            and not charge.is_refused
            and attempt_id not in facts.in_conflict
            and not _rests_on_operator(facts, attempt_id)
        ):
            detail = (
                f"The attempt is {Attempt.State.Name(state)}, the provider shows {charge.status},"
                " and no case is open."
            )
            yield violation(3, "TAKEN_NOT_BELIEVED", attempt_id, detail)


def _rests_on_operator(facts: Facts, attempt_id: str) -> bool:
    """An operator's recorded decision stands for as long as the provider gives no result."""
    return facts.charge_by_attempt[attempt_id].status == "pending" and any(
        each.source == "operator" for each in facts.evidence.get(attempt_id, ())
    )


def check_strays(facts: Facts) -> Iterator[Violation]:
    has_case = facts.references_under("UNMATCHED_EVENT", "UNMATCHED_MONEY")
    strays = [each for each in facts.books.charges if each.payment_id not in facts.attempts]
    strays += [each for each in facts.books.payouts if each.payment_id not in facts.payouts]
    for stray in strays:
        if stray.status == "succeeded" and stray.id not in has_case:
            detail = f"The provider moved {dollars(stray.amount_cents)} for no payment of ours."
            yield violation(3, "STRAY_WITHOUT_CASE", stray.id, detail)
