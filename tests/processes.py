"""What tests of real processes share."""

import asyncio
from contextlib import suppress

import psutil


async def until(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not (result := condition()):  # noqa: ASYNC110 - other processes send no event
            await asyncio.sleep(0.02)
    return result


def family(pids):
    parents = [psutil.Process(pid) for pid in pids]
    return parents + [child for parent in parents for child in parent.children(recursive=True)]


def all_gone(processes):
    for process in processes:
        # Where nothing reaps orphans, as in some containers, the dead stay as zombies.
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True
