"""Brings a restored database forward, from the events that it has lost and the reconciler has kept.

They go back into the log under their old numbers, and are then gone through in the order and at
the times of their commits. What another service's events caused is done again by the usual
handlers. What a request, a timer or the provider caused is redone by handlers of its own. The
others have heard it all, so none of it is told again.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import groupby
from typing import Final, TypeVar

from google.protobuf.any_pb2 import Any as AnyMessage

from sparelane.core.v1.core_pb2 import Event, Events
from sparelane.core.v1.recovery_pb2 import ReadKeptEventsRequest, Requests, Restore
from sparelane.core.v1.runtime_pb2 import AuditEntry
from sparelane.messages import data_of, from_message, instant
from sparelane.runtime import audit_log, idempotency, log, parking
from sparelane.runtime.consumer import BATCH_EVENTS_MAX, Consumer, Handle, Handlers, Numbered
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import is_transient
from sparelane.runtime.faults import log as logger
from sparelane.runtime.service import Service
from sparelane.runtime.writes import REQUEST_DONE

T = TypeVar("T")

# In the place of an event that some service has read, and the witness has not.
_MISSING: Final = "log.missing"
_READ_SECONDS: Final = 600.0
_IDS_SHOWN_MAX: Final = 5


def witness_of(service: str) -> str:
    """The reconciler keeps every service's events. Of its own, the ledger keeps the requests."""
    return "ledger" if service == "reconciler" else "reconciler"


