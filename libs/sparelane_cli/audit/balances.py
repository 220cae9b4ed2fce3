"""Promise 5, in total: the ledger agrees with the provider, and what is amiss has a case."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Final

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.ledger.v1.ledger_pb2 import Collection
from sparelane.money import dollars
from sparelane_cli.audit.books import Line
from sparelane_cli.audit.facts import MANUAL, Facts, violation
from sparelane_cli.audit.kept import ReadLine

_HELD: Final = ("provider_balance", "bank", "provider_receivable", "merchant_direct")
_OWED: Final = ("merchant_pending", "merchant_in_transit", "owed_to_payer")
# Spending from these is the platform's own debt, or suspense under its case.
_SPENT: Final = ("provider_fees", "bank_fees", "interest", "fee_revenue", "gst_payable", "suspense")
_IN_SUSPENSE: Final = ("UNMATCHED_MONEY", "UNMATCHED_BANK_LINE")


def check_provider_balance(facts: Facts) -> Iterator[Violation]:
    settles_to = {each.provider: each.settles_to for each in facts.attempts.values()}
    apart = {name for name, place in settles_to.items() if place != "provider_balance"}
    if not facts.books.providers or not all(map(facts.is_in_books, settles_to.keys() - apart)):
        return  # Part of it is at a provider whose books cannot be read.
    if facts.under("PARKED_EVENT"):
        return  # The ledger may be behind by whatever that event holds.

    # A transfer on its way to a payout moves nothing in these books, and must pair with nothing.
    moving = (each for each in facts.books.report if each.net_cents or each.kind != "payout")
    lines = [each for each in moving if each.provider not in apart]
    # Stripe tells of a payout's fee in a line of its own, which may be read first or last.
    fees = Counter((e.payment_id, e.fee_cents) for e in facts.read_lines if e.state == "fee")
    without_fee = {(e.payment_id, e.state) for e in facts.read_lines if not e.fee_cents}
    theirs = _presumed_cents(facts) + facts.adjusted_cents("provider_balance")
    in_suspense = _in_suspense(facts)
    for line, is_read in zip(lines, _find_read(lines, facts.read_lines), strict=True):
        theirs += line.net_cents if is_read else 0
        if (not is_read or (line.id, line.status) in in_suspense) and _is_foreknown(facts, line):
            theirs += line.net_cents + line.fee_cents
        if line.kind == "payout" and fees[line.payment_id, line.fee_cents]:
            fees[line.payment_id, line.fee_cents] -= 1
            theirs -= 0 if is_read else line.fee_cents
        elif line.kind == "payout" and is_read and (line.payment_id, line.status) in without_fee:
            theirs += line.fee_cents
    for leg in facts.legs:
        provider = leg.subject_id.partition("/")[0]
        is_stray = leg.account == "provider_balance" and leg.kind not in MANUAL
        if is_stray and (provider in apart or not facts.is_in_books(provider)):
            theirs += leg.amount_cents
    if (ours := facts.account_cents.get("provider_balance", 0)) != theirs:
        detail = (
            f"The ledger has {dollars(ours)} at the provider, and the provider has"
            f" {dollars(theirs)}, apart from what we have yet to be told."
        )
        yield violation(5, "PROVIDER_BALANCE_DIFFERS", "provider_balance", detail)


def _in_suspense(facts: Facts) -> set[tuple[str, str]]:
    """By state too: a payment's return is booked though another has borrowed its reference."""
    has_case = facts.under("UNMATCHED_MONEY")
    strays = (line for line in facts.read_lines if line.id in has_case or line.is_explained)
    # Of a duplicate, the first is booked.
    booked = {(line.reference, line.state) for line in facts.read_lines if not line.is_stray}
    return {(line.reference, line.state) for line in strays} - booked


