"""The chart of accounts, and postings as the difference between two positions.

A position says where one piece of money is. Debits are positive, and it sums to zero.
"""

from collections import Counter
from typing import Literal, NamedTuple

Account = Literal[
    # Taken from payers, and not yet settled by the provider.
    "provider_receivable",
    "provider_balance",
    "merchant_pending",
    "merchant_available",
    "merchant_reserve",
    "merchant_in_transit",
    "owed_to_payer",
    # At the provider, and matched to no payment.
    "suspense",
]
Position = Counter[Account]


class Posting(NamedTuple):
    # Derived from its cause, so that it books once.
    id: str
    merchant_id: str
    currency: str
    legs: dict[Account, int]


def legs_between(before: Position, after: Position) -> dict[Account, int]:
    legs = {a: after[a] - before[a] for a in (*before, *after) if after[a] != before[a]}
    if sum(legs.values()):
        raise AssertionError(f"these legs do not balance: {legs}")
    return legs
