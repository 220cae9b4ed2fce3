"""What each process costs while a benchmark runs."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Final

import msgspec
import psutil

# Each sample walks the process table, on the cores that are being measured.
SAMPLE_SECONDS: Final = 1.0


class Usage(msgspec.Struct):
    peak_memory_mb: int = 0
    # Of any one of its processes. PostgreSQL has one for each connection.
    largest_memory_mb: int = 0
    cpu_seconds: float = 0


@asynccontextmanager
async def measuring(pids: Mapping[str, int]) -> AsyncIterator[dict[str, Usage]]:
    """The figures are complete once the block ends. Each includes the process's children."""
    usages = {name: Usage() for name in pids}

    @cache
    def parent_of(process: psutil.Process) -> int | None:
        parent: int | None = None
        with suppress(psutil.NoSuchProcess):
            parent = process.ppid()
        return parent

    def sample() -> dict[str, float]:
        processes = {each: parent_of(each) for each in psutil.process_iter()}
        cpu_seconds = {}
        for name, pid in pids.items():
            family = [each for each, parent in processes.items() if pid in (each.pid, parent)]
            memory_bytes, largest_bytes, cpu_seconds[name] = _read(family)
            usage = usages[name]
            usage.peak_memory_mb = max(usage.peak_memory_mb, memory_bytes // 10**6)
            usage.largest_memory_mb = max(usage.largest_memory_mb, largest_bytes // 10**6)
        return cpu_seconds

    async def keep_sampling() -> None:
        while True:
            await asyncio.sleep(SAMPLE_SECONDS)
            sample()

    before = sample()
    sampler = asyncio.create_task(keep_sampling())
    try:
        yield usages
    finally:
        sampler.cancel()
    for name, cpu_seconds in sample().items():
        usages[name].cpu_seconds = round(cpu_seconds - before[name], 2)


def _read(family: list[psutil.Process]) -> tuple[int, int, float]:
    """Resident bytes of all and of the largest, and CPU seconds so far."""
    private_bytes = shared_bytes = largest_bytes = 0
    cpu_seconds = 0.0
    for process in family:
        with suppress(psutil.NoSuchProcess):
            memory, cpu = process.memory_info(), process.cpu_times()
            # PostgreSQL's backends all map the same buffers, which count once. Only Linux tells.
            shared = getattr(memory, "shared", 0)
            private_bytes += memory.rss - shared
            shared_bytes = max(shared_bytes, shared)
            largest_bytes = max(largest_bytes, memory.rss)
            cpu_seconds += cpu.user + cpu.system + cpu.children_user + cpu.children_system
    return private_bytes + shared_bytes, largest_bytes, cpu_seconds
