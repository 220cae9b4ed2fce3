"""The sandbox provider's own records."""

from collections.abc import Sequence
from datetime import datetime
from typing import Generic, NamedTuple, TypeVar

import aiohttp
import msgspec

from sparelane_cli.audit.kept import Kept

T = TypeVar("T")


class Entry(Kept, frozen=True):
    """A charge, a payout or a refund."""

    # The provider's reference, which it may have given to another payment too.
    id: str
    payment_id: str
    merchant_id: str
    bill_id: str
    amount_cents: int
    fee_cents: int
    rail: str
    # None where the entry stands in for a provider whose books cannot be read.
    token: str | None
    status: str
    created_at: datetime
    updated_at: datetime
    settled_at: datetime | None
    # Of a refund.
    charge_id: str = ""

    @property
    def is_refused(self) -> bool:
        return self.status in ("declined", "cancelled")


class DisputeEntry(Kept, frozen=True):
    id: str
    # The charge's.
    payment_id: str
    state: str
    amount_cents: int


class Line(Kept, frozen=True):
    """A change to the balance at the provider."""

    provider: str
    kind: str
    status: str
    # The payment's reference.
    id: str
    payment_id: str
    merchant_id: str
    fee_cents: int
    net_cents: int
    dispute_state: str


class Books(NamedTuple):
    # The profiles that are behind the sandbox.
    providers: Sequence[str] = ()
    # Oldest first.
    charges: Sequence[Entry] = ()
    payouts: Sequence[Entry] = ()
    refunds: Sequence[Entry] = ()
    disputes: Sequence[DisputeEntry] = ()
    report: Sequence[Line] = ()


class _Book(msgspec.Struct, Generic[T]):
    data: list[T]


async def read_books(sandbox_url: str) -> Books:
    if not sandbox_url:
        return Books()
    # A book of millions takes minutes, so only silence is a fault.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=300)
    async with aiohttp.ClientSession(sandbox_url, raise_for_status=True, timeout=timeout) as http:

        async def read(name: str, kind: type[_Book[T]]) -> list[T]:
            async with http.get(f"/books/{name}") as response:
                return msgspec.json.decode(await response.read(), type=kind).data

        return Books(
            providers=await read("providers", _Book[str]),
            charges=await read("charges", _Book[Entry]),
            payouts=await read("payouts", _Book[Entry]),
            refunds=await read("refunds", _Book[Entry]),
            disputes=await read("disputes", _Book[DisputeEntry]),
            report=await read("report", _Book[Line]),
        )
