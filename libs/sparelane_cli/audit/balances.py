"""Promise 5, in total: the ledger agrees with the provider, and what is amiss has a case."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.ledger.v1.ledger_pb2 import Collection
from sparelane.money import dollars
from sparelane.payouts.v1.payouts_pb2 import Payout
from sparelane_cli.audit.facts import Facts, violation


class _Line(NamedTuple):
    """A change to the balance at the provider."""

    reference: str
    at: datetime
    cents: int
    # The ledger has it against one of our payments.
    booked: bool
    # We know of it from the report, and not from a webhook or a look-up.
    reported: bool = False


def _lines(facts: Facts) -> Iterator[_Line]:
    for each in facts.books.charges:
        ours = facts.collections.get(each.payment_id) if facts.attempt_of(each) else None
        if each.settled_at:
            read = ours is not None and ours.HasField("eligible_at")
            yield _Line(each.id, each.settled_at, each.amount_cents - each.fee_cents, read, read)
        if each.status == "reversed":
            booked = ours is not None and ours.state in (Collection.REVERSED, Collection.DISPUTED)
            yield _Line(each.id, each.updated_at, -each.amount_cents, booked)
    for each in facts.books.payouts:
        payout = facts.payouts.get(each.payment_id, Payout())
        returned = payout.state == Payout.RETURNED
        if each.settled_at:
            booked = returned or payout.state == Payout.COMPLETED
            read = payout.HasField("reconciled_at")
            yield _Line(each.id, each.settled_at, -each.amount_cents, booked, read)
        if each.status == "reversed":
            yield _Line(each.id, each.updated_at, each.amount_cents, returned)


def check_provider_balance(facts: Facts) -> Iterator[Violation]:
    if facts.under("PARKED_EVENT"):
        return  # The ledger may be behind by whatever that event holds.
    lines = list(_lines(facts))
    # The report is read in order, and late after an outage. So the clock cannot say what has been
    # read, but the newest line that we know from it can.
    read_until = max((line.at for line in lines if line.reported), default=None)
    in_suspense = facts.references_under("UNMATCHED_MONEY")
    theirs = facts.books.balance_cents - sum(
        line.cents
        for line in lines
        if not line.booked
        and (read_until is None or line.at > read_until or line.reference in in_suspense)
    )
    ours = sum(facts.account_cents.get(name, 0) for name in ("provider_balance", "suspense"))
    if ours != theirs:
        detail = (
            f"The ledger has {dollars(ours)} at the provider, and the provider has"
            f" {dollars(theirs)}, apart from suspense and what is not yet in a report."
        )
        yield violation(5, "PROVIDER_BALANCE_DIFFERS", "provider_balance", detail)


def check_suspense(facts: Facts) -> Iterator[Violation]:
    owned = sum(case.amount_cents for case in facts.open_cases if case.kind == "UNMATCHED_MONEY")
    if (cents := -facts.account_cents.get("suspense", 0)) != owned:
        detail = f"{dollars(cents)} is in suspense, and open cases are about {dollars(owned)}."
        yield violation(5, "SUSPENSE_WITHOUT_CASE", "suspense", detail)


def check_debts(facts: Facts) -> Iterator[Violation]:
    """The ledger checks that a merchant's unpaid allocations are its available balance."""
    available: Counter[str] = Counter()
    for each in facts.allocations:
        if not each.payout_id:
            available[each.merchant_id] += each.net_cents
    has_case = facts.under("MERCHANT_DEBT")
    for merchant_id, cents in available.items():
        if cents < 0 and merchant_id not in has_case:
            detail = f"The merchant owes {dollars(-cents)}, and no case is open."
            yield violation(5, "DEBT_WITHOUT_CASE", merchant_id, detail)
