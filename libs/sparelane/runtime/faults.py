"""Tells faults that pass from those that do not, and keeps loops running through both."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

import asyncpg
from sqlalchemy import exc

from sparelane.refusal import Refusal

log = logging.getLogger("sparelane")

# PostgreSQL's error classes: connection, lost race, no resources, shut down, I/O; then a lock
# timeout, a session ended for idling and a primary that has become a standby.
_PASSING_SQL_STATES = ("08", "40", "53", "57", "58", "55P03", "25P03", "25006")
_CANCEL_AGAIN_SECONDS = 1


def sql_state(error: BaseException) -> str:
    cause = error.orig if isinstance(error, exc.DBAPIError) else error
    return getattr(cause, "sqlstate", None) or ""


def is_transient(error: BaseException) -> bool:
    """Whether the same work may succeed later. Anything else is a bug or a bad item."""
    if isinstance(error, Refusal):
        return error.status in ("UNAVAILABLE", "RESOURCE_EXHAUSTED")
    if isinstance(error, exc.DBAPIError):
        if error.connection_invalidated:
            return True
        cause = error.orig and error.orig.__cause__
    else:
        cause = error
    # The server has said that it ends the session, and has yet to close the connection.
    if isinstance(cause, asyncpg.InternalClientError):
        return True
    unreachable = (OSError, exc.TimeoutError, exc.InterfaceError, asyncpg.InterfaceError)
    return isinstance(error, unreachable) or sql_state(error).startswith(_PASSING_SQL_STATES)


async def keep_running(name: str, work: Callable[[], Awaitable[object]]) -> NoReturn:
    """Starts `work` again whenever it ends, and logs each new kind of failure once."""
    pause_seconds, last_failure = 0.05, ""
    loop = asyncio.get_running_loop()
    while True:
        started = loop.time()
        try:
            await work()
        except Exception as error:
            if loop.time() - started > 10:
                pause_seconds, last_failure = 0.05, ""
            if repr(error) != last_failure:
                log.warning("%s: %r", name, error, exc_info=not is_transient(error))
            last_failure = repr(error)
        await asyncio.sleep(pause_seconds)
        pause_seconds = min(pause_seconds * 2, 1)


async def wait(event: asyncio.Event, timeout_seconds: float) -> bool:
    """Waits for the event and clears it. False if the time ran out first."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            await event.wait()
    happened = event.is_set()
    event.clear()
    return happened


async def together(*jobs: Awaitable[object]) -> None:
    """Runs the jobs until one ends, cancels the others, and raises what that one raised."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        ended = asyncio.gather(*tasks, return_exceptions=True)
        # A library can swallow a cancellation that comes just as its own wait ends.
        interrupted = False
        while not ended.done():
            for task in tasks:
                task.cancel()
            try:
                await asyncio.wait([ended], timeout=_CANCEL_AGAIN_SECONDS)
            except asyncio.CancelledError:
                interrupted = True
        if interrupted:
            raise asyncio.CancelledError
