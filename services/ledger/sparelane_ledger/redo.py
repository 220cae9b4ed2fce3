"""Brings a restored database forward. The books mostly follow from other services' events."""

from typing import Final

from sparelane.core.v1.core_pb2 import Event
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.messages import data_of
from sparelane.runtime.database import Tx
from sparelane.runtime.service import Redo
from sparelane_ledger import money_in, money_out
from sparelane_ledger.journal import lock_collections

# What the collections' timer tells.
_TIMED: Final = (
    "collection.eligible",
    "collection.fee_charged",
    "collection.reserve_released",
    "collection.settlement_overdue",
)


async def _redo_timers(tx: Tx, events: list[Event]) -> None:
    ids = (data_of(event, pb.Collection).id for event in events)
    await money_in.book_due(tx, list(await lock_collections(tx, ids)))


async def _redo_reservations(tx: Tx, events: list[Event]) -> None:
    await money_out.reserve_again(tx, [data_of(event, money_out.Claim) for event in events])


REDO: Final = Redo(
    {_TIMED: _redo_timers, ("reservation.made",): _redo_reservations},
    # A reservation that only `payouts` can tell of needs its collection to be there.
    acts_on="attempts",
)
