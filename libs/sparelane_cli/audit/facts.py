"""All that the services and the provider said at one moment of rest."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Final, TypeVar
from zoneinfo import ZoneInfo

from sparelane.attempts.v1.disputes_pb2 import Dispute
from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.ledger.v1.ledger_pb2 import AccountBalance
from sparelane.ledger.v1.ledger_pb2 import Entry as Leg
from sparelane.messages import instant
from sparelane.payments.v1.payments_pb2 import Evidence
from sparelane.payouts.v1.payouts_pb2 import Payout, Refund
from sparelane.provider.evidence import FENCE_WAIT
from sparelane.reconciler.v1.cases_pb2 import Case
from sparelane.reconciler.v1.statements_pb2 import BankPosition
from sparelane_cli.audit import kept
from sparelane_cli.audit.books import Books, DisputeEntry, Entry
from sparelane_cli.audit.payments import Outgoing, list_outgoing, stand_in

T = TypeVar("T")

# The cases that say "the provider's account of this payment is not ours". No other excuses that.
_CONFLICTS: Final = (
    "MISMATCH",
    "REUSED_REFERENCE",
    "WRONG_TENANT",
    "CONFLICTING_EVIDENCE",
    "DOUBTED_OUTCOME",
)

MANUAL: Final = ("top_up", "adjustment")


def violation(promise: int, code: str, about_id: str, detail: str) -> Violation:
    return Violation(promise=promise, code=code, about_id=about_id, detail=detail)


def grouped(rows: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


@dataclass(frozen=True, kw_only=True)
class Facts:
    books: Books
    # By id.
    bills: Mapping[str, kept.Bill]
    mandates: Mapping[str, kept.Mandate]
    attempts: Mapping[str, kept.Attempt]
    payouts: Mapping[str, Payout]
    # By their attempt's id.
    collections: Mapping[str, kept.Collection]
    disputes: Mapping[str, Sequence[Dispute]]
    refunds: Sequence[Refund]
    allocations: Sequence[kept.Allocation]
    # The ledger's. Debits are positive.
    accounts: Sequence[AccountBalance]
    cases: Sequence[Case]
    read_lines: Sequence[kept.ReadLine]
    bank: BankPosition
    # By bill, in order.
    leases: Mapping[str, Sequence[kept.Lease]] = field(default_factory=dict)
    # These take a call each, so they are read only where they matter: the evidence on contested
    # payments, the history of updated mandates, and the time zones for monthly ceilings.
    versions: Mapping[str, Sequence[kept.Terms]] = field(default_factory=dict)
    evidence: Mapping[str, Sequence[Evidence]] = field(default_factory=dict)
    zones: Mapping[str, ZoneInfo] = field(default_factory=dict)

    # The ledger's entries that no payment explains, in the accounts that are compared.
    legs: Sequence[Leg] = ()

    @cached_property
    def account_cents(self) -> Mapping[str, int]:
        cents: Counter[str] = Counter()
        for each in self.accounts:
            cents[each.account] += each.balance_cents
        return cents

    def adjusted_cents(self, account: str) -> int:
        """What people have posted to it, each with a reason on record."""
        mine = (leg for leg in self.legs if leg.account == account)
        return sum(leg.amount_cents for leg in mine if leg.kind == "adjustment")

    def is_in_books(self, provider: str) -> bool:
        """Any other profile's payments are only checked across the services."""
        return provider in self.books.providers

    @cached_property
    def charges(self) -> Sequence[Entry]:
        """Oldest first. Where there are no books to read, our own attempts stand in."""
        booked = {charge.payment_id for charge in self.books.charges}
        others = [
            stand_in(each, each.submitted_at)
            for each in self.attempts.values()
            if each.submitted_at and not self.is_in_books(each.provider) and each.id not in booked
        ]
        return sorted([*self.books.charges, *others], key=lambda charge: charge.created_at)

    @cached_property
    def outgoing(self) -> Mapping[str, Outgoing]:
        return {each.id: each for each in list_outgoing(self.payouts.values(), self.refunds)}

    @cached_property
    def sent(self) -> Mapping[str, list[Entry]]:
        """The provider's payouts and refunds, by our id."""
        return grouped([*self.books.payouts, *self.books.refunds], lambda each: each.payment_id)

    @cached_property
    def returned_refunds(self) -> Mapping[str, list[tuple[datetime, int]]]:
        """When each was asked for, and its amount, by the attempt that it drew on."""
        returned = defaultdict(list)
        for refund in self.refunds:
            for part in (each for each in refund.parts if each.state == Refund.RETURNED):
                returned[part.attempt_id].append((instant(refund.created_at), part.amount_cents))
        return returned

    @cached_property
    def their_disputes(self) -> Mapping[str, DisputeEntry]:
        """By their attempt's id."""
        return {each.payment_id: each for each in self.books.disputes}

    def left_cents(self, charge: Entry) -> int:
        """What the provider took and has not taken back. A dispute can make it negative."""
        dispute = self.their_disputes.get(charge.payment_id)
        if dispute and dispute.state != "won":
            return charge.amount_cents - dispute.amount_cents
        return charge.amount_cents if charge.status == "succeeded" else 0

    def is_excused(self, payment_id: str, status: str) -> bool:
        """Whether we may differ from a provider that shows that status.

        An operator's recorded decision stands for as long as the provider gives no result.
        """
        decided = any(each.source == "operator" for each in self.evidence.get(payment_id, ()))
        return payment_id in self.in_conflict or (decided and status in ("", "pending"))

    @cached_property
    def charges_by_bill(self) -> Mapping[str, list[Entry]]:
        return grouped(self.charges, lambda charge: charge.bill_id)

    @cached_property
    def charge_by_attempt(self) -> Mapping[str, Entry]:
        """An attempt accounts for one charge: the first that names it and its bill."""
        return {
            charge.payment_id: charge
            for charge in reversed(self.charges)
            if (attempt := self.attempts.get(charge.payment_id))
            and attempt.bill_id == charge.bill_id
        }

    def attempt_of(self, charge: Entry) -> kept.Attempt | None:
        is_own = self.charge_by_attempt.get(charge.payment_id) is charge
        return self.attempts[charge.payment_id] if is_own else None

    def terms_of(self, mandate: kept.Mandate, version: int) -> kept.Terms:
        """The mandate as it was at that version."""
        earlier = 0 < version < mandate.version
        return self.versions[mandate.id][version - 1] if earlier else mandate

    def leased_cents(self, attempt: kept.Attempt) -> int:
        """What the bill owed when the attempt's lease was issued."""
        leases, number = self.leases.get(attempt.bill_id, ()), attempt.lease_number
        return leases[number - 1].owed_cents if 0 < number <= len(leases) else 0

    def was_written_off(self, attempt_id: str, *, by: datetime | None = None) -> bool:
        """The provider certified that it had taken nothing, or an operator did.

        With `by`, an operator's word counts only if it had come to stand by then.
        """
        attempt = self.attempts.get(attempt_id)
        # A debit in a bank file has no provider whose answer could be awaited.
        wait = timedelta(0) if attempt and attempt.settles_to == "bank" else FENCE_WAIT
        return any(
            each.state in ("declined", "cancelled")
            and each.verdict in ("apply", "duplicate")
            and not (by and each.source == "operator" and by < instant(each.observed_at) + wait)
            for each in self.evidence.get(attempt_id, ())
        )

    @cached_property
    def open_cases(self) -> Sequence[Case]:
        return [case for case in self.cases if case.state == Case.OPEN]

    def under(self, *kinds: str) -> set[str]:
        """The ids that an open case of one of those kinds is about."""
        return {case.about_id for case in self.open_cases if case.kind in kinds}

    @cached_property
    def in_conflict(self) -> set[str]:
        return self.under(*_CONFLICTS)

    @cached_property
    def ever_late(self) -> set[str]:
        """The payments that succeeded after we had written them off."""
        return {case.about_id for case in self.cases if case.kind == "LATE_SUCCESS"}

    @cached_property
    def parked_bills(self) -> set[str]:
        """The services disagree about these until the parked event is applied."""
        return {case.bill_id for case in self.open_cases if case.kind == "PARKED_EVENT"}

    @cached_property
    def references_in_suspense(self) -> set[str]:
        has_case = self.under("UNMATCHED_MONEY")
        return {
            line.reference for line in self.read_lines if line.id in has_case or line.is_explained
        }
