"""Lets a command that runs a stack take it down in order when it is told to stop."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_interruptibly(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but SIGTERM and SIGHUP unwind the work just as Ctrl-C does.

    Each of the three ends in KeyboardInterrupt, once the work has cleaned up.
    """

    async def supervise() -> T:
        task = asyncio.create_task(work)

        def interrupt() -> None:
            # A second cancellation would cut the clean-up short.
            if not task.cancelling():
                task.cancel()

        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            # Under nohup, a closed terminal must stop nothing.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, interrupt)
        return await task

    try:
        return asyncio.run(supervise())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None