def _find_read(lines: Sequence[Line], read: Sequence[ReadLine]) -> list[bool]:
    """A report is late after an outage, and an adapter may split, merge or hold back its lines.

    So neither the clock nor a count says which have been read. They are paired by payment.
    """
    unpaired = Counter(
        (each.id.partition("/")[0], each.payment_id or each.reference, _word(each.kind, each.state))
        for each in read
    )
    found, charges_read_to = [], {}
    for place, line in enumerate(lines):
        words = _word(line.kind, line.status), "bounced"
        keys = product([line.provider], (line.payment_id, line.id), words)
        if key := next((each for each in keys if unpaired[each]), None):
            unpaired[key] -= 1
            if line.kind == "charge":
                charges_read_to[line.provider] = place
        found.append(key is not None)
    # Those of charges come in order, so one that was passed over is due all the same.
    return [
        found[place] or (line.kind == "charge" and place < charges_read_to.get(line.provider, 0))
        for place, line in enumerate(lines)
    ]


def _word(kind: str, state: str) -> str:
    return kind if kind == "sweep" else state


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
    left_out = facts.under("NOT_IN_REPORT") - {line.payment_id for line in facts.books.report}
    for each in facts.outgoing.values():
        if each.state == "SUCCEEDED" and facts.is_in_books(each.provider):
            entries = facts.sent.get(each.id, ())
            collection = facts.collections.get(each.attempt_id)
            if each.id in left_out or (
                not any(entry.settled_at for entry in entries)
                and facts.is_excused(each.id, entries[0].status if entries else "")
                and (collection is None or collection.settles_to == "provider_balance")
            ):
                cents -= each.amount_cents
    return cents


def check_bank(facts: Facts) -> Iterator[Violation]:
    bank, ours = facts.bank, facts.account_cents.get("bank", 0)
    theirs = bank.statement_cents + bank.outstanding_cents - bank.undecided_cents
    if bank.accounts and ours != theirs and not facts.under("PARKED_EVENT"):
        detail = (
            f"The ledger has {dollars(ours)} at the bank. The statements, with what they have yet"
            f" to show, give {dollars(theirs)}."
        )
        yield violation(5, "BANK_DIFFERS", "bank", detail)


def check_suspense(facts: Facts) -> Iterator[Violation]:
    owned = sum(case.amount_cents for case in facts.open_cases if case.kind in _IN_SUSPENSE)
    cents = facts.adjusted_cents("suspense") - facts.account_cents.get("suspense", 0)
    if cents != owned:
        detail = f"{dollars(cents)} is in suspense, and open cases are about {dollars(owned)}."
        yield violation(5, "SUSPENSE_WITHOUT_CASE", "suspense", detail)


def check_debts(facts: Facts) -> Iterator[Violation]:
    has_case = facts.under("MERCHANT_DEBT")
    for each in facts.accounts:
        is_debt = each.account == "merchant_available" and each.balance_cents > 0
        if is_debt and each.merchant_id not in has_case:
            detail = f"The merchant owes {dollars(each.balance_cents)}, and no case is open."
            yield violation(5, "DEBT_WITHOUT_CASE", each.merchant_id, detail)


def check_cover(facts: Facts) -> Iterator[Violation]:
    """No merchant's money stands behind another's debt unless a case says so."""
    standing: Counter[str] = Counter()
    for each in facts.accounts:
        if each.account in ("merchant_available", "merchant_reserve"):
            standing[each.merchant_id] += each.balance_cents

    def total(*accounts: str) -> int:
        return sum(facts.account_cents.get(name, 0) for name in accounts)

    debts = sum(cents for cents in standing.values() if cents > 0)
    shortfall = max(debts + total("write_off", "platform_funding"), 0)
    told = sum(case.amount_cents for case in facts.open_cases if case.kind == "FUNDING_SHORTFALL")
    if shortfall > told:
        detail = f"Debts pass the funding by {dollars(shortfall)}; cases tell of {dollars(told)}."
        yield violation(5, "SHORTFALL_WITHOUT_CASE", "platform_funding", detail)

    owed = debts - standing.total() - total(*_OWED)
    cover = total(*_HELD) + debts + max(total(*_SPENT), 0)
    if cover + told < owed:
        detail = f"{dollars(owed)} is owed, and cash, receivables and debts are {dollars(cover)}."
        yield violation(5, "OWED_NOT_COVERED", "ledger", detail)
