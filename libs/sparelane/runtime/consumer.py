"""Applies another service's log exactly once and in order."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Mapping
from contextlib import suppress
from functools import partial
from typing import Final

from sparelane.core.v1.core_pb2 import Cause, Event, Events, LogEntry
from sparelane.core.v1.runtime_pb2 import ReadEventsRequest
from sparelane.refusal import Refusal
from sparelane.rows import Row, replace
from sparelane.runtime import logs, parking
from sparelane.runtime.client import Client
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.faults import is_transient, log, wait
from sparelane.runtime.log import is_intact, may_cross
from sparelane.runtime.parking import PARKED, Parked
from sparelane.runtime.tables import Table
from sparelane.runtime.writes import REQUEST_DONE

Handle = Callable[[Tx, list[Event]], Awaitable[None]]
Handlers = Mapping[tuple[str, ...], Handle]
Transact = Callable[[Callable[[Tx], Awaitable[None]]], Awaitable[None]]

# Those of later releases too, so only for a handler that reads no payload.
ANY_TYPE: Final = "*"
BATCH_EVENTS_MAX: Final = 2000
# Entries beyond these are dropped, and read from the producer when their turn comes.
INBOX_BYTES_MAX: Final = 32 * 2**20
INBOX_ENTRIES_MAX: Final = 256
SILENCE_SECONDS: Final = 5.0
# A silence is borne this many times as long if the broker is up and had missed nothing in the last.
_TRUSTED_TIMES: Final = 4
# A transaction costs about as much as a hundred events. After a batch of this size more are on
# their way, so it pays to let them gather. A quiet system never waits.
_BUSY_EVENTS: Final = 100
_GATHER_SECONDS: Final = 0.25
# So many commits for callers in so short a time are a stream. A transaction in every service for
# each would take most of the CPU from those callers, so events gather for as long, or until a lull.
_STREAM_REQUESTS: Final = 8
_STREAM_SECONDS: Final = 0.5
_LULL_SECONDS: Final = 0.05


class Cursor(Row):
    producer: str
    epoch: str = ""
    sequence: int = 0
    # Of the entry that holds event `sequence`.
    digest: bytes = b""


CURSORS: Final = Table("cursors", Cursor, key=["producer"])


class Numbered(Row):
    event: Event
    entry: LogEntry


class _Gap(Exception):
    pass


class LogDiverged(Exception):
    """The producer's log is not the one that was being read, as when its database is made anew."""


