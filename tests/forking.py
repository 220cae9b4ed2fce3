"""Starts services and short commands by forking a process that has done their imports once.

Each is still a process of its own, which can be killed or stopped. `dev`, `demo` and the installed
package are started as users start them.
"""

import asyncio
import multiprocessing
import os
import sys
import threading

from sparelane_cli.stack.names import SERVICES
from sparelane_cli.stack.processes import Supervisor

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *(f"sparelane_cli.{name}" for name in ("main", "audit", "importing.run", "operating")),
        "sparelane.runtime.serve",
        "sparelane.provider.sandbox",
        "sparelane.provider.stripe.adapter",
        *(f"sparelane_{name}.main" for name in SERVICES),
    ]
)


def _run(arguments, env, stdout_path, stderr_path, cwd):
    from sparelane_cli.main import main

    os.setsid()
    os.chdir(cwd or ".")
    for stream, path in (1, stdout_path), (2, stderr_path):
        with path.open("ab") as file:
            os.dup2(file.fileno(), stream)
    os.environ.clear()
    os.environ.update(env)
    threading.Thread(target=_end_with_the_tests, daemon=True).start()
    sys.argv = ["sparelane", *map(os.fspath, arguments)]
    main()


def _end_with_the_tests():
    multiprocessing.parent_process().join()
    os._exit(1)


class Forked:
    """What the supervisor uses of an asyncio subprocess."""

    def __init__(self, arguments, env, stdout_path, stderr_path, cwd=None):
        args = arguments, env, stdout_path, stderr_path, cwd
        self._process = _FORKS.Process(target=_run, args=args, daemon=True)
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    async def wait(self):
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._process.sentinel, ended.set)
        try:
            while self.returncode is None:
                await ended.wait()
                ended.clear()
        finally:
            loop.remove_reader(self._process.sentinel)
        return self.returncode


class ForkingSupervisor(Supervisor):
    async def _spawn(self, program):
        if program.command[-2:-1] not in (["serve"], ["migrate"]):
            return await super()._spawn(program)
        log = self._log_path(program)
        return Forked(program.command[-2:], dict(program.env), log, log)
