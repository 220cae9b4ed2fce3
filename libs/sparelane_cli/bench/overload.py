"""`bench overload`: what a stack serves when it is offered ten times what it can."""

import asyncio
import itertools
import statistics
import time
from collections import Counter
from typing import Final

import aiohttp
import asyncpg
import msgspec

from sparelane_cli.bench.lifecycle import DUE, START
from sparelane_cli.bench.usage import measuring
from sparelane_cli.progress import say
from sparelane_cli.rehearsal import Payer, Rehearsal, rehearse
from sparelane_cli.rest import Api

_TIMES: Final = 10
_BATCH_BILLS: Final = 100
# Enough to keep the stack busy, and well inside one key's room.
_CALLERS: Final = 16
_PERIODS: Final = 4
_QUIET_PAUSE_SECONDS: Final = 0.1
# Bounds the load's own memory and sockets.
_CONNECTIONS_MAX: Final = 900


class OverloadResult(msgspec.Struct, kw_only=True):
    """Rates are of bills."""

    # Served under overload, and when the stack is only kept busy.
    per_second: float
    baseline_per_second: float
    ratio: float
    violations: int
    offered_per_second: float
    recovered_per_second: float
    # From the end of the overload until every service has caught up.
    recovery_seconds: float
    # Batches, by HTTP status. 0 is no answer.
    statuses: dict[int, int]
    # Medians.
    served_ms: int
    refused_ms: int
    # Another merchant's single bills, meanwhile.
    quiet_statuses: dict[int, int]
    quiet_ms: int
    # Of all the services together, in each quarter of the overload.
    peak_memory_mb: list[int]


class _Load:
    """One merchant's new bills. No request is sent again, so each has one outcome."""

    def __init__(self, http: aiohttp.ClientSession, merchant: Api, batch_bills: int) -> None:
        self._http, self._merchant = http, merchant
        self._numbers = itertools.count()
        terms = {"amount_cents": 10_000, "due_date": DUE}
        bills = [
            {"external_id": f"BATCH-{n}", "customer_reference": str(n), **terms}
            for n in range(batch_bills)
        ]
        self._body = msgspec.json.encode({"bills": bills})
        self.batch_bills = batch_bills
        # Each answer's status, and how long it took.
        self.answers: list[tuple[int, float]] = []

    async def send(self) -> None:
        body, started = self._body.replace(b"BATCH", b"%d" % next(self._numbers)), time.monotonic()
        url, key = f"{self._merchant.url}/v1/bills/batch", self._merchant.key
        headers = {"Authorization": f"Bearer {key}"}
        try:
            async with self._http.post(url, data=body, headers=headers) as response:
                await response.read()
                status = response.status
        except aiohttp.ClientError:
            status = 0
        self.answers.append((status, time.monotonic() - started))

    def statuses(self, since: int = 0) -> Counter[int]:
        return Counter(status for status, _ in self.answers[since:])

    def median_ms(self, wanted: int, since: int = 0) -> int:
        seconds = [took for status, took in self.answers[since:] if status == wanted]
        return round(statistics.median(seconds or [0]) * 1000)

    async def keep_busy(self, seconds: float) -> float:
        """Each caller waits for its answer before it sends again. Gives bills a second."""

        async def call() -> None:
            while time.monotonic() < started + seconds:
                await self.send()

        started, since = time.monotonic(), len(self.answers)
        await asyncio.gather(*(call() for _ in range(_CALLERS)))
        return self.statuses(since)[200] * self.batch_bills / (time.monotonic() - started)

    async def offer(self, calls: asyncio.TaskGroup, per_second: float, seconds: float) -> None:
        """Sends so many batches a second, whatever has become of the earlier ones."""
        started, sent = time.monotonic(), 0
        while (passed := time.monotonic() - started) < seconds:
            while sent <= passed * per_second:
                calls.create_task(self.send())
                sent += 1
            await asyncio.sleep(min(1 / per_second, seconds - passed))


