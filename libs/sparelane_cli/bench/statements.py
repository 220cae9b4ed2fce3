"""`bench statements`: a statement from upload until the ledger and the cases have followed."""

import tempfile
import time
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Final

import msgspec

from sparelane.batches import batches
from sparelane.statements.writing import LAYOUTS, BankEntry, Statement
from sparelane_cli.bench.result import with_costs
from sparelane_cli.bench.usage import Usage, measuring
from sparelane_cli.errors import Failure
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Rehearsal, rehearse
from sparelane_cli.statements.upload import import_statement

START: Final = date(2027, 2, 1)
# In each hundred lines, one has a wrong amount and one is unknown. The ledger expects the rest.
_WRONG, _UNKNOWN = 0, 1
_DAYS: Final = 28


class Run(msgspec.Struct):
    lines: int
    matched: int
    seconds: float
    ms_per_line: float
    processes: dict[str, Usage]


class Result(msgspec.Struct):
    format: str
    runs: list[Run]
    # Of the larger run's time per line to the smaller's.
    ratio: float
    # Of any one process.
    peak_memory_mb: int
    violations: int


def _cents(number: int) -> int:
    # An unknown line is a debit, so that no amount suggests a match.
    return (1_000 + number * 7_919 % 50_000) * (-1 if number % 100 == _UNKNOWN else 1)


def _reference(number: int) -> str:
    return f"DEP{number:09}"


def _entries(numbers: range) -> Iterator[BankEntry]:
    for place, number in enumerate(numbers):
        yield BankEntry(
            number=number,
            day=START - timedelta(days=_DAYS - 1 - place * _DAYS // len(numbers)),
            amount_cents=_cents(number) + (number % 100 == _WRONG),
            reference=_reference(number),
            text="DIRECT CREDIT",
        )


async def _post(rehearsal: Rehearsal, numbers: range) -> None:
    postings = (
        {
            "id": _reference(number),
            "reason": "A deposit",
            "legs": [
                {"account": "bank", "amount_cents": _cents(number)},
                {"account": "platform_funding", "amount_cents": -_cents(number)},
            ],
        }
        for number in numbers
        if number % 100 != _UNKNOWN
    )
    for batch in batches(postings):
        await rehearsal.operator.batch("/v1/postings/batch", "postings", batch)
    await rehearsal.advance(START)


def _write(path: Path, numbers: range, file_format: str) -> None:
    # The balance runs on: a line with an earlier file's day, amount and balance is a repeat.
    opening, closing = (
        sum(entry.amount_cents for entry in _entries(range(end)))
        for end in (numbers.start, numbers.stop)
    )
    statement = Statement(START - timedelta(days=_DAYS), START, opening, closing, _entries(numbers))
    with path.open("w", newline="") as file:
        file.writelines(LAYOUTS[file_format][1](statement))


async def _run(rehearsal: Rehearsal, numbers: range, path: Path, file_format: str) -> Run:
    lines = len(numbers)
    say(f"Booking what the bank is to show, for {count(lines, 'line')}")
    await _post(rehearsal, numbers)
    _write(path, numbers, file_format)
    say("Timing the import")
    async with measuring(rehearsal.stack.ready.pids) as processes:
        started = time.perf_counter()
        statement = await import_statement(rehearsal.operator, path)
        await rehearsal.advance(START)
        seconds = time.perf_counter() - started
    faulty = sum(number % 100 in (_WRONG, _UNKNOWN) for number in numbers)
    if (statement["matched"], statement["unmatched"]) != (lines - faulty, faulty):
        raise Failure(f"{faulty} lines should be unmatched, and the rest matched: {statement}")
    return Run(
        lines, lines - faulty, round(seconds, 2), round(seconds * 1000 / lines, 4), processes
    )


async def bench_statements(lines: int, file_format: str) -> Result:
    sizes = range(lines // 10), range(lines // 10, lines // 10 + lines)
    with tempfile.TemporaryDirectory(prefix="sparelane-") as folder:
        async with rehearse(START) as rehearsal:
            path = Path(folder, "statement")
            small, large = [await _run(rehearsal, each, path, file_format) for each in sizes]
            violations = await rehearsal.count_violations()
    peak = max(each.largest_memory_mb for run in (small, large) for each in run.processes.values())
    ratio = round(large.ms_per_line / small.ms_per_line, 2)
    return Result(file_format, [small, large], ratio, peak, violations)


def describe(result: Result) -> str:
    lines = [
        f"{run.lines:>10,} lines {run.ms_per_line:8.4f} ms each  ({run.matched:,} matched,"
        f" {run.seconds} s)"
        for run in result.runs
    ]
    lines.append(f"Ratio      {result.ratio:9.2f}")
    lines.append(f"Largest    {result.peak_memory_mb:9} MB, of any one process")
    return with_costs(lines, result.violations, result.runs[-1].processes)
