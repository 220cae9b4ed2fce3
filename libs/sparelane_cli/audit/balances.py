"""Promise 5, in total: the ledger agrees with the provider, and what is amiss has a case."""

from collections import Counter
from collections.abc import Iterator

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.ledger.v1.ledger_pb2 import Collection
from sparelane.money import dollars
from sparelane_cli.audit.books import Line
from sparelane_cli.audit.facts import Facts, violation


def check_provider_balance(facts: Facts) -> Iterator[Violation]:
    settles_to = {each.provider: each.settles_to for each in facts.attempts.values()}
    apart = {name for name, place in settles_to.items() if place != "provider_balance"}
    if not facts.books.providers or not all(map(facts.is_in_books, settles_to.keys() - apart)):
        return  # Part of it is at a provider whose books cannot be read.
    if facts.under("PARKED_EVENT"):
        return  # The ledger may be behind by whatever that event holds.

    # A report is read in order, and late after an outage, so only a count says how far.
    unmet = Counter(line.id.partition("/")[0] for line in facts.read_lines)
    theirs = _presumed_cents(facts)
    for line in (each for each in facts.books.report if each.provider not in apart):
        unmet[line.provider] -= 1
        if is_read := unmet[line.provider] >= 0:
            theirs += line.net_cents
        if (not is_read or line.id in facts.references_in_suspense) and _is_foreknown(facts, line):
            theirs += line.net_cents + line.fee_cents
    for case in facts.open_cases:
        provider = case.about_id.partition("/")[0]
        if case.kind == "UNMATCHED_MONEY" and (
            provider in apart or not facts.is_in_books(provider)
        ):
            theirs += case.amount_cents
    if (ours := facts.account_cents.get("provider_balance", 0)) != theirs:
        detail = (
            f"The ledger has {dollars(ours)} at the provider, and the provider has"
            f" {dollars(theirs)}, apart from what we have yet to be told."
        )
        yield violation(5, "PROVIDER_BALANCE_DIFFERS", "provider_balance", detail)


def _is_foreknown(facts: Facts, line: Line) -> bool:
    """Whether a webhook or a look-up has booked the line's amount. Fees come only by the report."""
    if line.kind == "charge":
        if line.status == "returned":
            return facts.collections.get(line.payment_id, Collection()).state == Collection.REVERSED
        return line.dispute_state == "opened" and line.payment_id in facts.disputes
    states = ("SUCCEEDED", "RETURNED") if line.status == "succeeded" else ("RETURNED",)
    return line.payment_id in facts.outgoing and facts.outgoing[line.payment_id].state in states


def _presumed_cents(facts: Facts) -> int:
    """Money out that we count as paid, with good cause, and that the provider does not."""
    cents = 0
    for each in facts.outgoing.values():
        if each.state == "SUCCEEDED" and facts.is_in_books(each.provider):
            entries = facts.sent.get(each.id, ())
            collection = facts.collections.get(each.attempt_id)
            if (
                not any(entry.settled_at for entry in entries)
                and facts.is_excused(each.id, entries[0].status if entries else "")
                and (collection is None or collection.settles_to == "provider_balance")
            ):
                cents -= each.amount_cents
    return cents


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
