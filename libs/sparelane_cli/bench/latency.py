"""`bench latency`: one bill's collection on an idle stack, and submissions during a bill run."""

import asyncio
import time
from collections.abc import Sequence
from datetime import timedelta
from statistics import median
from typing import Final

import msgspec

from sparelane.core.v1.core_pb2 import Events, LogEntry
from sparelane.core.v1.runtime_pb2 import ReadEventsRequest
from sparelane.runtime.client import Client
from sparelane.runtime.faults import together
from sparelane_cli.bench import calls
from sparelane_cli.bench.calls import CENTS, START, Biller, Rates, compare, post_all
from sparelane_cli.bench.fairness import RUN_AT, add_merchant
from sparelane_cli.bench.intake import expect_scheduled, time_singles
from sparelane_cli.bench.lifecycle import DUE
from sparelane_cli.errors import Failure
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Rehearsal, rehearse
from sparelane_cli.rest import Api, Json

# Ample for all that follows from one call, so that the next finds the stack idle.
_SETTLE_SECONDS: Final = 0.05
_POLL_SECONDS: Final = 0.1
# The peak rate is that of this many times as many bills as are timed alone.
_PEAK_TIMES: Final = 30


class DuringRun(msgspec.Struct):
    bills: int
    run_seconds: float
    peak_per_second: float
    submissions: int
    median_ms: float
    p99_ms: float
    # Over the median on an idle stack.
    p99_times_idle: float


class Result(Rates):
    """Its rates are one over each median: of a collection, and of a submission."""

    violations: int
    submit_ms: float
    collect_ms: float
    during_run: DuringRun


async def bench_latency(samples: int, bills: int) -> Result:
    async with rehearse(START) as rehearsal:
        billers = await calls.add_billers(rehearsal)
        await rehearsal.advance(START)
        say(f"Submitting and paying {count(samples, 'bill')}, one at a time")
        submitting = median([await _submit_and_pay(rehearsal, billers[0]) for _ in range(samples)])
        collecting = median(await _collection_seconds(rehearsal, samples))
        during_run = await _time_during_run(rehearsal, billers, samples, bills, submitting)
        violations = await rehearsal.count_violations()
    own = compare(1 / collecting, 1 / submitting)
    figures = violations, _ms(submitting), _ms(collecting), during_run
    return Result(own.per_second, own.baseline_per_second, own.ratio, *figures)


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 2)


async def _submit_and_pay(rehearsal: Rehearsal, biller: Biller) -> float:
    """Gives the seconds that the submission took."""
    seconds, (bill,) = await post_all("/v1/bills", [(biller.api, biller.new_bill())], 1)
    await asyncio.sleep(_SETTLE_SECONDS)
    await biller.api.post(f"/v1/bills/{bill['id']}/pay", {"version": 1, "amount_cents": CENTS})
    # Asking whether it is done would slow it.
    await asyncio.sleep(_SETTLE_SECONDS)
    await rehearsal.advance(START)
    return seconds


async def _collection_seconds(rehearsal: Rehearsal, samples: int) -> list[float]:
    """From each lease to its bill's collection, by the wall clock of `bills` in its events."""
    client = Client(rehearsal.stack.ready.grpc, rehearsal.stack.ready.operator_key)
    leased, seconds = {}, []
    try:
        async for entry in client.stream(ReadEventsRequest(), LogEntry, to="bills"):
            for event in Events.FromString(entry.events).events:
                if event.type == "lease.issued":
                    leased[event.subject_id] = event.recorded_micros
                elif event.type == "bill.collected":
                    seconds.append((event.recorded_micros - leased[event.subject_id]) / 10**6)
    finally:
        await client.close()
    if len(seconds) != samples:
        raise Failure(f"Of {count(samples, 'bill')} that were paid, {len(seconds)} were collected.")
    return seconds


async def _time_during_run(
    rehearsal: Rehearsal, billers: Sequence[Biller], samples: int, bills: int, idle_seconds: float
) -> DuringRun:
    say("Finding the peak rate of submissions")
    peak = await time_singles(billers, samples * _PEAK_TIMES)
    large = await add_merchant(rehearsal, "Large", bills, DUE)
    await rehearsal.advance_to(RUN_AT - timedelta(seconds=1))

    say(f"Submitting {peak / 2:,.0f} a second while {count(bills, 'bill')} are charged")
    # The clock moves only from rest, and answers only once the submissions have ended too.
    clock = asyncio.create_task(rehearsal.advance_to(RUN_AT))
    while not await _has_any(large, "COLLECTING", "COLLECTED"):
        if (await asyncio.wait([clock], timeout=_POLL_SECONDS))[0]:
            break
    started, waits, states = time.perf_counter(), list[float](), list[str]()

    async def submit(merchant: Api, bill: Json, due_at: float) -> None:
        states.append((await merchant.post("/v1/bills", bill))["state"])
        waits.append(time.perf_counter() - due_at)

    async def offer() -> None:
        """Each is timed from when it was due, so that a stall counts for all that it held up."""
        for number, (merchant, bill) in enumerate(calls.submissions(billers)):
            due_at = started + number / (peak / 2)
            if (early := due_at - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            sending.create_task(submit(merchant, bill, min(due_at, time.perf_counter())))

    async def run() -> None:
        while await _has_any(large, "SCHEDULED", "COLLECTING"):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)

    async with asyncio.TaskGroup() as sending:
        await together(offer(), run())
        run_seconds = time.perf_counter() - started
    await clock
    expect_scheduled(states, len(waits))
    p99 = sorted(waits)[len(waits) * 99 // 100]
    return DuringRun(
        bills=bills,
        run_seconds=round(run_seconds, 1),
        peak_per_second=round(peak, 1),
        submissions=len(waits),
        median_ms=_ms(median(waits)),
        p99_ms=_ms(p99),
        p99_times_idle=round(p99 / idle_seconds, 1),
    )


async def _has_any(merchant: Api, *states: str) -> bool:
    for state in states:
        if (await merchant.get("/v1/bills", state=state, limit=1))["data"]:
            return True
    return False


def describe(result: Result) -> str:
    run = result.during_run
    return (
        f"On an idle stack a submission took {result.submit_ms} ms, and a collection"
        f" {result.collect_ms} ms: {1 / result.ratio:.1f} times as long.\n"
        f"A run of {run.bills:,} bills took {run.run_seconds} s, beside {run.submissions:,}"
        f" submissions at half of {run.peak_per_second:,.0f} a second.\n"
        f"Those took {run.median_ms} ms at the median, and {run.p99_ms} ms at the 99th percentile:"
        f" {run.p99_times_idle} times the idle median.\n"
        f"Violations: {result.violations}"
    )
