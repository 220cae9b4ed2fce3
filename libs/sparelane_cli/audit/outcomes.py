"""Promise 3: what is ambiguous has a case, and no outcome is believed without evidence."""

from collections import Counter
from collections.abc import Iterator

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.money import dollars
from sparelane_cli.audit.facts import Facts, violation


def check_uncertain(facts: Facts) -> Iterator[Violation]:
    # At rest no call is in flight, so a payment that is SUBMITTED has had no answer.
    unanswered = (Attempt.UNKNOWN, Attempt.SUBMITTED)
    uncertain = [each.id for each in facts.attempts.values() if each.state in unanswered]
    uncertain += [e.id for e in facts.outgoing.values() if e.state in ("UNKNOWN", "SUBMITTED")]
    has_case = {case.about_id for case in facts.open_cases}
    for payment_id in uncertain:
        if payment_id not in has_case:
            detail = "The payment's outcome is unknown, and no case is open."
            yield violation(3, "UNCERTAIN_WITHOUT_CASE", payment_id, detail)


def check_collected(facts: Facts) -> Iterator[Violation]:
    taken: Counter[str] = Counter()
    for attempt_id, charge in facts.charge_by_attempt.items():
        if facts.is_excused(attempt_id, charge.status):
            taken[charge.bill_id] += facts.attempts[attempt_id].amount_cents
        else:
            taken[charge.bill_id] += max(facts.left_cents(charge), 0)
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
            and not facts.is_excused(attempt_id, charge.status)
        ):
            detail = (
                f"The attempt is {Attempt.State.Name(state)}, the provider shows {charge.status},"
                " and no case is open."
            )
            yield violation(3, "TAKEN_NOT_BELIEVED", attempt_id, detail)


def check_strays(facts: Facts) -> Iterator[Violation]:
    # A stray webhook's id is its profile, reference and event, with slashes between.
    heard = {each.partition("/")[2].rpartition("/")[0] for each in facts.under("UNMATCHED_EVENT")}
    has_case = heard | facts.references_in_suspense
    strays = [each for each in facts.books.charges if each.payment_id not in facts.attempts]
    strays += [e for key, sent in facts.sent.items() if key not in facts.outgoing for e in sent]
    for stray in strays:
        if stray.status == "succeeded" and stray.id not in has_case:
            detail = f"The provider moved {dollars(stray.amount_cents)} for no payment of ours."
            yield violation(3, "STRAY_WITHOUT_CASE", stray.id, detail)
