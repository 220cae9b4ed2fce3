"""What a benchmark reports."""

import msgspec

from sparelane_cli.bench.usage import Usage


class Result(msgspec.Struct, kw_only=True):
    per_second: float
    baseline_per_second: float
    ratio: float
    violations: int
    bills: int
    webhooks: int
    seconds: float
    baseline_bills: int
    processes: dict[str, Usage]


class WebhooksResult(msgspec.Struct, kw_only=True):
    rows: int
    seconds: float
    ms_per_delivery: float
    violations: int
    processes: dict[str, Usage]


def describe(result: Result) -> str:
    lines = [
        f"Sparelane  {result.per_second:9,.1f} bills/s  ({result.bills:,} in {result.seconds} s)",
        f"DBOS       {result.baseline_per_second:9,.1f} bills/s  ({result.baseline_bills:,})",
        f"Ratio      {result.ratio:9.2f}",
        f"Webhooks   {result.webhooks:9,}",
    ]
    return with_costs(lines, result.violations, result.processes)


def describe_webhooks(result: WebhooksResult) -> str:
    timing = f"{result.ms_per_delivery:9.3f} ms each  ({result.rows:,} in {result.seconds} s)"
    return with_costs([f"Webhooks   {timing}"], result.violations, result.processes)


def with_costs(figures: list[str], violations: int, processes: dict[str, Usage]) -> str:
    lines = [*figures, f"Violations {violations:9}", "", "Process      Peak MB  CPU seconds"]
    for name, usage in sorted(processes.items()):
        lines.append(f"{name:11}{usage.peak_memory_mb:9}{usage.cpu_seconds:13.2f}")
    return "\n".join(lines)
