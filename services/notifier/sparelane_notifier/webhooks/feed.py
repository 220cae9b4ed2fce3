"""Writes the feed from the services' events, and reads it."""

from collections import defaultdict
from typing import Final

import msgspec

from sparelane.core.v1.core_pb2 import Event
from sparelane.json_shapes import writer
from sparelane.messages import instant, time_fields
from sparelane.notifier.v1 import webhooks_pb2 as pb
from sparelane.runtime.consumer import Handlers
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import page
from sparelane.runtime.sql import Statement, among
from sparelane.runtime.tables import constant
from sparelane_notifier.retention import refuse_archived
from sparelane_notifier.webhooks.catalogue import CATALOGUE, check_filters, types_matching
from sparelane_notifier.webhooks.store import (
    ENDPOINTS,
    FEED,
    QUEUE,
    FeedEvent,
    Queued,
    next_event_ids,
)

_ENABLED: Final = Statement(
    ENDPOINTS.query(among(ENDPOINTS.c.merchant_id), ENDPOINTS.c.state == "ENABLED")
)
_write: Final = writer(pb.FeedEvent.DESCRIPTOR)


def handlers(producer: str) -> Handlers:
    """Give these last: from here to its commit, a consumer holds up the feed's other writers."""
    return {tuple(name for name in CATALOGUE if CATALOGUE[name].producer == producer): append}


async def append(tx: Tx, events: list[Event]) -> None:
    """Queues each event for the endpoints that want it."""
    # Some cases are no merchant's.
    if not (events := [each for each in events if each.merchant_id]):
        return
    merchants = {event.merchant_id for event in events}
    listeners = defaultdict(list)
    for endpoint in await ENDPOINTS.fetch(tx, _ENABLED, values=merchants):
        for event_type in types_matching(endpoint.event_types):
            listeners[endpoint.merchant_id, event_type].append(endpoint.id)

    rows = [
        FeedEvent(
            id=event_id,
            merchant_id=event.merchant_id,
            subject_id=event.subject_id,
            type=event.type,
            occurred_at=instant(event.occurred_at),
            data=event.data.value,
        )
        for event_id, event in zip(await next_event_ids(tx, len(events)), events, strict=True)
    ]
    queued = [
        Queued(event_id=row.id, endpoint_id=to, merchant_id=row.merchant_id, send_at=tx.now)
        for row in rows
        for to in listeners.get((row.merchant_id, row.type), ())
    ]
    await FEED.insert(tx, rows)
    await QUEUE.insert(tx, queued)


def _message(event: FeedEvent) -> pb.FeedEvent:
    message = pb.FeedEvent(id=event.id, type=event.type, timestamp=time_fields(event.occurred_at))
    message.data.type_url = f"type.googleapis.com/{CATALOGUE[event.type].data.DESCRIPTOR.full_name}"
    message.data.value = event.data
    return message


def body_of(event: FeedEvent) -> bytes:
    """The same JSON as the event has in the feed."""
    return msgspec.json.encode(_write(_message(event)))


async def list_events(tx: Tx, request: pb.ListEventsRequest) -> pb.ListEventsResponse:
    if request.type and (refusal := check_filters("type", [request.type])):
        raise refusal
    events, cursor = await page(
        tx,
        FEED,
        request,
        after=lambda event_id: FEED.c.id > event_id,
        type=lambda name: FEED.c.type.in_([constant(t) for t in sorted(types_matching([name]))]),
        bill_id=lambda bill_id: FEED.c.subject_id == bill_id,
    )
    await refuse_archived(tx, request)
    return pb.ListEventsResponse(data=map(_message, events), next_cursor=cursor)
