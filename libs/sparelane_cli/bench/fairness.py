"""`bench fairness`: how long one merchant's single bill waits during another's bill run."""

import asyncio
import statistics
import time
from datetime import date, timedelta
from typing import Final

import msgspec

from sparelane.calendar import DAY, SYDNEY, at_hour
from sparelane_cli.bench.lifecycle import DUE, START
from sparelane_cli.errors import Failure
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Payer, Rehearsal, rehearse
from sparelane_cli.rest import Api, Json

RUN_AT: Final = at_hour(DUE - 3 * DAY, 9, SYDNEY)
_SINGLES: Final = 100
_PATIENCE_SECONDS: Final = 120
_POLL_SECONDS: Final = 0.05
_BETWEEN_SINGLES_SECONDS: Final = 2


class FairnessResult(msgspec.Struct, kw_only=True):
    bills: int
    run_seconds: float
    singles: int
    # From a single bill's pay-now until its charge has succeeded.
    median_seconds: float
    worst_seconds: float
    violations: int


async def bench_fairness(bills: int) -> FairnessResult:
    async with rehearse(START) as rehearsal:
        say(f"Submitting {count(bills, 'bill')} for one merchant, and a few for another")
        await add_merchant(rehearsal, "Large", bills, DUE)
        small = await add_merchant(rehearsal, "Small", _SINGLES, DUE + 30 * DAY)
        singles = [bill async for bill in small.rows("/v1/bills")]
        await rehearsal.advance_to(RUN_AT - timedelta(seconds=1))

        say("Paying single bills while the run is charged")
        started, waits = time.perf_counter(), []
        run = asyncio.create_task(rehearsal.advance_to(RUN_AT))
        for single in singles:
            waits.append(await _pay(small, single))
            if (await asyncio.wait([run], timeout=_BETWEEN_SINGLES_SECONDS))[0]:
                break
        await run
        run_seconds = time.perf_counter() - started
        violations = await rehearsal.count_violations()
    return FairnessResult(
        bills=bills,
        run_seconds=round(run_seconds, 1),
        singles=len(waits),
        median_seconds=round(statistics.median(waits), 2),
        worst_seconds=round(max(waits), 2),
        violations=violations,
    )


async def add_merchant(rehearsal: Rehearsal, name: str, bills: int, due: date) -> Api:
    payers = [Payer(f"Customer {n}", 1000, [("card", f"ok:{name}{n}")]) for n in range(bills)]
    return await rehearsal.add_billed_merchant(name, payers, due)


async def _pay(merchant: Api, bill: Json) -> float:
    started, path = time.perf_counter(), f"/v1/bills/{bill['id']}"
    await merchant.post(f"{path}/pay", {"version": 1, "amount_cents": bill["amount_cents"]})
    while not (await merchant.get(f"{path}/attempts", state="SUCCEEDED"))["data"]:
        if time.perf_counter() - started > _PATIENCE_SECONDS:
            raise Failure(f"{bill['id']} was not charged within {_PATIENCE_SECONDS} seconds.")
        await asyncio.sleep(_POLL_SECONDS)
    return time.perf_counter() - started


def describe(result: FairnessResult) -> str:
    return (
        f"A run of {result.bills:,} bills took {result.run_seconds} s.\n"
        f"Meanwhile {count(result.singles, 'single bill')} took {result.median_seconds} s"
        f" at the median, and {result.worst_seconds} s at worst.\n"
        f"Violations: {result.violations}"
    )
