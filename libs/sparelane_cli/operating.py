"""Runs a command's work against a gateway, with an operator's key."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from sparelane_cli.errors import Failure
from sparelane_cli.rest import Api, check_url, connect
from sparelane_cli.stack.ready import read_ready
from sparelane_cli.stack.signals import run_interruptibly


def run_as_operator(
    data: Path, url: str | None, key: str | None, do: Callable[[Api], Awaitable[None]]
) -> None:
    check_url(url)
    # The stack's own key goes to no other address.
    key = key or (None if url else read_ready(data).operator_key)
    if not key or not (key.isascii() and key.isprintable()):
        raise Failure("Give an operator's API key with --key or SPARELANE_API_KEY.")

    async def work(key: str) -> None:
        async with connect(url or read_ready(data).gateway, key) as api:
            await do(api)

    run_interruptibly(work(key))
