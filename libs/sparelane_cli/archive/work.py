"""The archive's files: gzipped lines of JSON, in a folder for each service and table."""

import asyncio
import gzip
import hashlib
import os
import zlib
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from asyncpg import PostgresError
from sqlalchemy.exc import DBAPIError

from sparelane.refusal import Refusal
from sparelane.runtime import archive
from sparelane.runtime.archive import AUDIT_LOG, LOG, RECEIPTS, Aging, Receipt
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Settings
from sparelane.runtime.sweeps import sweep
from sparelane.runtime.tls import require_tls
from sparelane_cli.errors import Failure
from sparelane_cli.settings import explaining_settings
from sparelane_cli.stack.files import write_private


def run(name: str, folder: Path, work: Callable[[Service, Path], Awaitable[None]]) -> None:
    async def main() -> None:
        require_tls(settings := Settings())
        service = Service(name, settings)
        try:
            async with service.database.begin() as db:
                await service.database.clock.start(db)
            await work(service, folder / name)
        finally:
            await service.client.close()
            await service.database.engine.dispose()

    try:
        with explaining_settings():
            asyncio.run(main())
    except Refusal as refusal:
        raise Failure(f"The event log cannot be archived. {refusal.detail}") from None
    except (OSError, PostgresError, DBAPIError) as error:
        raise Failure(f"Cannot work on the archive: {getattr(error, 'orig', error)}") from None


def tables(name: str) -> list[Aging]:
    """All but the log. A service lists its own in a module `retention`."""
    own = f"sparelane_{name}.retention"
    return [AUDIT_LOG, *(import_module(own).AGING if find_spec(own) else ())]


async def write(service: Service, folder: Path, *, keep_days: int) -> None:
    transact = service.database.transact

    async def move(aging: Aging, bound: int | datetime) -> None:
        rows = 0
        while segment := await transact(partial(archive.read_segment, aging=aging, bound=bound)):
            _keep(_path(folder, segment.receipt), segment.lines)
            await transact(partial(archive.let_go, aging=aging, segment=segment))
            rows += segment.receipt.row_count
        print(f"{aging.table}: {rows:,} archived")

    now = await service.database.now()
    for aging in tables(service.name):
        await move(aging, now - timedelta(days=max(keep_days, aging.days_min)))
    # Last, since it fails if any service is down: that one may be a consumer.
    statuses, keep = await sweep(service.client), timedelta(days=keep_days)
    await move(LOG, await transact(lambda tx: archive.passed_for(tx, service.name, statuses, keep)))


async def check(service: Service, folder: Path) -> None:
    rows, faults = Counter[str](), []
    for receipt in await service.database.transact(RECEIPTS.select):
        try:
            _read(folder, receipt)
        except Failure as fault:
            faults.append(str(fault))
        else:
            rows[receipt.history] += receipt.row_count
    for table, count in rows.items():
        print(f"{table}: {count:,} as their receipts have them")
    if faults:
        raise Failure("\n".join(faults))


async def bring_back(service: Service, folder: Path) -> None:
    transact, entries = service.database.transact, 0
    receipts = await transact(lambda tx: RECEIPTS.select(tx, RECEIPTS.c.history == LOG.table))
    # Newest first, so that the log has no hole if this stops half way.
    for receipt in sorted(receipts, key=lambda each: -int(each.last_key)):
        entries += await transact(partial(archive.bring_back, lines=_read(folder, receipt)))
    print(f"{LOG.table}: {entries:,} brought back")


def _path(folder: Path, receipt: Receipt) -> Path:
    # With the digest, a database that was restored overwrites no file with other rows.
    name = f"{receipt.first_key:0>19}-{receipt.last_key:0>19}-{receipt.digest.hex()[:16]}"
    return folder / receipt.history / f"{name}.jsonl.gz"


def _keep(path: Path, lines: bytes) -> None:
    write_private(path, gzip.compress(lines, compresslevel=6))
    # The file's name, and any new folder's, must also outlast a power cut.
    for folder in path.parents[:3]:
        descriptor = os.open(folder, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def _read(folder: Path, receipt: Receipt) -> bytes:
    path = _path(folder, receipt)
    try:
        lines = gzip.decompress(path.read_bytes())
    except (OSError, EOFError, zlib.error) as error:
        raise Failure(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if hashlib.sha256(lines).digest() != receipt.digest:
        raise Failure(f"{path} is not what was archived.")
    return lines
