"""A private nats-server, with JetStream, from the local binary."""

import asyncio
import json
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from sparelane.runtime.permissions import NATS_USERS, nats_permissions
from sparelane_cli.stack.binaries import require_program
from sparelane_cli.stack.files import write_private
from sparelane_cli.stack.keys import derive
from sparelane_cli.stack.ports import HOST
from sparelane_cli.stack.processes import Program, Supervisor


def url_of(user: str, admin_url: str) -> str:
    """For a service or the subscriber, who may each do only what they need."""
    url = urlsplit(admin_url)
    password = derive(url.password or "", user)
    return url._replace(netloc=f"{user}:{password}@{url.hostname}:{url.port}").geturl()


class Nats:
    """Keeps its streams in `store`, and makes that folder again if it has been deleted."""

    def __init__(self, store: Path, *, port: int, password: str) -> None:
        self.url = f"nats://admin:{password}@{HOST}:{port}"
        self._binary = require_program("nats-server")
        self._store = store
        self._port = port
        self._password = password

    async def start(self, supervisor: Supervisor) -> None:
        # On the command line, every user of the machine could read the passwords.
        config = self._store.with_suffix(".conf")
        users: list[object] = [{"user": "admin", "password": self._password}]
        for user in NATS_USERS:
            password = derive(self._password, user)
            users.append(
                {"user": user, "password": password, "permissions": nats_permissions(user)}
            )
        settings = {"listen": f"{HOST}:{self._port}", "authorization": {"users": users}}
        write_private(config, json.dumps(settings, indent=2).encode())
        command = self._binary, "--config", config, "--jetstream", "--store_dir", self._store
        await supervisor.start(Program(name="nats", command=command), self._is_up)

    async def _is_up(self) -> bool:
        try:
            async with asyncio.timeout(5):
                reader, writer = await asyncio.open_connection(HOST, self._port)
                with closing(writer):
                    return (await reader.readline()).startswith(b"INFO")
        except OSError:
            return False
