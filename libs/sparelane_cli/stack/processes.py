"""Starts programs, restarts any that dies, and leaves none behind."""

import asyncio
import logging
import os
import shutil
import signal
import time
from asyncio.subprocess import DEVNULL, STDOUT, Process
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparelane_cli.errors import Failure

logger = logging.getLogger(__name__)

PROBE_INTERVAL_SECONDS = 0.05
# Long enough for PostgreSQL to replay a full write-ahead log on a slow disk.
START_SECONDS_MAX = 180
STOP_SECONDS_MAX = 15
# A program that lasted this long was not in a crash loop, and is restarted at once.
STEADY_SECONDS = 2
BACKOFF_SECONDS_MAX = 5
LOG_TAIL_BYTES = 4000


@dataclass(frozen=True, kw_only=True)
class Program:
    name: str
    command: Sequence[str | Path]
    env: Mapping[str, str] | None = None
    user: tuple[int, int] | None = None  # The uid and gid, for a program that refuses root.
    pass_fds: Sequence[int] = ()
    stop_signal: signal.Signals = signal.SIGTERM
    # Clears what an earlier run may have left: called before each start, and after the last.
    clean_up: Callable[[], None] = lambda: None


Probe = Callable[[], Awaitable[bool]]
OnUp = Callable[[str, int], None]  # Takes the program's name and pid.


class Supervisor:
    """Each program's output goes to `logs`/NAME.log. `on_up` is called whenever one comes up."""

    def __init__(self, logs: Path, on_up: OnUp) -> None:
        logs.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._logs = logs
        self._on_up = on_up
        self._keepers: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> "Supervisor":
        return self

    async def __aexit__(self, *_: object) -> None:
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)

    async def run(self, program: Program) -> None:
        """Runs a program once, to a successful end."""
        process = await self._spawn(program)
        try:
            if status := await process.wait():
                raise self._failure(program, f"exited with status {status}")
        finally:
            await _stop(program, process)

    async def start(self, program: Program, is_up: Probe) -> None:
        """Returns once the program is up. From then on it is restarted whenever it dies."""
        process = await self._bring_up(program, is_up)
        self._keepers.append(asyncio.create_task(self._keep(program, is_up, process)))
        # A task that is cancelled before its first step would never stop the process.
        await asyncio.sleep(0)

    async def _keep(self, program: Program, is_up: Probe, process: Process) -> None:
        delay_seconds = 0.0
        while True:
            up_at = time.monotonic()
            try:
                status = await process.wait()
            finally:
                await _stop(program, process)
            logger.warning("%s exited with status %d; restarting it.", program.name, status)
            if time.monotonic() - up_at > STEADY_SECONDS:
                delay_seconds = 0
            while True:
                await asyncio.sleep(delay_seconds)
                delay_seconds = min(delay_seconds * 2 or 0.1, BACKOFF_SECONDS_MAX)
                try:
                    process = await self._bring_up(program, is_up)
                    break
                except (Failure, OSError) as error:
                    logger.warning("%s", error)

    async def _bring_up(self, program: Program, is_up: Probe) -> Process:
        process = await self._spawn(program)
        try:
            deadline = time.monotonic() + START_SECONDS_MAX
            while not await is_up():
                if process.returncode is not None:
                    status = process.returncode
                    raise self._failure(program, f"exited with status {status} while starting")
                if time.monotonic() > deadline:
                    raise self._failure(program, f"is not up after {START_SECONDS_MAX} seconds")
                await asyncio.sleep(PROBE_INTERVAL_SECONDS)
            self._on_up(program.name, process.pid)
        except BaseException:
            await _stop(program, process)
            raise
        return process

    async def _spawn(self, program: Program) -> Process:
        await asyncio.to_thread(program.clean_up)
        with self._log_path(program).open("ab") as log:
            return await asyncio.create_subprocess_exec(
                *_launcher(program),
                *program.command,
                env=program.env,
                stdin=DEVNULL,
                stdout=log,
                stderr=STDOUT,
                pass_fds=program.pass_fds,
                # Ctrl-C then reaches the supervisor alone, which stops things in order.
                start_new_session=True,
            )

    def _log_path(self, program: Program) -> Path:
        return self._logs / f"{program.name}.log"

    def _failure(self, program: Program, what: str) -> Failure:
        path = self._log_path(program)
        with path.open("rb") as log:
            log.seek(max(0, path.stat().st_size - LOG_TAIL_BYTES))
            tail = log.read().decode(errors="replace").strip()
        return Failure(f"{program.name} {what}. The end of {path}:\n{tail}")


async def run_all(*steps: Coroutine[Any, Any, None]) -> None:
    """Runs the steps at once. The first to fail cancels the rest, and its error is raised."""
    try:
        async with asyncio.TaskGroup() as group:
            for step in steps:
                group.create_task(step)
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


def _launcher(program: Program) -> list[str]:
    """On Linux, setpriv has the kernel kill the program should the supervisor itself be killed."""
    setpriv = shutil.which("setpriv")
    if program.user is None:
        return [setpriv, "--pdeathsig=KILL"] if setpriv else []
    if not setpriv:
        raise Failure(f"{program.name} will not run as root. Run this as an ordinary user.")
    uid, gid = program.user
    return [setpriv, "--pdeathsig=KILL", f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]


async def _stop(program: Program, process: Process) -> None:
    try:
        with suppress(ProcessLookupError, TimeoutError):
            process.send_signal(program.stop_signal)
            async with asyncio.timeout(STOP_SECONDS_MAX):
                await process.wait()
    finally:
        # The whole group, for its children would otherwise outlive it and might hold its port.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        await asyncio.to_thread(program.clean_up)
