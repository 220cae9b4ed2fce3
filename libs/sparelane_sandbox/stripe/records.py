"""What Stripe has and the books do not: keys, objects that move no money, and transfers."""

from datetime import datetime
from typing import Final, TypeVar

import msgspec
from msgspec import Struct

from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table
from sparelane_sandbox.records import Order

NAME: Final = "stripe"


class Key(Row):
    key: str
    digest: bytes
    # Ends the id of whatever its request makes, so that a request that is run again makes it once.
    serial: str
    created_at: datetime
    # Zero until it has been answered.
    status: int = 0
    body: bytes = b""


class Transfer(Row):
    id: str
    destination: str
    transfer_group: str
    payment_id: str
    merchant_id: str
    amount_cents: int
    currency: str
    created_at: datetime
    is_reversed: bool = False


class Thing(Struct, frozen=True, kw_only=True, tag_field="thing"):
    id: str


class Intent(Thing, frozen=True, kw_only=True):
    """Confirming it puts its order in the books, under the same id."""

    order: Order
    method: str
    types: list[str]
    created_at: datetime
    is_cancelled: bool = False


class Customer(Thing, frozen=True, kw_only=True):
    pass


class Session(Thing, frozen=True, kw_only=True):
    """Its SetupIntent, method and mandate have ids that end as its own does."""

    customer: str
    type: str
    success_url: str
    expires_at: datetime
    is_complete: bool = False


class Method(Thing, frozen=True, kw_only=True):
    """One that was saved at the hosted page. Any other id is itself a token of the sandbox's."""

    token: str
    customer: str
    type: str
    is_detached: bool = False


class _Stored(Row):
    id: str
    document: bytes


KEYS: Final = Table("stripe_keys", Key, key=("key",))
TRANSFERS: Final = Table("stripe_transfers", Transfer)
_THINGS: Final = Table("stripe_things", _Stored)

T = TypeVar("T", bound=Thing)


async def load(kind: type[T], thing_id: str, tx: Tx) -> T | None:
    for stored in (await _THINGS.by_id(tx, [thing_id])).values():
        thing = msgspec.json.decode(stored.document, type=Intent | Customer | Session | Method)
        if isinstance(thing, kind):
            return thing
    return None


async def keep(thing: Thing, tx: Tx) -> None:
    stored = _Stored(id=thing.id, document=msgspec.json.encode(thing))
    await _THINGS.insert(
        tx, [stored], on_conflict="(id) DO UPDATE SET document = EXCLUDED.document"
    )
