"""Runs a command's work against a gateway, with an operator's key."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from sparelane.client import Retries
from sparelane_cli.errors import Failure
from sparelane_cli.rest import RETRIES, Api, connect
from sparelane_cli.stack.ready import read_ready
from sparelane_cli.stack.signals import run_interruptibly

T = TypeVar("T")


def run_as_operator(
    data: Path,
    url: str | None,
    key: str | None,
    do: Callable[[Api], Awaitable[T]],
    retries: Retries = RETRIES,
) -> T:
    # The stack's own key goes to no other address.
    key = key or (None if url else read_ready(data).operator_key)
    if not key:
        raise Failure("Give an operator's API key with --key or SPARELANE_API_KEY.")

    async def work(key: str) -> T:
        async with connect(url or read_ready(data).gateway, key, retries) as api:
            return await do(api)

    return run_interruptibly(work(key))
