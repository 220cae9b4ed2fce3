"""Applies another service's log exactly once and in order."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Final, NamedTuple

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import Event, Events, LogEntry
from sparelane.core.v1.runtime_pb2 import ReadEventsRequest
from sparelane.refusal import Refusal
from sparelane.rows import Row
from sparelane.runtime import logs
from sparelane.runtime.client import Client
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.faults import is_transient, log, wait
from sparelane.runtime.tables import Table

Handlers = Mapping[tuple[str, ...], Callable[[Tx, list[Event]], Awaitable[None]]]

BATCH_EVENTS_MAX: Final = 2000
# Entries beyond these are dropped, and read from the producer when their turn comes.
INBOX_BYTES_MAX: Final = 32 * 2**20
INBOX_ENTRIES_MAX: Final = 256
SILENCE_SECONDS: Final = 5.0
# A transaction costs about as much as a hundred events. After a batch of this size more are on
# their way, so it pays to let them gather. A quiet system never waits.
_BUSY_EVENTS: Final = 100
_GATHER_SECONDS: Final = 0.25


class Cursor(Row):
    producer: str
    epoch: str = ""
    sequence: int = 0
    # Of the entry that holds event `sequence`.
    digest: bytes = b""


class Parked(Row):
    producer: str
    sequence: int
    merchant_id: str
    subject_id: str
    event: bytes


CURSORS: Final = Table("cursors", Cursor, key=["producer"])
PARKED: Final = Table("parked_events", Parked, key=["producer", "sequence"])


async def frozen(tx: Tx) -> set[str]:
    """The merchants and subjects that have parked events. No money may leave for them."""
    rows = await tx.db.execute(sa.select(PARKED.c.merchant_id, PARKED.c.subject_id).distinct())
    return {name for row in rows for name in row}


class _Numbered(NamedTuple):
    sequence: int
    event: Event
    entry: LogEntry


class _Gap(Exception):
    pass


class LogDiverged(Exception):
    """The producer's log is not the one that was being read, as after a restore from backup."""


