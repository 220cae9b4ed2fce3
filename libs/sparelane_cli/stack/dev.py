"""`sparelane dev`: a stack that stays up until it is told to stop."""

import asyncio
from datetime import datetime
from pathlib import Path

from sparelane_cli.stack.stack import Stack, run_stack


async def run_dev(
    data: Path, *, clock: datetime | None, replicas: int, ready_file: Path | None, provider: str
) -> None:
    async with run_stack(
        data, clock=clock, replicas=replicas, ready_file=ready_file, provider=provider
    ) as stack:
        print(describe(stack))
        print(f"For a link to the console: sparelane sign-in --data {stack.data}", flush=True)
        await asyncio.Event().wait()


def describe(stack: Stack) -> str:
    return (
        "Sparelane is up. Ctrl-C stops it.\n"
        f"  Gateway       {stack.ready.gateway}\n"
        f"  Sandbox       {stack.ready.sandbox}\n"
        f"  Operator key  {stack.ready.operator_key}\n"
        f"  Data          {stack.data}\n"
        f"  Mailbox       {stack.ready.mailbox}\n"
        f"  Logs          {stack.data / 'logs'}"
    )
