"""What Stripe has and the books do not: keys, objects that move no money, and transfers."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Final, TypeVar

import msgspec
from msgspec import Struct

from sparelane.ids import new_id
from sparelane.rows import Row
from sparelane.runtime.batching import Batcher
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.tables import Table
from sparelane_sandbox.records import Order

NAME: Final = "stripe"
_KEY_LIFETIME: Final = timedelta(hours=24)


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
_DECODER: Final = msgspec.json.Decoder(Intent | Customer | Session | Method)

A = TypeVar("A")
B = TypeVar("B")
T = TypeVar("T", bound=Thing)


async def load(kind: type[T], thing_id: str, tx: Tx) -> T | None:
    (thing,) = await _load_all([thing_id], tx)
    return thing if isinstance(thing, kind) else None


async def keep(thing: Thing, tx: Tx) -> None:
    await _keep_all([thing], tx)


class Shelf:
    """What each charge reads and writes. Concurrent requests share their transactions."""

    def __init__(self, database: Database) -> None:
        def batched(work: Callable[[list[A], Tx], Awaitable[Sequence[B]]]) -> Batcher[A, B]:
            return Batcher(lambda items: database.transact(partial(work, items)))

        self._loads = batched(_load_all)
        self.keep = batched(_keep_all).submit
        self.use_key = batched(_use_keys).submit
        self.keep_answer = batched(_keep_answers).submit

    async def load(self, kind: type[T], thing_id: str) -> T | None:
        thing = await self._loads.submit(thing_id)
        return thing if isinstance(thing, kind) else None


async def _load_all(ids: list[str], tx: Tx) -> list[Thing | None]:
    found = await _THINGS.by_id(tx, ids)
    return [_DECODER.decode(found[each].document) if each in found else None for each in ids]


async def _keep_all(things: list[Thing], tx: Tx) -> list[Thing]:
    last = {each.id: _Stored(id=each.id, document=msgspec.json.encode(each)) for each in things}
    await _THINGS.insert(
        tx, last.values(), on_conflict="(id) DO UPDATE SET document = EXCLUDED.document"
    )
    return things


async def _use_keys(asked: list[tuple[str, bytes]], tx: Tx) -> list[Key]:
    """For keys that differ, with their requests' digests. One that is in use stays as it is."""
    known = await KEYS.by_id(tx, (key for key, _ in asked))
    live = {key: each for key, each in known.items() if tx.now - each.created_at < _KEY_LIFETIME}
    fresh = {
        key: Key(key=key, digest=digest, serial=new_id("").removeprefix("_"), created_at=tx.now)
        for key, digest in asked
        if key not in live
    }
    await KEYS.save(tx, live | fresh, loaded=known)
    return [live.get(key) or fresh[key] for key, _ in asked]


async def _keep_answers(keys: list[Key], tx: Tx) -> list[Key]:
    await KEYS.update(tx, keys)
    return keys
