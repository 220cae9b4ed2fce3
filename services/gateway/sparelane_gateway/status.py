"""Every service's status, for operators and as gauges. A service that is down cannot say so."""

from functools import partial
from typing import Final

from sparelane.gateway.v1.gateway_pb2 import GetStatusRequest
from sparelane.messages import instant, optional_instant
from sparelane.runtime.client import Client
from sparelane.runtime.gauges import Gauge, Reading, show_gauges
from sparelane.runtime.service import Service
from sparelane.runtime.sweeps import survey

UP: Final = Gauge("service.up", "1 if the service answers the gateway.")
RESTORED: Final = Gauge("restore.waiting", "1 while its restored database waits to be accepted.")
LAG: Final = Gauge("events.lag", "A producer's events that the service has yet to apply.")
APPLIED: Final = Gauge("events.applied", "How far it has applied the producer's log.")
PARKED: Final = Gauge("events.parked", "Events that it cannot apply.")
OVERDUE: Final = Gauge("timers.overdue", "How long ago its oldest waiting work fell due.", "s")
IN_FLIGHT: Final = Gauge("provider.calls.in_flight", "Calls whose answers are not yet stored.")


def serve_status(service: Service) -> None:
    service.answer(GetStatusRequest, lambda _: survey(service.client))
    gauges = UP, RESTORED, LAG, APPLIED, PARKED, OVERDUE, IN_FLIGHT
    show_gauges(service, gauges, partial(_read, service.client))


async def _read(client: Client) -> Reading:
    services = (await survey(client)).services
    reading: Reading = [(UP, int(each.up), {"component": each.service}) for each in services]
    up = [each.figures for each in services if each.up]
    heads = {status.service: status.head for status in up}
    for status in up:
        own, now = {"component": status.service}, instant(status.now_at)
        overdue = now - min(optional_instant(status, "next_timer_at") or now, now)
        reading += [
            (RESTORED, int(status.HasField("restore_found_at")), own),
            (PARKED, status.parked_events, own),
            (OVERDUE, overdue.total_seconds(), own),
            (IN_FLIGHT, status.calls_in_flight, own),
        ]
        for cursor in (each for each in status.cursors if each.producer in heads):
            pair = own | {"producer": cursor.producer}
            lag = max(heads[cursor.producer] - cursor.sequence, 0)
            reading += [(LAG, lag, pair), (APPLIED, cursor.sequence, pair)]
    return reading
