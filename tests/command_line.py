"""Runs `sparelane` as a user does."""

import asyncio
import json
import os
import signal
import sys
import tempfile
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from forking import Forked

SPARELANE = (sys.executable, "-m", "sparelane_cli")
_START_PROCESSES = ("bench", "demo", "dev", "simulate")
HEADER = "external_id,customer_reference,amount,due_date,version,description\n"


class Ended(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)


def _environment(variables):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SPARELANE_", "PYTHONPATH"))}
    return env | {name: str(value) for name, value in variables.items()}


@asynccontextmanager
async def started(*command, cwd=None, **variables):
    process = await asyncio.create_subprocess_exec(
        *command, cwd=cwd, env=_environment(variables), stdout=PIPE, stderr=PIPE
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
            await process.communicate()


async def run(*command, **options):
    async with started(*command, **options) as process:
        stdout, stderr = await process.communicate()
    return Ended(process.returncode, stdout.decode(), stderr.decode())


async def sparelane(*arguments, cwd=None, **variables):
    if arguments[0] in _START_PROCESSES:
        return await run(*SPARELANE, *arguments, cwd=cwd, **variables)
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = Forked(arguments, _environment(variables), *outputs, cwd)
        try:
            return Ended(await process.wait(), *(each.read_bytes().decode() for each in outputs))
        finally:
            process.send_signal(signal.SIGKILL)


def bill_file(folder, *rows):
    path = folder / "bills.csv"
    path.write_text(HEADER + "".join(f"{row}\n" for row in rows), encoding="utf-8")
    return path
