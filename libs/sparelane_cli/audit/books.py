"""The sandbox provider's own records."""

from datetime import datetime
from typing import NamedTuple, TypeVar

import aiohttp
import msgspec

T = TypeVar("T")


class Entry(msgspec.Struct, frozen=True, gc=False):
    """A charge or a payout."""

    # The provider's reference, which it may have given to another payment too.
    id: str
    payment_id: str
    merchant_id: str
    bill_id: str
    amount_cents: int
    fee_cents: int
    rail: str
    token: str
    status: str
    created_at: datetime
    updated_at: datetime
    settled_at: datetime | None

    @property
    def is_refused(self) -> bool:
        return self.status in ("declined", "cancelled")


class Books(NamedTuple):
    # Oldest first.
    charges: list[Entry]
    payouts: list[Entry]
    balance_cents: int


class _Entries(msgspec.Struct):
    data: list[Entry]


class _Balance(msgspec.Struct):
    balance_cents: int


async def read_books(sandbox_url: str) -> Books:
    async with aiohttp.ClientSession(sandbox_url, raise_for_status=True) as http:

        async def read(name: str, kind: type[T]) -> T:
            async with http.get(f"/books/{name}") as response:
                return msgspec.json.decode(await response.read(), type=kind)

        return Books(
            charges=(await read("charges", _Entries)).data,
            payouts=(await read("payouts", _Entries)).data,
            balance_cents=(await read("balance", _Balance)).balance_cents,
        )
