"""Events that a service could not apply. Each holds up its subject and its money."""

from collections.abc import Iterable
from typing import Final

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import Event
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import sql_state
from sparelane.runtime.sql import Statement
from sparelane.runtime.tables import Table

CASE: Final = "PARKED_EVENT"


class Parked(Row):
    producer: str
    sequence: int
    merchant_id: str
    subject_id: str
    event: bytes
    # Empty if it only waits behind another.
    error: str

    @property
    def id(self) -> str:
        return f"{self.producer}-{self.sequence}"


PARKED: Final = Table("parked_events", Parked, key=["producer", "sequence"])
_FROZEN: Final = Statement(sa.select(PARKED.c.merchant_id, PARKED.c.subject_id).distinct())
_SUBJECTS: Final = Statement(
    sa.select(PARKED.c.subject_id).where(PARKED.c.producer == sa.bindparam("producer")).distinct()
)


async def frozen(tx: Tx) -> set[str]:
    """The merchants and subjects that have parked events. No money may leave for them."""
    return {name for row in await _FROZEN.rows(tx.db) for name in row}


async def parked_subjects(producer: str, tx: Tx) -> set[str]:
    return set(await _SUBJECTS.column(tx.db, producer=producer))


def name_of(error: Exception) -> str:
    """Not its message, which may quote a payer's details."""
    return f"{type(error).__name__} {sql_state(error)}".strip()


async def park(tx: Tx, producer: str, events: Iterable[Event], error: str = "") -> None:
    rows = []
    for event in events:
        rows.append(
            parked := Parked(
                producer=producer,
                sequence=event.sequence,
                merchant_id=event.merchant_id,
                subject_id=event.subject_id,
                event=event.SerializeToString(),
                error=error,
            )
        )
        # A case about a case would never end.
        if not event.type.startswith("case."):
            detail = f"{event.type}, event {event.sequence} of {producer}, cannot be applied."
            tx.raise_case(CASE, parked.id, event, detail, 0)
    await PARKED.insert(tx, rows)


async def release(tx: Tx, parked: Parked) -> None:
    same = (PARKED.c.producer == parked.producer, PARKED.c.sequence == parked.sequence)
    await tx.db.execute(sa.delete(PARKED.sql).where(*same))
    tx.clear_case(CASE, parked.id, Event.FromString(parked.event))
