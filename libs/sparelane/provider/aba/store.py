"""The tables. `attempts` keeps the debits in them, and `payouts` the credits."""

import secrets
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Final

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from sparelane.provider.aba.file import BankFile, Line
from sparelane.rows import Row, replace
from sparelane.runtime.database import Tx
from sparelane.runtime.service import Service
from sparelane.runtime.tables import Condition, Table, constant

_NONCE_BYTES: Final = 12


class Part(Row):
    """Some records of a file, as they were written."""

    id: int = 0
    file_id: str
    sealed: bytes


class Return(Row):
    """A return that has been read, so that it counts once."""

    id: str
    reference: str
    return_code: str
    amount_cents: int | None
    outcome: str
    person: str
    created_at: datetime


LINES: Final = Table("bank_lines", Line, serial=True)
FILES: Final = Table("bank_files", BankFile)
PARTS: Final = Table("bank_file_parts", Part, serial=True)
RETURNS: Final = Table("bank_returns", Return)

# Served by a partial index.
IS_QUEUED: Final = LINES.c.state == constant("QUEUED")


async def first_lines(tx: Tx, count: int, *where: Condition, lock: bool = True) -> list[Line]:
    """Statistics lag behind a bill run, and a plan that sorts would read all the rest each time."""
    query = LINES.query(*where).limit(count)
    await tx.db.exec_driver_sql("SET LOCAL enable_sort = off")
    lines = await LINES.fetch(tx, query.with_for_update(key_share=True) if lock else query)
    await tx.db.exec_driver_sql("SET LOCAL enable_sort TO DEFAULT")
    return lines


class Contents:
    """Keeps each file's bytes, encrypted, so that no later change of code or profile alters it."""

    def __init__(self, service: Service) -> None:
        self._cipher = AESGCM(service.secret("bank files"))

    async def append(self, tx: Tx, file_id: str, records: Iterable[str]) -> None:
        await PARTS.insert(tx, [Part(file_id=file_id, sealed=self._seal(file_id, records))])

    async def read(self, tx: Tx, file_id: str) -> str:
        return "".join(map(self._open, await PARTS.select(tx, PARTS.c.file_id == file_id)))

    async def rewrite(self, tx: Tx, file_id: str, change: Callable[[str], str]) -> None:
        """Passes each record through `change`. Only an erasure does so."""
        rewritten = []
        for part in await PARTS.lock(tx, PARTS.c.file_id == file_id):
            records = self._open(part).splitlines(keepends=True)
            if (changed := list(map(change, records))) != records:
                rewritten.append(replace(part, sealed=self._seal(file_id, changed)))
        await PARTS.update(tx, rewritten)

    def _seal(self, file_id: str, records: Iterable[str]) -> bytes:
        nonce, content = secrets.token_bytes(_NONCE_BYTES), "".join(records).encode("ascii")
        return nonce + self._cipher.encrypt(nonce, content, file_id.encode())

    def _open(self, part: Part) -> str:
        nonce, sealed = part.sealed[:_NONCE_BYTES], part.sealed[_NONCE_BYTES:]
        return self._cipher.decrypt(nonce, sealed, part.file_id.encode()).decode("ascii")
