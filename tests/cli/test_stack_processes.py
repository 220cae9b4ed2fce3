import asyncio
import os
import signal
import socket
import sys
from contextlib import AsyncExitStack

import pytest
from processes import all_gone, family, until

from sparelane_cli.errors import Failure
from sparelane_cli.stack import processes
from sparelane_cli.stack.ports import HOST, reserve_port
from sparelane_cli.stack.processes import Program, Supervisor, run_all


class Script:
    """A shell script that counts as up once it has run `up`."""

    def __init__(self, folder, text):
        self.mark = folder / "up"
        command = ["sh", "-c", f'cd "$0"; up() {{ touch up; }}; {text}', folder]
        self.program = Program(name="script", command=command)

    async def is_up(self):
        if up := self.mark.exists():
            self.mark.unlink()
        return up


@pytest.fixture
def pids():
    return []


@pytest.fixture
def supervisor(tmp_path, pids):
    return Supervisor(tmp_path / "logs", lambda name, pid: pids.append(pid))


async def test_killed_program_comes_back_without_its_old_children(tmp_path, supervisor, pids):
    script = Script(tmp_path, "sleep 60 & up; wait")
    async with supervisor:
        await supervisor.start(script.program, script.is_up)
        first = family(pids)
        os.kill(pids[0], signal.SIGKILL)
        await until(lambda: len(pids) == 2 and all_gone(first))
        second = family(pids[1:])
        assert not all_gone(second)
    await until(lambda: all_gone(second))


async def test_failed_restarts_are_retried(tmp_path, supervisor, pids):
    script = Script(tmp_path, "[ -e broken ] && { echo no; exit 1; }; up; exec sleep 60")
    async with supervisor:
        await supervisor.start(script.program, script.is_up)
        (tmp_path / "broken").touch()
        os.kill(pids[0], signal.SIGKILL)
        await until(lambda: (tmp_path / "logs/script.log").read_text().count("no") >= 3)
        assert len(pids) == 1
        (tmp_path / "broken").unlink()
        await until(lambda: len(pids) == 2)


async def test_death_during_start_fails_with_the_log_and_stops_the_rest(tmp_path, supervisor):
    slow = Script(tmp_path, "echo $$ >pid.new; mv pid.new pid; exec sleep 60")
    broken = Script(tmp_path, "until [ -e pid ]; do :; done; echo out of cheese >&2; exit 3")
    with pytest.raises(Failure, match=r"(?s)status 3 while starting.*out of cheese"):
        async with supervisor:
            await run_all(*(supervisor.start(s.program, s.is_up) for s in (slow, broken)))
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


async def test_program_that_never_comes_up_fails_the_start(tmp_path, supervisor, monkeypatch):
    monkeypatch.setattr(processes, "START_SECONDS_MAX", 0.1)
    script = Script(tmp_path, "exec sleep 60")
    with pytest.raises(Failure, match="script is not up after"):
        await supervisor.start(script.program, script.is_up)


async def test_program_that_ignores_the_stop_is_killed(tmp_path, supervisor, pids, monkeypatch):
    monkeypatch.setattr(processes, "STOP_SECONDS_MAX", 0.1)
    script = Script(tmp_path, "trap '' TERM; up; exec sleep 600")
    async with supervisor:
        await supervisor.start(script.program, script.is_up)
    with pytest.raises(ProcessLookupError):
        os.kill(pids[0], 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can hold a port for another")
async def test_reserved_port_stays_taken_between_servers():
    async with AsyncExitStack() as exits:
        port = reserve_port(exits)
        for _ in range(2):
            with socket.socket() as rival, pytest.raises(OSError, match="in use"):
                rival.bind((HOST, port))
            server = await asyncio.start_server(lambda *_: None, HOST, port)
            server.close()
            await server.wait_closed()
