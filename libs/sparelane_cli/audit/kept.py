"""What the audit keeps of the rows that every bill has. It holds all of them in memory at once."""

import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
from google.protobuf.message import Message

from sparelane.messages import optional_instant


class Kept(msgspec.Struct, frozen=True, gc=False):
    def __post_init__(self) -> None:
        # Most texts are ids and words that other rows have too.
        for name, value in zip(self.__struct_fields__, msgspec.structs.astuple(self), strict=True):
            if type(value) is str:
                msgspec.structs.force_setattr(self, name, sys.intern(value))


class Bill(Kept, frozen=True):
    id: str
    customer_id: str
    version: int
    state: int
    amount_cents: int
    owed_cents: int
    collected_cents: int


class Lease(Kept, frozen=True):
    bill_id: str
    owed_cents: int


class Terms(Kept, frozen=True):
    """A mandate's, from `created_at` on."""

    version: int
    max_amount_cents: int
    max_monthly_cents: int
    method_digests: Sequence[str]
    created_at: datetime
    expires_at: datetime | None


class Mandate(Terms, frozen=True):
    id: str
    merchant_id: str
    customer_id: str
    revoked_at: datetime | None


class Attempt(Kept, frozen=True):
    id: str
    merchant_id: str
    bill_id: str
    mandate_id: str
    mandate_version: int
    lease_number: int
    state: int
    outcome: int
    rail: str
    provider: str
    provider_reference: str
    settles_to: str
    amount_cents: int
    fee_cents: int
    duplicate_cents: int
    disputed_cents: int
    submitted_at: datetime | None
    eligible_at: datetime | None


class Collection(Kept, frozen=True):
    id: str
    bill_id: str
    attempt_id: str
    state: int
    settles_to: str
    amount_cents: int
    excess_cents: int
    held_cents: int
    kept_cents: int
    set_aside_cents: int
    platform_fee_cents: int
    gst_cents: int
    reserve_cents: int
    refunding_cents: int
    refunded_cents: int
    taken_back_cents: int


class Allocation(Kept, frozen=True):
    kind: str
    payout_id: str
    merchant_id: str
    collection_id: str
    gross_cents: int
    fee_cents: int
    net_cents: int


class ReadLine(Kept, frozen=True):
    id: str
    kind: str
    state: str
    payment_id: str
    reference: str
    is_explained: bool
    is_stray: bool
    fee_cents: int


K = TypeVar("K", bound=Kept)


def keep(kind: type[K], message: Message) -> K:
    """A message takes several times the memory, and keeps its whole page alive."""
    return kind(*[read(message) for read in _readers(kind)])


@cache
def _readers(kind: type[Kept]) -> list[Callable[[Any], object]]:
    return [_reader(name) for name in kind.__struct_fields__]


def _reader(name: str) -> Callable[[Any], object]:
    if name == "method_digests":
        return lambda terms: tuple(method.digest for method in terms.methods)
    if name.endswith("_at"):
        return lambda message: optional_instant(message, name)
    return attrgetter(name)
