"""Keeps the reconciler's requests, as it keeps everyone else's, so that a restore can name them."""

from collections.abc import AsyncIterator
from typing import Final

from sparelane.core.v1.core_pb2 import Event, Events
from sparelane.core.v1.recovery_pb2 import ReadKeptEventsRequest
from sparelane.rows import Row
from sparelane.runtime import contracts
from sparelane.runtime.auth import Caller
from sparelane.runtime.database import Tx
from sparelane.runtime.service import Service
from sparelane.runtime.tables import Table
from sparelane.runtime.writes import REQUEST_DONE


class Kept(Row):
    sequence: int
    event: bytes


KEPT: Final = Table("reconciler_requests", Kept, key=["sequence"])


def serve_witness(service: Service) -> None:
    async def keep(tx: Tx, events: list[Event]) -> None:
        await KEPT.insert(
            tx, [Kept(sequence=e.sequence, event=e.SerializeToString()) for e in events]
        )

    async def read(caller: Caller, request: ReadKeptEventsRequest) -> AsyncIterator[Events]:
        later = KEPT.c.sequence > request.after_sequence
        for kept in await service.database.transact(
            lambda tx: KEPT.select(tx, later), in_doubt=True
        ):
            yield Events(events=[Event.FromString(kept.event)])

    service.consume("reconciler", {(REQUEST_DONE,): keep})
    service.handlers[contracts.find(ReadKeptEventsRequest, service.name)] = read
