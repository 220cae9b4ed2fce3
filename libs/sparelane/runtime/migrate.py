"""Brings a service's database up to date with Alembic."""

from importlib.resources import files
from typing import Final

import sqlalchemy as sa
from alembic import op
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from sparelane.runtime.database import connect

_MIGRATING_LOCK: Final = 2
_PAYMENT_OWNERS: Final = ("attempts", "payouts")


def run_sql(script: str) -> None:
    """For a revision: asyncpg takes several statements at once only when they are not prepared."""
    driver = op.get_bind().connection.dbapi_connection
    driver.run_async(lambda connection: connection.execute(script))  # type: ignore[union-attr]


async def migrate(name: str, database_url: str) -> None:
    """All in one transaction. Replicas that migrate at once take turns."""
    packages = ["sparelane.runtime", f"sparelane_{name}"]
    if name in _PAYMENT_OWNERS:
        packages.append("sparelane.provider")
    folders = [str(files(package) / "migrations") for package in packages]
    engine = connect(database_url, {})
    try:
        async with engine.begin() as db:
            await db.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATING_LOCK)))
            await db.run_sync(_upgrade, ScriptDirectory(folders[0], version_locations=folders))
    finally:
        await engine.dispose()


def _upgrade(db: sa.Connection, scripts: ScriptDirectory) -> None:
    def steps(current: str, context: MigrationContext) -> object:
        return scripts._upgrade_revs("heads", current)

    context = MigrationContext.configure(db, opts={"fn": steps, "script": scripts})
    with Operations.context(context):
        context.run_migrations()
