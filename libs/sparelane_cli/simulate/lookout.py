"""Knows when each service next has work."""

from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from sparelane.runtime.service import Service
from sparelane_cli.simulate.cluster import Cluster

# By the names of a service's timers.
_queries: dict[tuple[str, ...], str] = {}


def _query(service: Service) -> str:
    """Status gives only a service's earliest timer, and costs many times as much."""
    if (names := (service.name, *service.next_due)) not in _queries:
        in_flight = service.figures.get("calls_in_flight", sa.literal(0))
        query = sa.select(in_flight, *service.next_due.values())
        dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
        _queries[names] = str(
            query.compile(dialect=dialect, compile_kwargs={"literal_binds": True})
        )
    return _queries[names]


class Lookout:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._timers: dict[str, dict[str, datetime]] = {}
        self._in_flight: dict[str, int] = {}

    def next_timer_at(self) -> datetime | None:
        times = (at for timers in self._timers.values() for at in timers.values())
        return min((at for at in times if at > self._cluster.fate.now), default=None)

    def due(self, name: str) -> list[str]:
        now = self._cluster.fate.now
        return [timer for timer, at in self._timers.get(name, {}).items() if at <= now]

    def busy(self) -> list[str]:
        """A consumer that has missed an event is not waited for. It catches up when it notices."""
        current = self._cluster.current
        starting = [name for name, process in current.items() if not process.is_serving]
        calling = [name for name, count in self._in_flight.items() if count]
        return [*starting, *calling, *(timer for name in current for timer in self.due(name))]

    def wake_due(self) -> None:
        """Time stands between steps, so no timer would wake by itself."""
        for name, process in self._cluster.current.items():
            process.service.session.wake(*self.due(name))

    async def look(self) -> None:
        """Reads the timers of each service that has run a transaction since the last look."""
        cluster = self._cluster
        async with cluster.scheduler.turn():
            for name, process in cluster.current.items():
                if name in cluster.stirred and process.is_serving:
                    cluster.stirred.remove(name)
                    service = process.service
                    row = await cluster.stores[name].driver.fetchrow(_query(service))
                    self._in_flight[name], *times = row
                    timers = zip(service.next_due, times, strict=True)
                    self._timers[name] = {timer: at for timer, at in timers if at}