def of_types(events: list[Event], types: Container[str]) -> list[Event]:
    return events if ANY_TYPE in types else [event for event in events if event.type in types]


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
        self._handlers: list[tuple[tuple[str, ...], Handle]] = []
        self.types: set[str] = set()
        self.add(handlers)
        self._inbox: deque[LogEntry] = deque(maxlen=INBOX_ENTRIES_MAX)
        self._arrived = asyncio.Event()
        self._is_fed = False
        self._missed = asyncio.Event()
        self._request_times = deque([-math.inf], maxlen=_STREAM_REQUESTS)
        self._epoch = ""

    def add(self, handlers: Handlers) -> None:
        self._handlers += handlers.items()
        self.types.update(*handlers)

    async def start(self, tx: Tx) -> None:
        await CURSORS.insert(tx, [Cursor(producer=self.producer)], on_conflict="DO NOTHING")

    def deliver(self, entry: LogEntry) -> None:
        """Entries may be lost, repeated, out of order or damaged."""
        if not is_intact(entry):
            return
        self._inbox.append(entry)
        # Small entries are bounded by their count, and need no adding up.
        if len(entry.events) > INBOX_BYTES_MAX // INBOX_ENTRIES_MAX:
            size = sum(len(each.events) for each in self._inbox)
            while size > INBOX_BYTES_MAX:
                size -= len(self._inbox.popleft().events)
        self._arrived.set()

    async def until_missed(self) -> None:
        """For a subscription to await. Returns once the producer has had events that never came."""
        self._missed.clear()
        self._is_fed = True
        try:
            await self._missed.wait()
        finally:
            self._is_fed = False
            # Cuts a long wait short.
            self._arrived.set()

    async def run(self) -> None:
        await self._retry_parked()
        silent, at_head = True, None
        while True:
            at_head = await self._ask_producer(at_head) if silent else None
            self._arrived.clear()
            while self._inbox:
                batch = self._take(self._inbox)
                # The broker may hold another log's entries. Only the producer names the epoch.
                if batch[0].entry.epoch == self._epoch:
                    with suppress(_Gap):
                        await self._apply(batch)
                        if len(batch) < BATCH_EVENTS_MAX:
                            await self._let_events_gather(batch)
                        continue
                await self.catch_up()
            times = _TRUSTED_TIMES if at_head and self._is_fed else 1
            silent = not await wait(self._arrived, SILENCE_SECONDS * times)

    async def _ask_producer(self, at_head: Cursor | None) -> Cursor | None:
        """Gives the cursor if nothing is new. While that lasts, asking costs no transaction."""
        with suppress(Refusal):
            cursor = at_head or await self._database.transact(self.lock_cursor)
            has_news = False
            async for batch in self.read(cursor):
                await self._apply(batch)
                has_news = True
            if not has_news:
                return cursor
            self._missed.set()
        return None

    async def _let_events_gather(self, applied: list[Numbered]) -> None:
        clock = asyncio.get_running_loop().time
        now = clock()
        self._request_times += (now for each in applied if each.event.type == REQUEST_DONE)
        if self._request_times[0] > now - _STREAM_SECONDS:
            # Many callers at once commit together, and so less often.
            lull = max(_GATHER_SECONDS * min(len(applied) / _BUSY_EVENTS, 1), _LULL_SECONDS)
            while clock() < now + _STREAM_SECONDS and await wait(self._arrived, lull):
                pass
        elif len(applied) >= _BUSY_EVENTS:
            await asyncio.sleep(_GATHER_SECONDS)

    async def try_to_catch_up(self) -> None:
        # A producer that is down writes nothing.
        with suppress(Refusal):
            await self.catch_up()

    async def catch_up(self) -> None:
        """Applies all that the producer has committed, without the broker."""
        async for batch in self.read(await self._database.transact(self.lock_cursor)):
            await self._apply(batch)

    async def read(self, cursor: Cursor) -> AsyncIterator[list[Numbered]]:
        request = ReadEventsRequest(after_sequence=cursor.sequence)
        entries: deque[LogEntry] = deque()
        async for entry in self._client.stream(request, LogEntry, to=self.producer):
            entries.append(entry)
            if entry.last_sequence - entries[0].first_sequence >= BATCH_EVENTS_MAX:
                yield self._take(entries)
        while entries:
            yield self._take(entries)

    async def lock_cursor(self, tx: Tx) -> Cursor:
        (cursor,) = await CURSORS.having(tx, "producer", [self.producer], lock=True)
        self._epoch = cursor.epoch
        return cursor

    def wants(self, event: Event) -> bool:
        return bool(of_types([event], self.types))

    @staticmethod
    def _take(entries: deque[LogEntry]) -> list[Numbered]:
        """The events of the first entries that follow on from each other."""
        batch: list[Numbered] = []
        while entries and len(batch) < BATCH_EVENTS_MAX:
            if batch and entries[0].previous_digest != batch[-1].entry.digest:
                break
            entry = entries.popleft()
            events = Events.FromString(entry.events).events
            for sequence, event in enumerate(events, entry.first_sequence):
                event.sequence = sequence
                batch.append(Numbered(event=event, entry=entry))
        return batch

    async def _apply(self, batch: list[Numbered]) -> None:
        await self.apply(batch, self._database.transact, self._database.transact)

    async def apply(self, batch: list[Numbered], transact: Transact, park_by: Transact) -> None:
        """Splits a batch that fails until the bad event is alone, and parks that."""
        try:
            await transact(partial(self._commit, batch, ""))
        except (_Gap, LogDiverged):
            raise
        except Exception as error:
            if is_transient(error):
                raise
            if len(batch) > 1:
                await self.apply(batch[: len(batch) // 2], transact, park_by)
                await self.apply(batch[len(batch) // 2 :], transact, park_by)
                return
            event = batch[0].event
            log.exception(
                "event %d of %s is parked", event.sequence, self.producer, extra=logs.about(event)
            )
            await park_by(partial(self._commit, batch, parking.name_of(error)))

    async def _commit(self, batch: list[Numbered], error: str, tx: Tx) -> None:
        """With an `error`, the batch's one event is parked."""
        cursor = await self.lock_cursor(tx)
        epoch = batch[0].entry.epoch
        if cursor.epoch.partition("@")[0] not in ("", epoch.partition("@")[0]):
            raise LogDiverged(f"{self.producer} has begun another log")
        if not (batch := batch[max(cursor.sequence + 1 - batch[0].event.sequence, 0) :]):
            return
        event, entry = batch[0].event, batch[0].entry
        if event.sequence != cursor.sequence + 1:
            raise _Gap
        link = entry.previous_digest if event.sequence == entry.first_sequence else entry.digest
        is_restored = cursor.epoch != entry.epoch and may_cross(
            cursor.epoch, entry.epoch, at=cursor.sequence
        )
        if link != cursor.digest and not is_restored:
            raise LogDiverged(f"event {event.sequence} of {self.producer} does not follow the last")

        if wanted := of_types([each.event for each in batch], self.types):
            held = {event.subject_id} if error else await parking.parked_subjects(self.producer, tx)
            if held:
                waiting = (each for each in wanted if each.subject_id in held)
                await parking.park(tx, self.producer, waiting, error)
                wanted = [each for each in wanted if each.subject_id not in held]
            await self._handle(wanted, tx)
        event, entry = batch[-1].event, batch[-1].entry
        tx.cause = Cause(producer=self.producer, sequence=event.sequence)
        moved = Cursor(
            producer=self.producer, epoch=entry.epoch, sequence=event.sequence, digest=entry.digest
        )
        await CURSORS.update(tx, [moved])

    async def _handle(self, events: list[Event], tx: Tx) -> None:
        tx.trace.follow(events)
        for types, handle in self._handlers:
            if matching := of_types(events, types):
                await handle(tx, matching)

    async def _retry_parked(self) -> None:
        """A new release may take what the last one could not."""
        transact = self._database.transact
        for subject_id in await transact(partial(parking.parked_subjects, self.producer)):
            await transact(partial(self.unpark, subject_id))

    async def unpark(self, subject_id: str, tx: Tx) -> tuple[int, Parked | None]:
        """Applies the subject's events in order. Gives how many, and the one that failed."""
        await self.lock_cursor(tx)
        mine = (PARKED.c.producer == self.producer, PARKED.c.subject_id == subject_id)
        waiting = await PARKED.select(tx, *mine)
        for applied, parked in enumerate(waiting):
            try:
                await tx.attempt(partial(self._handle, [Event.FromString(parked.event)]))
            except Exception as error:
                if is_transient(error):
                    raise
                log.exception("event %s stays parked", parked.id)
                await PARKED.update(tx, [blocker := replace(parked, error=parking.name_of(error))])
                return applied, blocker
            await parking.release(tx, parked)
        return len(waiting), None
