"""The ready file, which tells other programs where a running stack is."""

from pathlib import Path

import msgspec

from sparelane_cli.errors import Failure
from sparelane_cli.stack.files import is_held, write_private

READY_FILE = "ready.json"


class Ready(msgspec.Struct, frozen=True, kw_only=True):
    gateway: str
    sandbox: str
    operator_key: str
    postgres: str  # A DSN that may create databases.
    nats: str  # A URL that may read every stream.
    mailbox: str  # The Maildir that every notice ends up in.
    grpc: dict[str, str]  # Each service's first replica.
    pids: dict[str, int]


def write_ready(path: Path, ready: Ready) -> None:
    write_private(path, msgspec.json.format(msgspec.json.encode(ready)) + b"\n")


def read_ready(data: Path) -> Ready:
    try:
        content = (data / READY_FILE).read_bytes()
        # A stack that was killed leaves its file behind, but not its lock.
        if is_held(data):
            return msgspec.json.decode(content, type=Ready)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise Failure(f"Cannot read {error.filename}: {error.strerror}.") from error
    raise Failure(f"No stack is running in {data}. Start one with: sparelane dev --data {data}")
