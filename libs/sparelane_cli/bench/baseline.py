"""Runs a baseline in a scratch database on a stack's own PostgreSQL."""

import os
import sys
from importlib.util import find_spec
from typing import Final, TypeVar
from urllib.parse import urlsplit

import asyncpg
import msgspec

from sparelane_cli.errors import Failure
from sparelane_cli.stack.processes import Program, Supervisor
from sparelane_cli.stack.stack import Stack

T = TypeVar("T")

BILLS_MAX: Final = 2000


class Baseline(msgspec.Struct):
    bills: int
    bills_per_second: float


def require_dbos() -> None:
    if not find_spec("dbos"):
        raise Failure(
            "The baseline needs DBOS. Install Sparelane with its `bench` extra, as in "
            "`pip install '.[bench]'` in the checkout, or use ./run."
        )


async def run_baseline(stack: Stack, bills: int) -> Baseline:
    # It has a worker for each core, and each needs a bill.
    bills = max(min(bills, BILLS_MAX), os.cpu_count() or 1)
    return await run_module(stack, "dbos_lifecycle", bills, Baseline)


async def run_module(stack: Stack, name: str, size: float, result: type[T]) -> T:
    """Its last line of JSON is its result."""
    dsn = urlsplit(stack.ready.postgres)._replace(path="/baseline").geturl()
    program = Program(
        name="baseline",
        command=[sys.executable, "-P", "-m", f"sparelane_cli.bench.{name}", str(size)],
        # On the command line, every user of the machine could read the password.
        env={**os.environ, "BASELINE_DSN": dsn},
    )
    logs = stack.data / "logs"
    connection = await asyncpg.connect(stack.ready.postgres)
    try:
        await connection.execute("CREATE DATABASE baseline")
        await Supervisor(logs, lambda *_: None).run(program)
        # Or vacuuming it would fall in Sparelane's time.
        await connection.execute("DROP DATABASE baseline WITH (FORCE)")
    finally:
        await connection.close()
    lines = (logs / "baseline.log").read_bytes().splitlines()
    return msgspec.json.decode([line for line in lines if line.startswith(b"{")][-1], type=result)