class Replay:
    def __init__(self, service: Service, tx: Tx) -> None:
        self.missing_events = 0
        self.lost_requests = 0
        self._service = service
        self._tx = tx
        self._redo = service.redo
        self._consumers = {each.producer: each for each in service.consumers}
        self._inputs: dict[str, deque[Numbered]] = {}

    async def run(self, heard: int) -> None:
        tx = self._tx
        _, head = await log.head(tx.db)
        tail = await self._read_tail(head, heard)
        await log.begin_epoch(tx.db, shared=head + len(tail))
        await log.Draft(tail).append_to(tx.db)
        for events in _by_commit(tail):
            await self._redo_commit(events)
        await self._redo.finish(tx)
        await self._redo.presume(tx)
        if producer := self._redo.acts_on:
            await self._take_the_rest(self._consumers[producer])

    async def _read_tail(self, head: int, heard: int) -> list[Event]:
        name, kept = self._service.name, dict[int, Event]()
        if heard > head:
            request = ReadKeptEventsRequest(producer=name, after_sequence=head)
            async for some in self._service.client.stream(
                request, Events, to=witness_of(name), timeout_seconds=_READ_SECONDS
            ):
                kept |= {event.sequence: event for event in some.events if event.sequence > head}
        numbers = range(head + 1, max(heard, head, *kept) + 1)
        self.missing_events = len(numbers) - len(kept)
        (empty := AnyMessage()).Pack(Restore(service=name))
        gap = partial(Event, type=_MISSING, subject_id="log", occurred_at=self._tx.now, data=empty)
        return [kept.get(number) or gap(sequence=number) for number in numbers]

    async def _redo_commit(self, events: list[Event]) -> None:
        first = events[0]
        if first.type == _MISSING:
            return
        now, cause = instant(first.occurred_at), first.cause
        if cause.producer in self._consumers:
            await self._apply_inputs(cause.producer, now, lambda e: e.sequence <= cause.sequence)
        # Taking in settings tells of nothing, so only its time says when it was done.
        if "gateway" in self._consumers:
            await self._apply_inputs(
                "gateway", now, lambda event: event.recorded_micros < first.recorded_micros
            )
        handlers = self._redo.after_inputs if cause.producer else self._redo.handlers
        for handle, run in _by_handler(handlers, events):
            await self._handle(handle, run, now)
        await self._note_requests([each for each in events if each.type == REQUEST_DONE])

    async def _waiting(self, consumer: Consumer) -> deque[Numbered]:
        if consumer.producer not in self._inputs:
            cursor = await consumer.lock_cursor(self._tx)
            self._inputs[consumer.producer] = deque(
                [each async for batch in consumer.read(cursor) for each in batch]
            )
        return self._inputs[consumer.producer]

    async def _apply_inputs(
        self, producer: str, now: datetime, was_read: Callable[[Event], bool]
    ) -> None:
        consumer = self._consumers[producer]
        waiting = await self._waiting(consumer)
        while waiting and was_read(waiting[0].event):
            batch: list[Numbered] = []
            while waiting and was_read(waiting[0].event) and len(batch) < BATCH_EVENTS_MAX:
                batch.append(waiting.popleft())
            await consumer.apply(batch, partial(self._quietly, now), self._tx.attempt)

    async def _take_the_rest(self, consumer: Consumer) -> None:
        """The service may have acted on these and been lost before anyone heard of it.

        So each is taken as at its own time, and what it leads to is presumed sent before the next
        kind of event, such as a recall, can take it for unsent.
        """
        for batch in _by_kind_and_time(await self._waiting(consumer), consumer):
            now = instant(batch[-1].event.occurred_at)
            await consumer.apply(batch, partial(self._tx.attempt, now=now), self._tx.attempt)
            await self._redo.presume(self._tx)

    async def _handle(self, handle: Handle, events: list[Event], now: datetime) -> None:
        """Parks an event that cannot be redone, which freezes the money that rests on it."""
        try:
            await self._quietly(now, lambda tx: handle(tx, events))
        except Exception as error:
            if is_transient(error):
                raise
            if len(events) > 1:
                await self._handle(handle, events[: len(events) // 2], now)
                await self._handle(handle, events[len(events) // 2 :], now)
                return
            logger.exception("event %d cannot be redone", events[0].sequence)
            await parking.park(self._tx, self._service.name, events, parking.name_of(error))

    async def _quietly(self, now: datetime, work: Callable[[Tx], Awaitable[T]]) -> T:
        async with self._tx.db.begin_nested():
            return await work(Tx(self._tx.db, now))

    async def _note_requests(self, events: list[Event]) -> None:
        """Puts the audit log back, and names each request whose effect is gone."""
        tx, entries, done = self._tx, [], []
        for request in (each for event in events for each in data_of(event, Requests).requests):
            entry = request.entry
            entries.append(from_message(audit_log.Entry, entry, about_ids=tuple(entry.about_ids)))
            if entry.call not in self._redo.calls:
                self.lost_requests += 1
                about = Event(merchant_id=entry.merchant_id, subject_id=entry.id)
                tx.raise_case("LOST_REQUEST", entry.id, about, _describe(entry), 0)
            elif request.key:
                done.append(idempotency.without_answer(request.key, request.digest, now=tx.now))
        await audit_log.AUDIT_LOG.insert(tx, entries, on_conflict="DO NOTHING")
        await idempotency.REMEMBERED.insert(tx, done, on_conflict="DO NOTHING")


def _describe(entry: AuditEntry) -> str:
    ids = ", ".join(entry.about_ids[:_IDS_SHOWN_MAX])
    more = ", and more in the audit log" if len(entry.about_ids) > _IDS_SHOWN_MAX else ""
    return (
        f"{entry.call}, acknowledged at {instant(entry.created_at):%Y-%m-%d %H:%M:%S} UTC, was lost"
        f" in a restore. Send it again. Items: {entry.count}.{f' Ids: {ids}{more}.' if ids else ''}"
    )


def _by_commit(tail: Sequence[Event]) -> Iterator[list[Event]]:
    """Commits with no cause, and at one instant, may come together."""
    start = 0
    while start < len(tail):
        first = tail[start]
        end, end_max = start + 1, min(start + (first.cause.events or BATCH_EVENTS_MAX), len(tail))
        while end < end_max and not tail[end].HasField("cause"):
            if tail[end].occurred_at != first.occurred_at or first.type == _MISSING:
                break
            end += 1
        yield list(tail[start:end])
        start = end


def _by_handler(handlers: Handlers, events: list[Event]) -> Iterator[tuple[Handle, list[Event]]]:
    handled = (
        (handle, event)
        for event in events
        for types, handle in handlers.items()
        if event.type in types
    )
    for handle, run in groupby(handled, key=lambda pair: pair[0]):
        yield handle, [event for _, event in run]


def _by_kind_and_time(waiting: deque[Numbered], consumer: Consumer) -> Iterator[list[Numbered]]:
    """Each batch ends with an event that the consumer wants. Any after the last are left."""
    batch: list[Numbered] = []
    end = 0
    for each in waiting:
        if consumer.wants(event := each.event):
            last = batch[end - 1].event if end else event
            is_other = (last.type, last.occurred_at) != (event.type, event.occurred_at)
            if is_other or end >= BATCH_EVENTS_MAX:
                yield batch[:end]
                batch = batch[end:]
            end = len(batch) + 1
        batch.append(each)
    if end:
        yield batch[:end]
