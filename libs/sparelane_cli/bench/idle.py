"""`bench idle`: the CPU that a stack uses while it waits for its bills to fall due."""

import asyncio
import time

from sparelane_cli.bench import calls
from sparelane_cli.bench.calls import START, Rates
from sparelane_cli.bench.intake import time_singles
from sparelane_cli.bench.result import with_costs
from sparelane_cli.bench.usage import Usage, measuring
from sparelane_cli.progress import say
from sparelane_cli.rehearsal import rehearse

_BILLS = 100


class Result(Rates):
    """Its rates are CPU seconds a second: the stack's, and one core's."""

    violations: int
    processes: dict[str, Usage]


async def bench_idle(seconds: float) -> Result:
    async with rehearse(START) as rehearsal:
        await time_singles(await calls.add_billers(rehearsal), _BILLS)
        await rehearsal.advance(START)
        say(f"Leaving the stack alone for {seconds:g} seconds")
        started = time.perf_counter()
        async with measuring(rehearsal.stack.ready.pids) as processes:
            await asyncio.sleep(seconds)
        seconds = time.perf_counter() - started
        violations = await rehearsal.count_violations()
    share = round(sum(usage.cpu_seconds for usage in processes.values()) / seconds, 4)
    return Result(share, 1, share, violations, processes)


def describe(result: Result) -> str:
    lines = [f"Of one core{result.ratio:9.2%}"]
    return with_costs(lines, result.violations, result.processes)
