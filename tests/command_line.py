"""Runs `sparelane` as a user does."""

import asyncio
import json
import os
import sys
from asyncio.subprocess import PIPE
from contextlib import asynccontextmanager
from typing import NamedTuple

SPARELANE = (sys.executable, "-m", "sparelane_cli")
HEADER = "external_id,customer_reference,amount,due_date,version,description\n"


class Ended(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)


@asynccontextmanager
async def started(*command, cwd=None, **variables):
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SPARELANE_", "PYTHONPATH"))}
    env |= {name: str(value) for name, value in variables.items()}
    process = await asyncio.create_subprocess_exec(
        *command, cwd=cwd, env=env, stdout=PIPE, stderr=PIPE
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


async def sparelane(*arguments, **options):
    return await run(*SPARELANE, *arguments, **options)


def bill_file(folder, *rows):
    path = folder / "bills.csv"
    path.write_text(HEADER + "".join(f"{row}\n" for row in rows), encoding="utf-8")
    return path
