"""The chart of accounts, and postings as the difference between two positions.

A position says where one piece of money is. Debits are positive, and it sums to zero.
"""

from collections import Counter
from collections.abc import Mapping
from types import MappingProxyType
from typing import Final, Literal, NamedTuple, get_args

from sparelane.refusal import Refusal

Account = Literal[
    # Taken from payers, and not yet settled by the provider.
    "provider_receivable",
    "provider_balance",
    "bank",
    "merchant_pending",
    "merchant_available",
    "merchant_reserve",
    "merchant_in_transit",
    # Held by a provider that pays the merchant itself. It comes to nothing once all is settled.
    "merchant_direct",
    "owed_to_payer",
    "fee_revenue",
    "gst_payable",
    # Those that the platform bears.
    "provider_fees",
    "bank_fees",
    "interest",
    # At the provider or the bank, and matched to nothing.
    "suspense",
    # The platform's own money, which stands behind merchants' debts.
    "platform_funding",
    # Debts that the platform has given up on, and its gifts to merchants.
    "write_off",
]
ACCOUNTS: Final[tuple[Account, ...]] = get_args(Account)
Position = Counter[Account]
# A merchant, or "" for the platform, and an account in its books.
Key = tuple[str, Account]

# By a payment's `settles_to`.
CASH: Final[Mapping[str, Account]] = {
    "provider_balance": "provider_balance",
    "bank": "bank",
    "merchant": "merchant_direct",
}


class Posting(NamedTuple):
    # Derived from its cause, so that it books once.
    id: str
    # Its cause, such as collection.settled, and the bill, payout or line that it is about.
    kind: str
    subject_id: str
    merchant_id: str
    currency: str
    legs: dict[Account, int]
    # Who decided on it and why, if a person did.
    reason: str = ""
    posted_by: str = ""
    # Those that name their own merchant.
    other_legs: Mapping[Key, int] = MappingProxyType({})
    # Of what a caller asked for under an id of its own.
    digest: bytes = b""

    def all_legs(self) -> Mapping[Key, int]:
        if not self.legs:
            return self.other_legs
        own = {(self.merchant_id, name): cents for name, cents in self.legs.items() if cents}
        return {**own, **self.other_legs}


def unknown_account(name: str) -> Refusal:
    detail = f"account: {name[:60]!r} is not one of {', '.join(ACCOUNTS)}."
    return Refusal("INVALID_ARGUMENT", "UNKNOWN_ACCOUNT", detail)


def unfunded_cents(books: Position) -> int:
    """One merchant's part in the shortfall. Writing a debt off brings no money in."""
    debt = max(books["merchant_available"] + books["merchant_reserve"], 0)
    return debt + books["write_off"] + books["platform_funding"]


def legs_between(before: Position, after: Position) -> dict[Account, int]:
    legs = {a: after[a] - before[a] for a in (*before, *after) if after[a] != before[a]}
    if sum(legs.values()):
        raise AssertionError(f"these legs do not balance: {legs}")
    return legs
