"""What a person may post."""

from collections.abc import Mapping, Set
from hashlib import blake2s
from typing import Final

import msgspec

from sparelane.money import CURRENCY, dollars
from sparelane.refusal import Refusal
from sparelane_ledger.accounts import ACCOUNTS, Account, Key, Posting, unknown_account

Leg = tuple[Key, int]

MANUAL: Final = "manual/"
LEG_CENTS_MAX: Final = 9_999_999_999
# Exact in JSON, and so far inside 64 bits that no automatic posting can be made to overflow.
BALANCE_CENTS_MAX: Final = 10**15

# Collections and reservations say what these hold.
_DERIVED: Final[frozenset[Account]] = frozenset(
    (
        "provider_receivable",
        "merchant_pending",
        "merchant_in_transit",
        "merchant_direct",
        "owed_to_payer",
    )
)
_IN_MERCHANTS_BOOKS: Final = frozenset(ACCOUNTS) - _DERIVED - {"platform_funding"}
_IN_PLATFORMS_BOOKS: Final = (
    frozenset(ACCOUNTS) - _DERIVED - {"merchant_available", "merchant_reserve"}
)

_encode: Final = msgspec.msgpack.Encoder().encode


def adjustment(own_id: str, reason: str, legs: list[Leg], person: str) -> Posting | Refusal:
    total = 0
    for (merchant_id, account), cents in legs:
        if account not in (_IN_MERCHANTS_BOOKS if merchant_id else _IN_PLATFORMS_BOOKS):
            return _closed(account, merchant_id)
        if not 0 < abs(cents) <= LEG_CENTS_MAX:
            detail = f"legs.amount_cents: must be 1 to {LEG_CENTS_MAX:,}, as a debit or a credit"
            return _invalid("INVALID_FIELD", detail)
        total += cents
    if total:
        return _invalid("POSTING_UNBALANCED", f"legs: they sum to {dollars(total)}, not to zero.")
    posting = _posting(MANUAL + own_id, "adjustment", own_id, reason, legs, person)
    if len(posting.other_legs) < len(legs):
        return _invalid("ACCOUNT_REPEATED", "legs: give each merchant's account once.")
    return posting


def deposit(merchant_id: str, cents: int, reference: str, person: str) -> Posting:
    """A merchant's top-up, or with no merchant the platform's funding. They share references."""
    reference = reference.strip().upper()
    kind = "top_up" if merchant_id else "funding"
    owed: Account = "merchant_available" if merchant_id else "platform_funding"
    legs: list[Leg] = [((merchant_id, "bank"), cents), ((merchant_id, owed), -cents)]
    return _posting(f"bank/{reference}", kind, reference, "", legs, person)


def _posting(
    name: str, kind: str, subject: str, reason: str, legs: list[Leg], person: str
) -> Posting:
    digest = blake2s(_encode((reason, sorted(legs)))).digest()[:16]
    return Posting(name, kind, subject, "", CURRENCY, {}, reason, person, dict(legs), digest)


def reused(posting: Posting) -> Refusal:
    if posting.id.startswith(MANUAL):
        detail = f"id: {posting.subject_id!r} is a posting with other legs or another reason."
        return Refusal("ALREADY_EXISTS", "POSTING_EXISTS", detail)
    detail = f"bank_reference: {posting.subject_id!r} is booked with another amount or owner."
    return Refusal("ALREADY_EXISTS", "BANK_REFERENCE_USED", detail)


class Tally:
    """The balances as a batch's postings are admitted, each seeing those before it."""

    def __init__(
        self, cents: Mapping[Key, int], rolling: Mapping[Key, int], touched: Set[Key], postings: int
    ) -> None:
        """`rolling` is the part of each touched reserve that collections account for."""
        self._rolling = rolling
        # No other account can reach a limit in this batch.
        safe = BALANCE_CENTS_MAX - postings * LEG_CENTS_MAX
        self._cents = {k: c for k in touched if abs(c := cents.get(k, 0)) > safe or k in rolling}

    def admit(self, legs: Mapping[Key, int]) -> Refusal | None:
        if not self._cents:
            return None
        after = {key: self._cents[key] + cents for key, cents in legs.items() if key in self._cents}
        for key, balance in after.items():
            if abs(balance) > BALANCE_CENTS_MAX and balance * legs[key] > 0:
                detail = f"It would take {key[1]} beyond {dollars(BALANCE_CENTS_MAX)}."
                return Refusal("FAILED_PRECONDITION", "BALANCE_TOO_LARGE", detail)
            if balance > self._rolling.get(key, balance):
                detail = "A posting can release only the reserve that postings have added."
                return Refusal("FAILED_PRECONDITION", "RESERVE_IN_USE", detail)
        self._cents.update(after)
        return None


def _closed(account: str, merchant_id: str) -> Refusal:
    if account not in ACCOUNTS:
        return unknown_account(account)
    if account in _DERIVED:
        detail = f"legs.account: only collections, refunds and payouts move {account}."
        return _invalid("ACCOUNT_DERIVED", detail)
    return _invalid(
        "INVALID_FIELD", f"legs.merchant_id: {account} takes {'none' if merchant_id else 'one'}"
    )


def _invalid(code: str, detail: str) -> Refusal:
    return Refusal("INVALID_ARGUMENT", code, detail)
