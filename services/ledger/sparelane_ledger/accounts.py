"""The chart of accounts, and postings as the difference between two positions.

A position says where one piece of money is. Debits are positive, and it sums to zero.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Final, Literal, NamedTuple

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
    # At the provider, and matched to no payment.
    "suspense",
]
Position = Counter[Account]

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


def legs_between(before: Position, after: Position) -> dict[Account, int]:
    legs = {a: after[a] - before[a] for a in (*before, *after) if after[a] != before[a]}
    if sum(legs.values()):
        raise AssertionError(f"these legs do not balance: {legs}")
    return legs
