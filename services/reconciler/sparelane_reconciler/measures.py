"""How well reconciliation is going, for the API and as gauges."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Final

from opentelemetry.metrics import CallbackOptions, Observation

from sparelane.calendar import DAY
from sparelane.core.v1.core_pb2 import Concern
from sparelane.core.v1.runtime_pb2 import Counts, ReadCountsRequest
from sparelane.messages import optional_instant
from sparelane.provider.marks import CONFLICT, LATE
from sparelane.reconciler.v1 import measures_pb2 as pb
from sparelane.runtime import counts
from sparelane.runtime.database import Tx
from sparelane.runtime.metrics import METER
from sparelane.runtime.service import Service
from sparelane.runtime.validation import invalid
from sparelane_reconciler.kinds import HOUR
from sparelane_reconciler.spells import STATES

USUAL_RANGE: Final = 30 * DAY
RANGE_MAX: Final = 366 * DAY
_MISMATCHES: Final = ("MISMATCH", "WRONG_TENANT", "REUSED_REFERENCE")

_AGES: Final = """
SELECT provider, state, cause, count(*) AS payments, sum(amount_cents)::bigint AS amount_cents,
    percentile_disc(0.5) WITHIN GROUP (ORDER BY age) AS median_age_seconds,
    max(age) AS oldest_age_seconds
FROM spells, greatest(extract(epoch FROM $1 - began_at)::bigint, 0) age
WHERE ended_at IS NULL GROUP BY 1, 2, 3 ORDER BY 1, 2, 3
"""
_RESOLUTIONS: Final = """
SELECT provider, coalesce(cause, 'all') AS cause, count(*) AS resolved,
    percentile_disc(0.95) WITHIN GROUP (
        ORDER BY extract(epoch FROM ended_at - began_at)::bigint
    ) AS p95_seconds
FROM spells WHERE ended_at >= $1 AND ended_at < $2 GROUP BY provider, ROLLUP (cause) ORDER BY 1, 2
"""

_ByProvider = defaultdict[str, pb.Measures.Provider]


def count_case(tx: Tx, concern: Concern) -> None:
    """As a case opens, so that the daily look-ups which say the same again count nothing."""
    if concern.kind in _MISMATCHES:
        tx.count("mismatches", concern.provider, concern.cause)
    elif concern.kind in (CONFLICT, LATE):
        tx.count("impossible_transitions", concern.provider, concern.kind)


def serve_measures(service: Service, providers: list[str]) -> None:
    service.answer(pb.GetMeasuresRequest, partial(_get_measures, service))
    gauges = _Gauges(service, providers)
    service.leads["gauges"] = gauges.show
    for name, unit, field, description in (
        ("payments", "", "payments", "Payments that are uncertain."),
        ("age", "s", "oldest_age_seconds", "For how long the oldest of them has been."),
    ):
        METER.create_observable_gauge(
            f"sparelane.uncertain.{name}", [partial(gauges.observe, field)], unit, description
        )


def _range(request: pb.GetMeasuresRequest, *, now: datetime) -> tuple[datetime, datetime]:
    before = optional_instant(request, "before") or counts.hour_of(now) + HOUR
    since = optional_instant(request, "since") or before - USUAL_RANGE
    if not since < before <= since + RANGE_MAX:
        raise invalid([f"since: must be earlier than `before`, by {RANGE_MAX.days} days at most"])
    return counts.hour_of(since), counts.hour_of(before + HOUR - HOUR.resolution)


async def _read_ages(tx: Tx) -> _ByProvider:
    found = _ByProvider(pb.Measures.Provider)
    for row in map(dict, (await tx.db.exec_driver_sql(_AGES, (tx.now,))).mappings()):
        found[row.pop("provider")].uncertain.add(**row)
    return found


async def _get_measures(service: Service, request: pb.GetMeasuresRequest) -> pb.Measures:
    since, before = _range(request, now=await service.database.now())
    asked = ReadCountsRequest(since=since, before=before)

    async def read(tx: Tx) -> tuple[_ByProvider, Counts]:
        found = await _read_ages(tx)
        ended = await tx.db.exec_driver_sql(_RESOLUTIONS, (since, before))
        for row in map(dict, ended.mappings()):
            found[row.pop("provider")].resolution.add(**row)
        return found, await counts.read(tx.db, asked)

    found, counted = await service.database.transact(read)
    for owner in "attempts", "payouts":
        counted.MergeFrom(await service.client.call(asked, Counts, to=owner, wait_for_ready=True))
    totals: defaultdict[str, defaultdict[str, Counter[str]]]
    totals = defaultdict(lambda: defaultdict(Counter))
    for each in counted.counts:
        totals[each.provider][each.measure][each.label] += each.total
    names = [n for n in sorted(found.keys() | totals.keys()) if request.provider in ("", n)]
    for name in names:
        found[name].MergeFrom(_from_counts(name, totals[name]))
    return pb.Measures(since_at=since, before_at=before, providers=[found[n] for n in names])


def _from_counts(provider: str, totals: Mapping[str, Counter[str]]) -> pb.Measures.Provider:
    webhooks, duplicates = totals["webhooks"].total(), totals["webhooks"]["duplicate"]
    fields = sorted(totals["mismatches"].items())
    return pb.Measures.Provider(
        provider=provider,
        webhooks=webhooks,
        duplicate_webhooks=duplicates,
        duplicate_rate_bps=duplicates * 10_000 // max(webhooks, 1),
        impossible_transitions=totals["impossible_transitions"].total(),
        mismatched_fields=[pb.Measures.Mismatch(field=field, count=n) for field, n in fields],
        manual_corrections=totals["manual_corrections"].total(),
        provider_failures=totals["failed_calls"]["provider"],
        own_failures=totals["failed_calls"]["own"],
    )


class _Gauges:
    """Only the leading replica shows them, so that a sum over replicas counts each payment once."""

    def __init__(self, service: Service, providers: list[str]) -> None:
        self._database = service.database
        self._providers = providers
        self._loop: asyncio.AbstractEventLoop | None = None

    async def show(self) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            await self._loop.create_future()
        finally:
            self._loop = None

    def observe(self, field: str, options: CallbackOptions) -> Iterator[Observation]:
        """Runs in the exporter's thread, so the query is made only when there is an export."""
        if not (loop := self._loop):
            return
        reading = asyncio.run_coroutine_threadsafe(self._database.transact(_read_ages), loop)
        found = reading.result(options.timeout_millis / 1000)
        for provider in {*self._providers, *found}:
            ages = {(a.state, a.cause): getattr(a, field) for a in found[provider].uncertain}
            # Zeros too, or a chart would keep the last value of an outage that is over.
            for state, cause in ("UNKNOWN", "own"), *((state, "provider") for state in STATES):
                about = {"provider": provider, "state": state, "cause": cause}
                yield Observation(ages.get((state, cause), 0), about)
