"""All that the feed and webhooks serve, consume and run."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sparelane.notifier.v1 import webhooks_pb2 as pb
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.merchants import await_merchants
from sparelane.runtime.service import Service
from sparelane_notifier.webhooks import deliveries, endpoints, feed
from sparelane_notifier.webhooks.sender import Sender
from sparelane_notifier.webhooks.signing import Keyring
from sparelane_notifier.webhooks.store import DELIVERIES, FEED, IN_FLIGHT, SENDS


def serve_webhooks(service: Service, gateway: Consumer) -> None:
    """The caller consumes `bills`, which notices need too."""
    keyring = Keyring(service.secret("webhook secrets"))
    service.history += [FEED, DELIVERIES]
    for producer in "attempts", "payouts", "reconciler":
        service.consume(producer, feed.handlers(producer))

    service.read(pb.ListEventsRequest, feed.list_events)
    service.read(pb.GetWebhookEndpointRequest, endpoints.get_endpoint)
    service.read(pb.ListWebhookEndpointsRequest, endpoints.list_endpoints)
    service.read(pb.ListWebhookDeliveriesRequest, deliveries.list_deliveries)
    service.write(pb.ResendEventRequest, deliveries.resend, batch=pb.BatchResendEventsRequest)

    changes = endpoints.Endpoints(keyring, sandbox=service.settings.sandbox)
    known = partial(await_merchants, service.database, gateway)
    service.write(pb.CreateWebhookEndpointRequest, changes.create, prepare=known)
    verbs: list[tuple[Any, Callable[..., Any]]] = [
        (pb.UpdateWebhookEndpointRequest, changes.update),
        (pb.RotateWebhookSecretRequest, changes.rotate),
        (pb.DisableWebhookEndpointRequest, endpoints.disable),
        (pb.EnableWebhookEndpointRequest, endpoints.enable),
        (pb.DeleteWebhookEndpointRequest, endpoints.delete),
    ]
    for request, decide in verbs:
        service.write(request, partial(endpoints.apply, decide))

    sender = Sender(service, keyring)
    service.on_start.append(sender.start)
    service.loops[SENDS.name] = sender.run
    service.on_drain.append(sender.drain)
    service.next_due[SENDS.name] = SENDS.earliest
    service.figures["calls_in_flight"] = IN_FLIGHT
