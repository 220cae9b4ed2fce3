"""The data directory: who holds it, and how its private files are written."""

import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sparelane_cli.errors import Failure

DEFAULT_DATA = Path(".sparelane")


@contextmanager
def hold_directory(data: Path) -> Iterator[None]:
    """Creates the directory, and keeps other stacks out of it. The lock dies with its holder."""
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (data / "lock").open("a")
    except OSError as error:
        raise Failure(f"Cannot keep data in {data}: {error.strerror}.") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure(f"A stack is already running in {data}.") from None
        yield


def is_held(data: Path) -> bool:
    with (data / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def write_private(path: Path, content: bytes) -> None:
    """Only the owner may read the file, and a reader finds all of it or the one before."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as draft:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(path)
    except OSError as error:
        raise Failure(f"Cannot write {path}: {error.strerror}.") from error
