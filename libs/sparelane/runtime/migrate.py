"""Brings a service's database up to date with Alembic, while the last release still runs."""

import asyncio
from typing import Any, Final

import sqlalchemy as sa
from alembic import op
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext, MigrationInfo
from alembic.script import ScriptDirectory
from asyncpg import LockNotAvailableError
from sqlalchemy.ext.asyncio import AsyncConnection

from sparelane.runtime import schema
from sparelane.runtime.database import connect
from sparelane.runtime.faults import log
from sparelane.runtime.settings import Misconfigured

TRIES_MAX: Final = 60
PAUSE_SECONDS: Final = 1.0

_MIGRATING_LOCK: Final = 2
_SESSION: Final = {
    # The service's statements queue behind one that waits for a lock. This is less than the second
    # that PostgreSQL takes to see a deadlock, so it is the migration that gives way.
    "lock_timeout": "500ms",
    # Less than a caller waits.
    "statement_timeout": "15s",
}
# Alembic keeps only the heads, from which a release cannot tell what a later one has applied.
_APPLIED: Final = "CREATE TABLE IF NOT EXISTS applied_revisions (revision text PRIMARY KEY)"


def run_sql(script: str) -> None:
    """For a revision: asyncpg takes several statements at once only when they are not prepared."""
    db = op.get_bind()
    # SQLAlchemy begins its transaction only with a statement of its own.
    db.exec_driver_sql("SELECT")
    driver: Any = db.connection.dbapi_connection
    driver.run_async(lambda connection: connection.execute(script))


def build_index(name: str, on: str, *, unique: bool = False) -> None:
    """For a revision of its own: indexes a table that is in use, and holds up no writer."""
    with op.get_context().autocommit_block():
        run_sql("SET lock_timeout = 0; SET statement_timeout = 0")
        # A build that was interrupted leaves an invalid index.
        run_sql(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
        run_sql(f"CREATE {'UNIQUE' * unique} INDEX CONCURRENTLY {name} ON {on}")
        run_sql("RESET lock_timeout; RESET statement_timeout")


async def migrate(name: str, database_url: str) -> None:
    """Each revision is one transaction. Rivals take turns, and a newer schema is left alone."""
    engine = connect(database_url, _SESSION)
    try:
        async with engine.connect() as db:
            # An index that is being built would wait for a rival that waited inside PostgreSQL.
            while not await db.scalar(sa.select(sa.func.pg_try_advisory_lock(_MIGRATING_LOCK))):
                await db.rollback()
                await asyncio.sleep(PAUSE_SECONDS)
            needed, applied = schema.revisions(name), await schema.applied(db)
            if needed <= applied:
                return
            if unknown := applied - needed:
                raise Misconfigured(
                    f"The database lacks {min(needed - applied)} but has {min(unknown)}, so it is"
                    f" another service's, or from a release of {name} that this does not follow."
                )
            if not applied and await db.run_sync(_has_revisions):
                raise Misconfigured(
                    f"The database of {name} is from a release that cannot be migrated. Use an"
                    " empty one, or for `dev` another --data. CHANGELOG.md says how to move."
                )
            await db.exec_driver_sql(_APPLIED)
            await db.commit()
            await _upgrade_between_writers(db, name)
    finally:
        await engine.dispose()


def _has_revisions(db: sa.Connection) -> bool:
    return bool(MigrationContext.configure(db).get_current_heads())


async def _upgrade_between_writers(db: AsyncConnection, name: str) -> None:
    folders = schema.folders(name)
    scripts = ScriptDirectory(folders[0], version_locations=folders)
    for _ in range(TRIES_MAX):
        try:
            return await db.run_sync(_upgrade, scripts)
        except LockNotAvailableError:
            log.warning("a table is in use, so the migration gives way and will try again")
            await asyncio.sleep(PAUSE_SECONDS)
    raise Misconfigured("A long transaction, such as a backup, holds a table. Try again after it.")


def _upgrade(db: sa.Connection, scripts: ScriptDirectory) -> None:
    def steps(current: str, context: MigrationContext) -> object:
        return scripts._upgrade_revs("heads", current)

    def record(step: MigrationInfo, **_: object) -> None:
        db.exec_driver_sql("INSERT INTO applied_revisions VALUES ($1)", (step.up_revision_id,))

    options = {
        "fn": steps,
        "script": scripts,
        "on_version_apply": [record],
        "transaction_per_migration": True,
    }
    context = MigrationContext.configure(db, opts=options)
    with Operations.context(context):
        context.run_migrations()
