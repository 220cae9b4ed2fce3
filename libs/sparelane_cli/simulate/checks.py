"""What the simulator can check and the audit cannot, as it knows what was asked, and when."""

from collections import Counter
from collections.abc import Iterator
from typing import Final

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.bills.v1.bills_pb2 import Bill, CancelBillRequest, CreateBillRequest
from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.ledger.v1.ledger_pb2 import KeepExcessRequest
from sparelane.money import dollars
from sparelane.payouts.v1.payouts_pb2 import CreateRefundRequest
from sparelane_cli.audit.books import Books
from sparelane_cli.audit.facts import Facts, violation
from sparelane_cli.simulate.deeds import REFUND_NOTE
from sparelane_cli.simulate.people import People

_LIVE: Final = ("pending", "succeeded")


def check_books(books: Books, people: People) -> Iterator[Violation]:
    """Holds at every instant, and takes the word of no service."""
    standing: Counter[str] = Counter()
    unpaid: Counter[str] = Counter()
    disputed = {each.payment_id: each.amount_cents for each in books.disputes}
    for charge in books.charges:
        # Those were certified to have taken nothing. The audit sees that they are refunded.
        is_late = str(charge.token).startswith("late_success")
        if charge.status in _LIVE and not (is_late or people.written_off[charge.payment_id]):
            standing[charge.bill_id] += charge.amount_cents - disputed.get(charge.payment_id, 0)
        unpaid[charge.merchant_id] += charge.amount_cents if charge.settled_at else 0
    for refund in books.refunds:
        standing[refund.bill_id] -= refund.amount_cents
    for payout in books.payouts:
        unpaid[payout.merchant_id] -= payout.amount_cents if payout.status in _LIVE else 0
    for kept in people.answers[KeepExcessRequest]:
        standing[kept.bill_id] -= kept.amount_cents

    for bill_id, bill in {each.id: each for each in people.answers[CreateBillRequest]}.items():
        if (cents := standing[bill_id]) > (most := people.billed_cents[bill.external_id]):
            detail = f"The provider is taking {dollars(cents)} for a bill of {dollars(most)}."
            yield violation(2, "TAKEN_TWICE", bill_id, detail)
    for merchant_id, cents in unpaid.items():
        if cents < 0:
            detail = f"The provider is paying out {dollars(-cents)} more than has ever settled."
            yield violation(5, "PAID_BEYOND_SETTLED", merchant_id, detail)


def check_acknowledged(facts: Facts, people: People) -> Iterator[Violation]:
    """Every request has had its answer, so exactly what was acknowledged must have been done."""
    for told in people.answers[CreateBillRequest]:
        if facts.bills.get(told.id, Bill()).version < told.version:
            yield violation(6, "BILL_LOST", told.id, f"Version {told.version} was acknowledged.")
    # What was collected before the first cancellation counts again if a payment elsewhere bounces.
    for told in {each.id: each for each in reversed(people.answers[CancelBillRequest])}.values():
        cents = facts.bills.get(told.id, Bill()).owed_cents
        if cents > max(told.owed_cents, told.collected_cents):
            yield violation(6, "CANCELLATION_LOST", told.id, f"It owes {dollars(cents)} again.")
    acknowledged = {each.id for each in people.answers[CreateRefundRequest]}
    made = {each.id for each in facts.refunds if each.note == REFUND_NOTE}
    for refund_id in sorted(acknowledged - made):
        yield violation(6, "REFUND_LOST", refund_id, "It was acknowledged.")
    for refund_id in sorted(made - acknowledged):
        yield violation(6, "REQUEST_DONE_TWICE", refund_id, "No answer told of this refund.")


def check_rest(facts: Facts) -> Iterator[Violation]:
    """Once faults have stopped, every payment comes to rest or is in a case."""
    has_case = {case.about_id for case in facts.open_cases}
    bills_with_case = {case.bill_id for case in facts.open_cases}

    def restless(about_id: str, state: str) -> Violation:
        return violation(3, "NEVER_AT_REST", about_id, f"It is still {state}, and has no case.")

    for key, attempt in facts.attempts.items():
        charge = facts.charge_by_attempt.get(key)
        if key in has_case or (charge and charge.id in facts.references_in_suspense):
            continue
        if attempt.state not in (Attempt.SUCCEEDED, Attempt.DECLINED, Attempt.FAILED):
            yield restless(key, Attempt.State.Name(attempt.state))
        elif charge and charge.status == "succeeded" and not attempt.eligible_at:
            yield restless(key, "unsettled")
    waiting = {part.id for r in facts.refunds if r.id in has_case for part in r.parts}
    for key, each in facts.outgoing.items():
        if each.state not in ("SUCCEEDED", "FAILED", "RETURNED") and key not in has_case | waiting:
            yield restless(key, each.state)
    for key, bill in facts.bills.items():
        if bill.state == Bill.COLLECTING and key not in bills_with_case:
            yield restless(key, "COLLECTING")