async def bench_overload(seconds: float) -> OverloadResult:
    payers = [Payer(str(n), 10_000, [("card", f"ok:{n}")]) for n in range(_BATCH_BILLS)]
    async with (
        rehearse(START) as rehearsal,
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=_CONNECTIONS_MAX)) as http,
        aiohttp.ClientSession() as quiet_http,
    ):
        loud = _Load(http, await rehearsal.add_merchant("Loud", payers), _BATCH_BILLS)
        quiet = _Load(quiet_http, await rehearsal.add_merchant("Quiet", payers[:1]), 1)
        ready = rehearsal.stack.ready
        say("Measuring what the stack can serve")
        baseline = await loud.keep_busy(seconds)
        await rehearsal.advance(START)

        say(f"Offering {_TIMES} times {baseline:,.0f} bills a second")
        since, started, memory_mb = len(loud.answers), time.monotonic(), []
        async with asyncio.TaskGroup() as calls:
            for _ in range(_PERIODS):
                async with measuring({name: ready.pids[name] for name in ready.grpc}) as usages:
                    await asyncio.gather(
                        loud.offer(calls, _TIMES * baseline / _BATCH_BILLS, seconds),
                        quiet.offer(calls, 1 / _QUIET_PAUSE_SECONDS, seconds),
                    )
                memory_mb.append(sum(usage.peak_memory_mb for usage in usages.values()))
            ended = time.monotonic()
        statuses, answered = loud.statuses(since), time.monotonic()
        served = statuses[200] * _BATCH_BILLS / (answered - started)
        served_ms, refused_ms = loud.median_ms(200, since), loud.median_ms(429, since)

        say("Waiting for it to catch up, and measuring again")
        await rehearsal.advance(START)
        recovery_seconds = time.monotonic() - ended
        recovered = await loud.keep_busy(seconds)
        await rehearsal.advance(START)
        violations = await rehearsal.count_violations() + await _miscounts(rehearsal, loud, quiet)
    return OverloadResult(
        per_second=round(served, 1),
        baseline_per_second=round(baseline, 1),
        ratio=round(served / baseline, 2),
        violations=violations,
        offered_per_second=round(statuses.total() * _BATCH_BILLS / (ended - started), 1),
        recovered_per_second=round(recovered, 1),
        recovery_seconds=round(recovery_seconds, 1),
        statuses=dict(statuses),
        served_ms=served_ms,
        refused_ms=refused_ms,
        quiet_statuses=dict(quiet.statuses()),
        quiet_ms=quiet.median_ms(200),
        peak_memory_mb=memory_mb,
    )


async def _miscounts(rehearsal: Rehearsal, *loads: _Load) -> int:
    """Every bill that was accepted is stored, and none that was shed."""
    accepted = sum(load.statuses()[200] * load.batch_bills for load in loads)
    not_shed = sum((len(load.answers) - load.statuses()[429]) * load.batch_bills for load in loads)
    db = await asyncpg.connect(rehearsal.stack.database_urls["bills"])
    try:
        stored = await db.fetchval("SELECT count(*) FROM bills")
    finally:
        await db.close()
    if accepted <= stored <= not_shed:
        return 0
    say(f"Violation: {accepted:,} bills were accepted, and {stored:,} are stored.")
    return 1


def describe(result: OverloadResult) -> str:
    def by_status(statuses: dict[int, int]) -> str:
        return ", ".join(f"{count:,} answered {code}" for code, count in sorted(statuses.items()))

    return "\n".join(
        [
            f"Can serve  {result.baseline_per_second:9,.0f} bills/s",
            f"Offered    {result.offered_per_second:9,.0f} bills/s  ({by_status(result.statuses)})",
            f"Served     {result.per_second:9,.0f} bills/s  (a batch in {result.served_ms} ms,"
            f" a refusal in {result.refused_ms} ms)",
            f"Afterwards {result.recovered_per_second:9,.0f} bills/s"
            f"  (at rest {result.recovery_seconds} s after the overload)",
            f"Another merchant: {by_status(result.quiet_statuses)}, in {result.quiet_ms} ms",
            f"Peak MB in each quarter: {', '.join(map(str, result.peak_memory_mb))}",
            f"Violations {result.violations:9}",
        ]
    )
