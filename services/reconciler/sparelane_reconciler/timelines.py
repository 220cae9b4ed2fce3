"""Keeps every service's events by subject, and tells each subject's story from them."""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from typing import Any, Final

import sqlalchemy as sa
from google.protobuf import descriptor_pool, message_factory

from sparelane.batches import batches
from sparelane.core.v1.core_pb2 import Event, Events
from sparelane.core.v1.recovery_pb2 import ReadKeptEventsRequest
from sparelane.reconciler.v1.reconciler_pb2 import Timeline
from sparelane.refusal import Refusal
from sparelane.runtime import telemetry
from sparelane.runtime.auth import Caller
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.tables import holds_any
from sparelane_reconciler.store import CHAPTERS, Chapter

# Requests between services, whose effects have events of their own.
_UNTOLD: Final = (
    "case.raised",
    "case.cleared",
    "payment.",
    "collection.set_aside",
    "collection.taken_twice",
    "reservation.",
)
# One of requests can hold thousands of ids, and a message is limited to 32 MB.
_CHAPTERS_MAX: Final = 50
# Of a chapter. A story reads the whole of each chapter that it is in.
_SUBJECTS_MAX: Final = 20


async def keep_events(service: str, tx: Tx, events: list[Event]) -> None:
    by_subject = defaultdict(list)
    for event in events:
        by_subject[event.subject_id].append(event)
    chapters = []
    for subject_ids in batches(by_subject, _SUBJECTS_MAX):
        theirs = [event for each in subject_ids for event in by_subject[each]]
        chapters.append(
            Chapter(
                subject_ids=tuple(subject_ids),
                service=service,
                sequence=max(by_subject[each][-1].sequence for each in subject_ids),
                events=Events(events=theirs).SerializeToString(),
            )
        )
    await CHAPTERS.insert(tx, chapters)


async def read_kept(
    database: Database, caller: Caller, request: ReadKeptEventsRequest
) -> AsyncIterator[Events]:
    """One scan of the table. It is too rare to pay for an index on every event."""
    if caller.key_id != request.producer:
        raise Refusal("PERMISSION_DENIED", "PERMISSION_DENIED", "A service may read only its own.")
    c = CHAPTERS.c
    later = (c.service == request.producer, c.sequence > request.after_sequence)
    async with database.begin() as db:
        chapters = await db.stream_scalars(sa.select(c.events).where(*later))
        async for some in chapters.partitions(_CHAPTERS_MAX):
            # Joined, serialised messages read as one.
            yield Events.FromString(b"".join(some))


async def read_story(tx: Tx, subject_ids: Collection[str]) -> list[Timeline.Entry]:
    chapters = await CHAPTERS.select(tx, holds_any(CHAPTERS.c.subject_ids, subject_ids))
    told = [
        (chapter.service, event)
        for chapter in chapters
        for event in Events.FromString(chapter.events).events
        if event.subject_id in subject_ids and not event.type.startswith(_UNTOLD)
    ]
    told.sort(key=lambda each: (each[1].occurred_at.ToNanoseconds(), each[1].recorded_micros))
    return [_entry(service, event) for service, event in told]


def _entry(service: str, event: Event) -> Timeline.Entry:
    """Events' data agree on their field names, so a new type of event needs no code here."""
    data = _fields(event)
    return Timeline.Entry(
        type=event.type,
        occurred_at=event.occurred_at,
        service=service,
        about_id=data.get("id") or data.get("payment_id") or event.subject_id,
        state=data.get("state") or data.get("authorization", ""),
        reason=data.get("reason") or data.get("kind", ""),
        amount_cents=data.get("amount_cents"),
        trace_id=telemetry.trace_id(event.traceparent),
    )


def _fields(event: Event) -> dict[str, Any]:
    try:
        descriptor = descriptor_pool.Default().FindMessageTypeByName(event.data.TypeName())
    except KeyError:
        return {}  # From a newer release.
    data = message_factory.GetMessageClass(descriptor).FromString(event.data.value)
    fields = {}
    for field, value in data.ListFields():
        known = field.enum_type.values_by_number.get(value) if field.enum_type else None
        fields[field.name] = known.name if known else "" if field.enum_type else value
    return fields
