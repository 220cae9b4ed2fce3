"""How well reconciliation is going, for the API and as gauges."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Final

from sparelane.calendar import DAY
from sparelane.core.v1.core_pb2 import Concern
from sparelane.core.v1.runtime_pb2 import Counts, ReadCountsRequest
from sparelane.messages import optional_instant
from sparelane.provider.marks import CONFLICT, LATE
from sparelane.reconciler.v1 import measures_pb2 as pb
from sparelane.runtime import counts
from sparelane.runtime.database import Tx
from sparelane.runtime.gauges import Gauge, Reading, show_gauges
from sparelane.runtime.service import Service
from sparelane.runtime.validation import invalid
from sparelane_reconciler.kinds import HOUR, KINDS, kind_of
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
_CASES: Final = """
SELECT kind, count(*), count(escalated_at), sum(abs(amount_cents))
FROM cases WHERE state = 'OPEN' GROUP BY kind
"""

UNCERTAIN: Final = Gauge("uncertain.payments", "Payments that are uncertain.")
UNCERTAIN_AGE: Final = Gauge("uncertain.age", "For how long the oldest of them has been.", "s")
_OF_CASES: Final = (
    Gauge("cases.open", "Cases that are open."),
    Gauge("cases.escalated", "Those that are past their maximum age."),
    Gauge("cases.cents", "The money that open cases are about."),
)

_ByProvider = defaultdict[str, pb.Measures.Provider]


def count_case(tx: Tx, concern: Concern) -> None:
    """As a case opens, so that the daily look-ups which say the same again count nothing."""
    if concern.kind in _MISMATCHES:
        tx.count("mismatches", concern.provider, concern.cause)
    elif concern.kind in (CONFLICT, LATE):
        tx.count("impossible_transitions", concern.provider, concern.kind)


def serve_measures(service: Service, providers: list[str]) -> None:
    service.answer(pb.GetMeasuresRequest, partial(_get_measures, service))
    read = partial(service.database.transact, partial(_read_gauges, providers))
    show_gauges(service, [UNCERTAIN, UNCERTAIN_AGE, *_OF_CASES], read)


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


async def _read_gauges(providers: list[str], tx: Tx) -> Reading:
    found, reading = await _read_ages(tx), Reading()
    for provider in {*providers, *found}:
        spells = {(each.state, each.cause): each for each in found[provider].uncertain}
        for state, cause in ("UNKNOWN", "own"), *((state, "provider") for state in STATES):
            own, labels = (
                spells.get((state, cause)),
                {"provider": provider, "state": state, "cause": cause},
            )
            reading.append((UNCERTAIN, own.payments if own else 0, labels))
            reading.append((UNCERTAIN_AGE, own.oldest_age_seconds if own else 0, labels))
    cases = {row.kind: row[1:] for row in await tx.db.exec_driver_sql(_CASES)}
    for kind in KINDS.keys() | cases.keys():
        labels = {"kind": kind, "owner": kind_of(kind).owner}
        figures = zip(_OF_CASES, cases.get(kind, (0, 0, 0)), strict=True)
        reading += ((gauge, int(value), labels) for gauge, value in figures)
    return reading
