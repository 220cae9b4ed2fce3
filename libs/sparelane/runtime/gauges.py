"""Gauges that are read from the database, and only when someone collects them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Final

from opentelemetry.metrics import CallbackOptions, Observation

from sparelane.runtime.faults import log
from sparelane.runtime.metrics import METER
from sparelane.runtime.service import Service

# Inside the 10 seconds that Prometheus gives a scrape.
_READ_SECONDS_MAX: Final = 8
# One collection asks for each gauge in turn, and one reading answers them all.
_FRESH_SECONDS: Final = 0.5


class Gauge:
    def __init__(self, name: str, description: str, unit: str = "") -> None:
        self.name = name
        self.source: Callable[[], Reading] = list
        METER.create_observable_gauge(f"sparelane.{name}", [self._observe], unit, description)

    def _observe(self, options: CallbackOptions) -> list[Observation]:
        return [Observation(value, of) for gauge, value, of in self.source() if gauge is self]


# Give zeros too, or a chart would keep the last value of an outage that is over.
Reading = list[tuple[Gauge, float, Mapping[str, str]]]
Read = Callable[[], Awaitable[Reading]]


def show_gauges(service: Service, gauges: Sequence[Gauge], read: Read) -> None:
    """Only the leading replica shows them, so that a sum over replicas counts each thing once."""
    service.leads[f"gauge {gauges[0].name}"] = partial(_show, gauges, read)


async def _show(gauges: Sequence[Gauge], read: Read) -> None:
    loop, reading, stale_at = asyncio.get_running_loop(), Reading(), 0.0

    def latest() -> Reading:
        """Runs in the collecting thread."""
        nonlocal reading, stale_at
        if time.monotonic() > stale_at:
            reading = asyncio.run_coroutine_threadsafe(_try_to(read), loop).result()
            stale_at = time.monotonic() + _FRESH_SECONDS
        return reading

    try:
        for gauge in gauges:
            gauge.source = latest
        await loop.create_future()
    finally:
        for gauge in gauges:
            gauge.source = list


async def _try_to(read: Read) -> Reading:
    """A gauge that cannot be read is absent, which an alert tells from zero."""
    try:
        return await asyncio.wait_for(read(), _READ_SECONDS_MAX)
    except Exception as error:
        log.warning("gauges cannot be read: %r", error)
        return []
