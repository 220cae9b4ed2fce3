"""Whether a database has all that this release needs. A later release may have added more."""

import asyncio
from importlib.resources import files
from pathlib import Path
from typing import Final

from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine

from sparelane.runtime.faults import log

_PAYMENT_OWNERS: Final = ("attempts", "payouts")
_PAUSE_SECONDS: Final = 0.5


def folders(name: str) -> list[Path]:
    packages = ["sparelane.runtime", f"sparelane_{name}"]
    if name in _PAYMENT_OWNERS:
        packages.append("sparelane.provider")
    return [Path(str(files(package) / "migrations")) for package in packages]


def revisions(name: str) -> set[str]:
    """A revision is named as its file is, so a service need not import Alembic."""
    return {path.stem for folder in folders(name) for path in folder.glob("*.py")}


async def applied(db: AsyncConnection) -> set[str]:
    if not (await db.exec_driver_sql("SELECT to_regclass('applied_revisions')")).scalar():
        return set()
    return set((await db.exec_driver_sql("SELECT revision FROM applied_revisions")).scalars())


async def await_migration(name: str, engine: AsyncEngine) -> None:
    """A release's replicas and its migration may start in any order."""
    needed, told = revisions(name), set[str]()
    while True:
        async with engine.connect() as db:
            if not (missing := needed - await applied(db)):
                return
        if missing != told:
            lacked = ", ".join(sorted(missing))
            log.warning("waiting for `sparelane migrate %s`: the database lacks %s", name, lacked)
        told = missing
        await asyncio.sleep(_PAUSE_SECONDS)
