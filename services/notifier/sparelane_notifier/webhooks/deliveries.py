"""The log of tries, what follows from each, and resending."""

from collections.abc import Mapping, Sequence

from sparelane.messages import to_message
from sparelane.notifier.v1 import webhooks_pb2 as pb
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import is_owned, page
from sparelane.runtime.writes import Command
from sparelane_notifier.webhooks.policy import Answer, next_try_at
from sparelane_notifier.webhooks.store import (
    DELIVERIES,
    ENDPOINTS,
    FEED,
    QUEUE,
    Delivery,
    Key,
    Queued,
    queue_afresh,
)


async def record(tx: Tx, tried: Sequence[tuple[Queued, Answer]]) -> None:
    """The rows have been taken off the queue. Those with a try to come go back on it."""
    deliveries, again = [], []
    for queued, answer in tried:
        tries = queued.tries + 1
        next_at = next_try_at(answer, queued.endpoint_id, tries=tries, now=tx.now)
        if next_at:
            again.append(replace(queued, tries=tries, send_at=next_at, claimed_by=None))
        deliveries.append(
            Delivery(
                merchant_id=queued.merchant_id,
                endpoint_id=queued.endpoint_id,
                event_id=queued.event_id,
                number=tries,
                outcome=answer.outcome,
                http_status=answer.http_status,
                duration_ms=answer.duration_ms,
                tried_at=tx.now,
                next_try_at=next_at,
            )
        )
    await DELIVERIES.insert(tx, deliveries)
    await QUEUE.insert(tx, again)


async def disable_gone(tx: Tx, urls: Mapping[str, str]) -> None:
    """`urls` has the URL that answered 410, by endpoint. One that has moved since is spared."""
    endpoints = (await ENDPOINTS.by_id(tx, urls, lock=True)).values()
    gone = [each for each in endpoints if each.url == urls[each.id]]
    await ENDPOINTS.update(tx, [replace(each, state="DISABLED", reason="GONE") for each in gone])


async def resend(
    tx: Tx, commands: list[Command[pb.ResendEventRequest]]
) -> list[pb.Resend | Refusal]:
    requests = [command.request for command in commands]
    endpoints = await ENDPOINTS.by_id(tx, (each.endpoint_id for each in requests))
    # Locked, so that none is archived before it is queued.
    events = await FEED.by_id(tx, (each.event_id for each in requests), lock=True)
    rows: dict[Key, Queued] = {}

    def add(request: pb.ResendEventRequest) -> pb.Resend | Refusal:
        endpoint, event = endpoints.get(request.endpoint_id), events.get(request.event_id)
        if not is_owned(endpoint, request.merchant_id):
            return not_found("endpoint", request.endpoint_id)
        if event is None or event.merchant_id != endpoint.merchant_id:
            return not_found("event", request.event_id)
        if endpoint.state != "ENABLED":
            return Refusal("FAILED_PRECONDITION", "ENDPOINT_DISABLED", "Enable the endpoint first.")
        queued = Queued(
            event_id=event.id,
            endpoint_id=endpoint.id,
            merchant_id=event.merchant_id,
            send_at=tx.now,
        )
        rows[queued.key] = queued
        return to_message(pb.Resend, queued)

    results = list(map(add, requests))
    await queue_afresh(tx, [rows[key] for key in sorted(rows)])
    return results


async def list_deliveries(
    tx: Tx, request: pb.ListWebhookDeliveriesRequest
) -> pb.ListWebhookDeliveriesResponse:
    deliveries, cursor = await page(tx, DELIVERIES, request)
    events = await FEED.by_id(tx, (delivery.event_id for delivery in deliveries))
    types = {event.id: event.type for event in events.values()}
    data = [to_message(pb.WebhookDelivery, d, event_type=types.get(d.event_id)) for d in deliveries]
    return pb.ListWebhookDeliveriesResponse(data=data, next_cursor=cursor)
