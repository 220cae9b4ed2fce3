"""Writes rejected rows as a CSV that can be corrected and imported again."""

import csv
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TextIO

from sparelane.failure import Failure
from sparelane.files.table import REJECT_COLUMNS, Rejected, Table
from sparelane.formulas import guard


def write_line(file: TextIO, cells: list[str]) -> None:
    # Quoted, so that a spreadsheet that splits at semicolons starts no cell inside one.
    csv.writer(file, quoting=csv.QUOTE_ALL).writerow(map(guard, cells))


class Rejects:
    """A file that is named is written afresh. Otherwise the first rejection starts a new one."""

    def __init__(self, table: Table, path: Path | None) -> None:
        self._table = table
        self._file: TextIO | None = None
        self.path = path
        if path:
            with self._explained():
                if path.exists() and path.samefile(table.path):
                    raise Failure(f"--rejects names {table.path} itself. Name another file.")
                self._start(path, os.O_TRUNC)

    def add(self, rejected: Rejected) -> None:
        with self._explained():
            if not self._file:
                self._start(self._unused_path(), os.O_EXCL)
            # These come first, so that a row with too many cells stays as it was.
            self._write([str(rejected.row), rejected.reason, *self._table.as_text(rejected.cells)])

    def close(self) -> None:
        if self._file:
            with self._explained():
                self._file.close()

    def _unused_path(self) -> Path:
        """An earlier rejects file may hold corrections that have not been sent yet."""
        source = self._table.path
        stem = source.stem.partition(".rejects")[0]
        names = (f"{stem}.rejects{f'-{n}' if n > 1 else ''}.csv" for n in count(1))
        return next(path for path in map(source.with_name, names) if not os.path.lexists(path))

    def _start(self, path: Path, if_present: int) -> None:
        self.path = path
        # Private, as it holds names and tokens. The byte-order mark tells Excel that it is UTF-8.
        flags = os.O_WRONLY | os.O_CREAT | if_present
        self._file = os.fdopen(os.open(path, flags, 0o600), "w", encoding="utf-8-sig", newline="")
        self._write([*REJECT_COLUMNS, *self._table.header])

    def _write(self, cells: list[str]) -> None:
        assert self._file
        write_line(self._file, cells)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Failure(
                f"Cannot write {self.path}: {error.strerror or error}. "
                "Name another file with --rejects, and import again."
            ) from error
