"""`bench imports`: each import as a user runs it, and then each list, page by page."""

import asyncio
import csv
import os
import sys
import tempfile
import time
from asyncio.subprocess import PIPE
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Final

import msgspec
import psutil

from sparelane_cli.errors import Failure
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Rehearsal, rehearse
from sparelane_cli.rest import Api

START: Final = date(2027, 2, 1)
DUE: Final = "2027-02-15"
# The kernel's own peak for a child starts from its parent's, so memory is sampled.
SAMPLE_SECONDS: Final = 0.05
# In the order of a move. Each gives row number n.
ROWS: Final[Mapping[str, Callable[[int], dict[str, str]]]] = {
    "customers": lambda n: {
        "reference": f"C-{n}",
        "name": f"Customer {n}",
        "email": f"customer{n}@example.com",
    },
    "mandates": lambda n: {
        "customer_reference": f"C-{n}",
        "max_amount": "500.00",
        "rail": "card",
        "token": f"ok:{n}",
        "consent_date": "25/03/2021",
        "consent_evidence": f"Form {n}",
    },
    "bills": lambda n: {
        "external_id": f"INV-{n}",
        "customer_reference": f"C-{n}",
        "amount": f"{100 + n % 300}.50",
        "due_date": DUE,
    },
    "payments": lambda n: {"external_id": f"INV-{n}", "amount": "20.00", "reference": f"R-{n}"},
}


class Timing(msgspec.Struct, omit_defaults=True):
    rows: int
    seconds: float
    ms_per_row: float
    peak_memory_mb: int | None = None


class Timings(msgspec.Struct):
    rows: int
    # Of an import of one row. Each import's time includes it.
    start_up_seconds: float
    imports: dict[str, Timing]
    lists: dict[str, Timing]
    violations: int


def _timing(rows: int, started: float, peak_memory_mb: int | None = None) -> Timing:
    seconds = time.perf_counter() - started
    return Timing(rows, round(seconds, 3), round(seconds * 1000 / rows, 4), peak_memory_mb)


async def bench_imports(rows: int) -> Timings:
    with tempfile.TemporaryDirectory(prefix="sparelane-") as folder:
        async with rehearse(START) as rehearsal:
            merchant = await rehearsal.add_merchant("Merchant 1", [])
            imports = {}
            for kind, make_row in ROWS.items():
                path = Path(folder, f"{kind}.csv")
                write_rows(path, make_row, rows)
                say(f"Timing the import of {count(rows, kind.removesuffix('s'))}")
                imports[kind] = await time_import(merchant, kind, path, rows)
                # What follows from one import is not charged to the next.
                await rehearsal.advance(rehearsal.today)
            write_rows(path, ROWS["payments"], 1)
            start_up = await time_import(merchant, "payments", path, 1)
            say("Timing the lists")
            lists = await _time_lists(rehearsal, merchant, rows)
            violations = await rehearsal.count_violations()
    return Timings(rows, start_up.seconds, imports, lists, violations)


def write_rows(path: Path, make_row: Callable[[int], dict[str, str]], rows: int) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(make_row(1)))
        writer.writeheader()
        writer.writerows(map(make_row, range(1, rows + 1)))


async def time_import(merchant: Api, kind: str, path: Path, rows: int) -> Timing:
    command = sys.executable, "-m", "sparelane_cli", kind, "import", str(path), "--json"
    env = os.environ | {"SPARELANE_URL": merchant.url, "SPARELANE_API_KEY": merchant.key}
    started, peak_bytes = time.perf_counter(), 0
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=PIPE)
    ending = asyncio.create_task(process.communicate())
    try:
        while not ending.done():
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(peak_bytes, psutil.Process(process.pid).memory_info().rss)
            await asyncio.wait([ending], timeout=SAMPLE_SECONDS)
    finally:
        if process.returncode is None:
            process.kill()
        output, _ = await ending
    if process.returncode or msgspec.json.decode(output)["accepted"] != rows:
        raise Failure(f"`{kind} import` did not accept every row.")
    return _timing(rows, started, peak_bytes // 10**6)


async def _time_lists(rehearsal: Rehearsal, merchant: Api, rows: int) -> dict[str, Timing]:
    (bill,) = (await merchant.get("/v1/bills", external_id=f"INV-{rows}"))["data"]
    # Each with its filters, and the number of rows that it must give.
    lists: list[tuple[str, dict[str, str], int | None]] = [
        ("bills", {}, rows),
        ("bills", {"state": "SCHEDULED"}, rows),
        ("bills", {"due_date": DUE}, rows),
        ("bills", {"due_from": DUE, "due_to": DUE}, rows),
        ("bills", {"updated_since": rehearsal.now.isoformat()}, rows),
        *(
            ("bills", {name: bill[name]}, 1)
            for name in ("id", "external_id", "customer_id", "customer_reference")
        ),
        ("customers", {}, rows),
        ("mandates", {}, rows),
        ("events", {}, None),
    ]
    timings = {}
    for kind, filters, expected in lists:
        name = f"{kind} by {' and '.join(filters)}" if filters else kind
        started, found = time.perf_counter(), 0
        async for _ in merchant.rows(f"/v1/{kind}", **filters):
            found += 1
        if not found or expected not in (None, found):
            raise Failure(f"The list of {name} gave {count(found, 'row')}, which is wrong.")
        timings[name] = _timing(found, started)
    return timings


def describe(timings: Timings) -> str:
    lines = [f"{'':34}{'Rows':>9}{'Seconds':>10}{'ms a row':>10}{'Peak MB':>9}"]
    for verb, group in ("import", timings.imports), ("list", timings.lists):
        for name, each in group.items():
            lines.append(
                f"{f'{verb} {name}':34}{each.rows:9,}{each.seconds:10.3f}{each.ms_per_row:10.4f}"
                f"{each.peak_memory_mb or '':>9}".rstrip()
            )
    lines.append(f"\nEach import includes about {timings.start_up_seconds} s of start-up.")
    lines.append(f"Violations {timings.violations}")
    return "\n".join(lines)
