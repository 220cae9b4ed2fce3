"""A private nats-server, with JetStream, from the local binary."""

import asyncio
from contextlib import closing
from pathlib import Path

from sparelane_cli.stack.binaries import require_program
from sparelane_cli.stack.files import write_private
from sparelane_cli.stack.ports import HOST
from sparelane_cli.stack.processes import Program, Supervisor


class Nats:
    """Keeps its streams in `store`, and makes that folder again if it has been deleted."""

    def __init__(self, store: Path, *, port: int, token: str) -> None:
        self.url = f"nats://{token}@{HOST}:{port}"
        self._binary = require_program("nats-server")
        self._store = store
        self._port = port
        self._token = token

    async def start(self, supervisor: Supervisor) -> None:
        # On the command line, every user of the machine could read the token.
        config = self._store.with_suffix(".conf")
        settings = f'listen: "{HOST}:{self._port}"\nauthorization {{ token: "{self._token}" }}\n'
        write_private(config, settings.encode())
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
