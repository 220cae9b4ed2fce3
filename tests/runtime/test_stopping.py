import asyncio
from contextlib import suppress

from sparelane.runtime.faults import together


async def test_a_job_that_swallows_a_cancellation_still_ends():
    started, ended = asyncio.Event(), []

    async def deaf():
        started.set()
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        try:
            await asyncio.Future()
        finally:
            ended.append("deaf")

    await together(started.wait(), together(deaf()))
    assert ended == ["deaf"]