class Consumer:
    def __init__(
        self,
        database: Database,
        client: Client,
        producer: str,
        handlers: Handlers,
    ) -> None:
        self.producer = producer
        self._database = database
        self._client = client
        self._handlers = list(handlers.items())
        self._inbox: deque[LogEntry] = deque(maxlen=INBOX_ENTRIES_MAX)
        self._arrived = asyncio.Event()
        self._epoch = ""

    def add(self, handlers: Handlers) -> None:
        self._handlers += handlers.items()

    async def start(self, tx: Tx) -> None:
        await CURSORS.insert(tx, [Cursor(producer=self.producer)], on_conflict="DO NOTHING")

    def deliver(self, entry: LogEntry) -> None:
        """Entries may be lost, repeated or out of order."""
        self._inbox.append(entry)
        # Small entries are bounded by their count, and need no adding up.
        if len(entry.events) > INBOX_BYTES_MAX // INBOX_ENTRIES_MAX:
            size = sum(len(each.events) for each in self._inbox)
            while size > INBOX_BYTES_MAX:
                size -= len(self._inbox.popleft().events)
        self._arrived.set()

    async def run(self) -> None:
        await self._retry_parked()
        silent = True
        while True:
            if silent:
                await self.try_to_catch_up()
            self._arrived.clear()
            while self._inbox:
                batch = self._take(self._inbox)
                # The broker may hold another log's entries. Only the producer names the epoch.
                if batch[0].entry.epoch == self._epoch:
                    with suppress(_Gap):
                        await self._apply(batch)
                        if _BUSY_EVENTS <= len(batch) < BATCH_EVENTS_MAX:
                            await asyncio.sleep(_GATHER_SECONDS)
                        continue
                await self.catch_up()
            silent = not await wait(self._arrived, SILENCE_SECONDS)

    async def try_to_catch_up(self) -> None:
        # A producer that is down writes nothing.
        with suppress(Refusal):
            await self.catch_up()

    async def catch_up(self) -> None:
        """Applies all that the producer has committed, without the broker."""
        cursor = await self._database.transact(self._lock_cursor)
        request = ReadEventsRequest(after_sequence=cursor.sequence)
        entries: deque[LogEntry] = deque()
        async for entry in self._client.stream(request, LogEntry, to=self.producer):
            entries.append(entry)
            if entry.last_sequence - entries[0].first_sequence >= BATCH_EVENTS_MAX:
                await self._apply(self._take(entries))
        while entries:
            await self._apply(self._take(entries))

    async def _lock_cursor(self, tx: Tx) -> Cursor:
        (cursor,) = await CURSORS.lock(tx, CURSORS.c.producer == self.producer)
        self._epoch = cursor.epoch
        return cursor

    @staticmethod
    def _take(entries: deque[LogEntry]) -> list[_Numbered]:
        """The events of the first entries that follow on from each other."""
        batch: list[_Numbered] = []
        while entries and len(batch) < BATCH_EVENTS_MAX:
            if batch and entries[0].previous_digest != batch[-1].entry.digest:
                break
            entry = entries.popleft()
            events = enumerate(Events.FromString(entry.events).events, entry.first_sequence)
            batch += (_Numbered(sequence, event, entry) for sequence, event in events)
        return batch

    async def _apply(self, batch: list[_Numbered]) -> None:
        """Splits a batch that fails until the bad event is alone, and parks that."""
        try:
            await self._database.transact(partial(self._commit, batch))
        except (_Gap, LogDiverged):
            raise
        except Exception as error:
            if is_transient(error):
                raise
            if len(batch) > 1:
                await self._apply(batch[: len(batch) // 2])
                await self._apply(batch[len(batch) // 2 :])
                return
            log.exception(
                "event %d of %s is parked",
                batch[0].sequence,
                self.producer,
                extra=logs.about(batch[0].event),
            )
            await self._database.transact(partial(self._commit, batch, bad=True))

    async def _commit(self, batch: list[_Numbered], tx: Tx, *, bad: bool = False) -> None:
        cursor = await self._lock_cursor(tx)
        if cursor.epoch not in ("", batch[0].entry.epoch):
            raise LogDiverged(f"{self.producer} has begun another log")
        if not (batch := [each for each in batch if each.sequence > cursor.sequence]):
            return
        sequence, _, entry = batch[0]
        if sequence != cursor.sequence + 1:
            raise _Gap
        link = entry.previous_digest if sequence == entry.first_sequence else entry.digest
        if link != cursor.digest:
            raise LogDiverged(f"event {sequence} of {self.producer} does not follow the last")

        types = tuple(prefix for prefixes, _ in self._handlers for prefix in prefixes)
        wanted = [each for each in batch if each.event.type.startswith(types)]
        if wanted:
            held = {batch[0].event.subject_id} if bad else await self._parked_subjects(tx)
            await self._park(tx, (each for each in wanted if each.event.subject_id in held))
            await self._handle(tx, [e.event for e in wanted if e.event.subject_id not in held])
        sequence, _, entry = batch[-1]
        moved = Cursor(
            producer=self.producer, epoch=entry.epoch, sequence=sequence, digest=entry.digest
        )
        await CURSORS.update(tx, [moved])

    async def _handle(self, tx: Tx, events: list[Event]) -> None:
        tx.trace.follow(events)
        for prefixes, handle in self._handlers:
            if matching := [event for event in events if event.type.startswith(prefixes)]:
                await handle(tx, matching)

    async def _parked_subjects(self, tx: Tx) -> set[str]:
        query = sa.select(PARKED.c.subject_id).where(PARKED.c.producer == self.producer)
        return set(await tx.db.scalars(query.distinct()))

    async def _park(self, tx: Tx, batch: Iterable[_Numbered]) -> None:
        parked = []
        for sequence, event, _ in batch:
            parked.append(
                Parked(
                    producer=self.producer,
                    sequence=sequence,
                    merchant_id=event.merchant_id,
                    subject_id=event.subject_id,
                    event=event.SerializeToString(),
                )
            )
            # A case about a case would never end.
            if not event.type.startswith("case."):
                detail = f"{event.type}, event {sequence} of {self.producer}, cannot be applied."
                tx.raise_case("PARKED_EVENT", self._case_id(sequence), event, detail, 0)
        await PARKED.insert(tx, parked)

    def _case_id(self, sequence: int) -> str:
        return f"{self.producer}/{sequence}"

    async def _retry_parked(self) -> None:
        """A new release may take what the last one could not."""
        for subject_id in await self._database.transact(self._parked_subjects):
            try:
                await self._database.transact(partial(self._unpark, subject_id))
            except Exception as error:
                if is_transient(error):
                    raise
                log.exception("the events of %s stay parked", subject_id)

    async def _unpark(self, subject_id: str, tx: Tx) -> None:
        await self._lock_cursor(tx)
        mine = (PARKED.c.producer == self.producer, PARKED.c.subject_id == subject_id)
        for parked in await PARKED.select(tx, *mine):
            event = Event.FromString(parked.event)
            await self._handle(tx, [event])
            tx.clear_case("PARKED_EVENT", self._case_id(parked.sequence), event)
        await tx.db.execute(sa.delete(PARKED.sql).where(*mine))
