"""`bench telemetry`: what the default sampling costs `bench lifecycle`.

A machine's speed drifts by more than the cost in question. So the runs come in pairs, each pair in
the other order from the last, and the result is the median of the pairs' own ratios.
"""

import os
from statistics import median
from unittest.mock import patch

import msgspec

from sparelane_cli.bench.collector import collecting
from sparelane_cli.bench.lifecycle import START, Timed, time_bills
from sparelane_cli.errors import Failure
from sparelane_cli.progress import say
from sparelane_cli.rehearsal import rehearse


class Result(msgspec.Struct, kw_only=True):
    per_second: float
    baseline_per_second: float
    ratio: float
    # Each pair's, which shows the noise.
    ratios: list[float]
    # With telemetry over without, for all the stack's processes.
    cpu_ratio: float
    violations: int
    bills: int
    spans_per_run: int


async def bench_telemetry(bills: int, pairs: int) -> Result:
    on: list[Timed] = []
    off: list[Timed] = []
    async with collecting() as collector:
        # A run is shorter than the usual minute between exports of metrics.
        live = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_METRIC_EXPORT_INTERVAL": "5000"}
        sides = [(off, {"OTEL_SDK_DISABLED": "true"}), (on, live)]
        for pair in range(1, pairs + 1):
            for runs, variables in sides:
                say(f"Pair {pair} of {pairs}, telemetry {'on' if runs is on else 'off'}")
                runs.append(await _run(bills, variables))
            sides.reverse()
    if not (collector.count_spans() and collector.received["metrics"]):
        raise Failure("The receiver got no telemetry, so there is nothing to compare.")
    ratios = [without.seconds / traced.seconds for traced, without in zip(on, off, strict=True)]
    costs = (_cpu(traced) / _cpu(without) for traced, without in zip(on, off, strict=True))
    return Result(
        per_second=round(bills / median(run.seconds for run in on), 1),
        baseline_per_second=round(bills / median(run.seconds for run in off), 1),
        ratio=round(median(ratios), 3),
        ratios=[round(each, 3) for each in ratios],
        cpu_ratio=round(median(costs), 3),
        violations=sum(run.violations for run in on + off),
        bills=bills,
        spans_per_run=collector.count_spans() // pairs,
    )


async def _run(bills: int, variables: dict[str, str]) -> Timed:
    others = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    with patch.dict(os.environ, others | variables, clear=True):
        async with rehearse(START) as rehearsal:
            return await time_bills(rehearsal, bills)


def _cpu(run: Timed) -> float:
    return sum(usage.cpu_seconds for usage in run.processes.values())


def describe(result: Result) -> str:
    return "\n".join(
        [
            f"With telemetry {result.per_second:9,.1f} bills/s  ({result.spans_per_run:,} spans)",
            f"Without        {result.baseline_per_second:9,.1f} bills/s  ({result.bills:,} a run)",
            f"Ratio          {result.ratio:9.3f}  (the median of {result.ratios})",
            f"CPU ratio      {result.cpu_ratio:9.3f}",
            f"Violations     {result.violations:9}",
        ]
    )
