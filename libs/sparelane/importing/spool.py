"""Holds a file's lines on disk between checking and sending, and relates rows of one object.

So memory stays flat, and what is sent is what was checked, even if the file changes meanwhile.
Lines may hold bank details, so they are encrypted under a key that never leaves the process.
"""

import hashlib
import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Final, NamedTuple

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sparelane.failure import Failure
from sparelane.files.records import Form, Line, Record, Skipped
from sparelane.files.table import Rejected

_SCHEMA: Final = """
    CREATE TABLE lines (row INTEGER PRIMARY KEY, line BLOB);
    CREATE TABLE records (row INTEGER PRIMARY KEY, key BLOB, version INTEGER, content BLOB);
    CREATE TABLE related (row INTEGER PRIMARY KEY, first_row, is_same, version_before, version_max);
"""
_RELATE: Final = """
    INSERT INTO related
    SELECT row, first_value(row) OVER twins, first_value(content) OVER twins = content,
        coalesce(max(version) OVER above, 0), max(version) OVER (PARTITION BY key)
    FROM records
    WHERE key IN (SELECT key FROM records GROUP BY key HAVING count(*) > 1)
    WINDOW twins AS (PARTITION BY key, version ORDER BY row),
        above AS (PARTITION BY key ORDER BY row ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
"""
_READ: Final = """
    SELECT row, line, first_row, is_same, version_before, version_max
    FROM lines LEFT JOIN related USING (row) ORDER BY row
"""


class Item(NamedTuple):
    """A record to send."""

    record: Record
    # The highest versions of the same bill above it and in the whole file, if there are others.
    version_before: int = 0
    version_max: int = 0


class Repeat(NamedTuple):
    """A row that says just what an earlier one does."""

    row: int
    reason: str


Entry = Item | Repeat | Skipped | Rejected


class Spool:
    def __init__(self, database: sqlite3.Connection, form: Form) -> None:
        self._database, self._form = database, form
        self.size = 0
        self._secret = AESGCM.generate_key(256)
        self._cipher = AESGCM(self._secret)

    def add(self, lines: list[Line]) -> None:
        self.size += len(lines)
        encrypt, digest = self._cipher.encrypt, self._digest
        sealed = ((each.row, encrypt(_nonce(each.row), pickle.dumps(each), None)) for each in lines)
        self._database.executemany("INSERT INTO lines VALUES (?, ?)", sealed)
        records = (
            (line.row, digest(self._key(line)), line.body.get("version", 1), digest(line.body))
            for line in lines
            if isinstance(line, Record)
        )
        self._database.executemany("INSERT INTO records VALUES (?, ?, ?, ?)", records)

    def read(self) -> Iterator[Entry]:
        """In the order of the file, once. Of rows for one object and version, the first counts."""
        self._database.execute(_RELATE)
        for row, sealed, first_row, is_same, *versions in self._database.execute(_READ):
            line: Line = pickle.loads(self._cipher.decrypt(_nonce(row), sealed, None))
            if not isinstance(line, Record):
                yield line
            elif first_row in (None, line.row):
                yield Item(line, *(version or 0 for version in versions))
            elif is_same:
                yield Repeat(line.row, f"the row repeats row {first_row}, and counts once")
            else:
                what, fix = " ".join(map(repr, self._key(line))), self._form.repeat_fix
                reason = f"{what} is also in row {first_row}, with other content; {fix}"
                yield Rejected(line.row, reason, line.cells)

    def _key(self, record: Record) -> list[str]:
        return [record.body[name] for name in self._form.key]

    def _digest(self, value: object) -> bytes:
        content = msgspec.json.encode(value)
        return hashlib.blake2b(content, digest_size=16, key=self._secret).digest()


def _nonce(row: int) -> bytes:
    """Each row is stored once."""
    return row.to_bytes(12)


@contextmanager
def open_spool(form: Form) -> Iterator[Spool]:
    # With no name, SQLite uses a private temporary file that cannot outlive the process.
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        try:
            database.executescript(_SCHEMA)
            yield Spool(database, form)
        except sqlite3.OperationalError as error:
            raise Failure(f"Cannot use a temporary file: {error}. Check TMPDIR.") from error
