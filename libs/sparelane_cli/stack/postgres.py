"""A private PostgreSQL from the local binaries."""

import os
import pwd
import shutil
import signal
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import asyncpg
import psutil

from sparelane_cli.stack.binaries import require_program
from sparelane_cli.stack.files import write_private
from sparelane_cli.stack.ports import HOST
from sparelane_cli.stack.processes import Program, Supervisor

SUPERUSER = "postgres"
SETTINGS = (
    "fsync=on",
    "max_connections=300",
    "shared_buffers=256MB",
    "max_wal_size=2GB",
    "timezone=UTC",
    "log_timezone=UTC",
    # An error's DETAIL quotes the row, with its payer's details.
    "log_error_verbosity=terse",
)


class Postgres:
    """Keeps its cluster in `home`/data, and needs `exits` to stay open while it runs."""

    def __init__(self, home: Path, exits: AsyncExitStack, *, port: int, password: str) -> None:
        self.dsn = f"postgresql://{SUPERUSER}:{password}@{HOST}:{port}/postgres"
        self._binary = require_program("postgres")
        self._port = port
        self._password = password
        # The caller's PG* variables are meant for another server.
        self._env = {"PATH": os.defpath, "LC_ALL": "C"}
        home.mkdir(mode=0o700, exist_ok=True)
        self._home = self._home_inside = home.resolve()
        self._user: tuple[int, int] | None = None
        self._fds: list[int] = []
        if os.geteuid() == 0:
            # PostgreSQL refuses root, and another user may be unable to walk down to `home`, as
            # under /root. An inherited descriptor leads straight there, and grants nothing else.
            self._user = _unprivileged_user()
            os.chown(home, *self._user)
            descriptor = os.open(home, os.O_RDONLY)
            exits.callback(os.close, descriptor)
            self._fds.append(descriptor)
            self._home_inside = Path(f"/proc/self/fd/{descriptor}")

    async def start(self, supervisor: Supervisor, settings: Sequence[str] = SETTINGS) -> None:
        if not (self._home / "data").exists():
            await self._create_cluster(supervisor)
        address = f"listen_addresses={HOST}", f"port={self._port}", "unix_socket_directories="
        options = [f"--{setting}" for setting in (*address, *settings)]
        program = Program(
            name="postgres",
            command=[self._binary, "-D", self._home_inside / "data", *options],
            env=self._env,
            user=self._user,
            pass_fds=self._fds,
            stop_signal=signal.SIGINT,  # SIGTERM would wait for every client to leave.
            clean_up=self._clear_leftovers,
        )
        await supervisor.start(program, self._is_up)

    async def _create_cluster(self, supervisor: Supervisor) -> None:
        # Built aside and then renamed, so that an interrupted start leaves no half of a cluster.
        shutil.rmtree(self._home / "draft", ignore_errors=True)
        password_file = self._home / "password"
        write_private(password_file, self._password.encode())
        if self._user:
            os.chown(password_file, *self._user)
        command: list[str | Path] = [
            self._binary.with_name("initdb"),
            f"--pgdata={self._home_inside / 'draft'}",
            f"--pwfile={self._home_inside / 'password'}",
            f"--username={SUPERUSER}",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
        ]
        await supervisor.run(
            Program(
                name="initdb", command=command, env=self._env, user=self._user, pass_fds=self._fds
            )
        )
        password_file.unlink()
        (self._home / "draft").rename(self._home / "data")

    async def _is_up(self) -> bool:
        try:
            connection = await asyncpg.connect(self.dsn, timeout=5, ssl=False)
        except (OSError, asyncpg.CannotConnectNowError, asyncpg.PostgresConnectionError):
            return False
        await connection.close()
        return True

    def _clear_leftovers(self) -> None:
        """A busy backend outlives a killed server, and no new server starts until it is gone."""
        cluster = self._home / "data"
        pid_file = cluster / "postmaster.pid"
        if not pid_file.exists():
            return
        # Each backend leaves the server's process group, but all of them work in the cluster.
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.name() == "postgres" and process.cwd() == str(cluster):
                    process.kill()
        # Its pid may be another process's by now. Shared memory still bars a second server.
        pid_file.unlink(missing_ok=True)


def _unprivileged_user() -> tuple[int, int]:
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return account.pw_uid, account.pw_gid
