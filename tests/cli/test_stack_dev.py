import asyncio
import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import asynccontextmanager

import httpx
import psutil
import pytest
from command_line import SPARELANE, sparelane
from processes import all_gone, family, until

from sparelane_cli.errors import Failure
from sparelane_cli.stack.clock import parse_clock
from sparelane_cli.stack.names import SERVICES
from sparelane_cli.stack.ready import read_ready
from sparelane_cli.stack.stack import run_stack


@asynccontextmanager
async def dev(data, *options):
    """Yields the running command once it says that all is up."""
    process = await asyncio.create_subprocess_exec(
        *SPARELANE, "dev", "--data", data, *options, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        assert b"is up" in await process.stdout.readline(), (await process.stderr.read()).decode()
        yield process
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


async def move_clock(ready, to):
    headers = {"Authorization": f"Bearer {ready.operator_key}"}
    async with httpx.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        return await http.post(f"{ready.gateway}/v1/sandbox/clock", json={"to": to})


async def test_dev_restarts_what_dies_and_stops_cleanly(tmp_path):
    data, ready_file = tmp_path / "data", tmp_path / "ready.json"
    async with dev(data, "--ready-file", ready_file) as process:
        ready = read_ready(data)
        assert set(ready.grpc) == set(SERVICES)
        assert set(ready.pids) == {*SERVICES, "postgres", "nats"}
        assert stat.S_IMODE(ready_file.stat().st_mode) == 0o600

        rival = await sparelane("dev", "--data", data)
        assert (rival.status, rival.stderr) == (1, f"A stack is already running in {data}.\n")

        for name in "gateway", "bills":
            os.kill(ready.pids[name], signal.SIGKILL)

        def both_are_back():
            pids = json.loads(ready_file.read_text())["pids"]
            return all(pids[name] != ready.pids[name] for name in ("gateway", "bills"))

        await until(both_are_back)
        assert read_ready(data).grpc == ready.grpc

        started = family([process.pid])
        process.terminate()
        assert await process.wait() == 0
    assert all_gone(started)
    assert not ready_file.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux kills a dead parent's children")
@pytest.mark.slow
async def test_killed_dev_takes_its_processes_along_and_resumes_on_its_data(tmp_path):
    async with dev(tmp_path, "--clock", "2027-03-01") as process:
        first = read_ready(tmp_path)
        started = family([process.pid])
        process.kill()
        await process.wait()
    await until(lambda: all_gone(started))
    with pytest.raises(Failure, match="No stack is running"):
        read_ready(tmp_path)

    async with dev(tmp_path, "--clock", "2027-03-10"):
        ready = read_ready(tmp_path)
        assert ready.operator_key == first.operator_key
        answer = await move_clock(ready, "2027-03-05T00:00:00Z")
        assert answer.json()["code"] == "CLOCK_BACKWARDS"

    async with dev(tmp_path, "--clock", "2027-03-01") as process:
        pass
    assert b"already past 2027-03-01" in await process.stderr.read()


@pytest.mark.slow
async def test_replicas_run_twice_in_a_clean_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARELANE_CLOCK", "meant for another stack")
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "team=payments")
    async with run_stack(tmp_path, replicas=2) as stack:
        seconds = {name.removesuffix("-2") for name in stack.ready.pids if name.endswith("-2")}
        env = psutil.Process(stack.ready.pids["bills-2"]).environ()
    assert seconds == set(SERVICES) - {"sandbox"}
    assert "SPARELANE_CLOCK" not in env
    assert env["OTEL_RESOURCE_ATTRIBUTES"] == "team=payments"
    both = f"ipv4:{stack.ready.grpc['bills']},{env['SPARELANE_LISTEN']}"
    assert json.loads(env["SPARELANE_PEERS"])["bills"] == both


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("2027-01-15", "2027-01-15T00:00:00+11:00"),
        ("2027-07-15T09:30", "2027-07-15T09:30:00+10:00"),
        ("2027-07-15T09:30:00Z", "2027-07-15T09:30:00+00:00"),
    ],
)
def test_clock_is_in_sydney_unless_it_has_an_offset(text, time):
    assert parse_clock(text).isoformat() == time


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["dev", "--clock", "2027-02-30"], "is not a date or a time"),
        (["dev", "--data", __file__], "Cannot keep data in"),
        (["dev", "--provider", "cheques"], "cheques"),
        (["serve", "invoices"], "invoices"),
        (["migrate", "bills"], "SPARELANE_DATABASE_URL is not set"),
    ],
)
async def test_bad_command_names_the_cause(arguments, cause):
    result = await sparelane(*arguments)
    assert result.status != 0
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


async def test_missing_settings_are_named_and_no_value_is_shown():
    result = await sparelane("serve", "bills", SPARELANE_SERVICE_KEY="hunter2")
    assert result.status == 1
    assert "SPARELANE_DATABASE_URL is not set" in result.stderr
    assert "hunter2" not in result.stderr
