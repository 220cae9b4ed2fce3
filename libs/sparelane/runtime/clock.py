"""The one source of time for payment rules."""

from datetime import UTC, datetime

from sqlalchemy.ext.asyncio import AsyncConnection

from sparelane.runtime.settings import Misconfigured
from sparelane.runtime.sql import raw


class Clock:
    # Whether time waits to be set, so that no timer falls due by itself.
    standing = False

    async def start(self, db: AsyncConnection) -> None:
        await _keep_to_one_kind(db, sandbox=False)

    async def read(self, db: AsyncConnection) -> datetime:
        return self.real_time()

    def real_time(self) -> datetime:
        return datetime.now(UTC)


class SandboxClock(Clock):
    """Kept in the service's database, so that it lasts and all replicas agree."""

    def __init__(self, first_at: datetime | None) -> None:
        self._first_at = first_at

    async def start(self, db: AsyncConnection) -> None:
        await _keep_to_one_kind(db, sandbox=True)
        await db.exec_driver_sql(
            "INSERT INTO sandbox_clock VALUES (coalesce($1, now()), now(), $1 IS NOT NULL)"
            " ON CONFLICT DO NOTHING",
            (self._first_at,),
        )
        self.standing = (await db.exec_driver_sql("SELECT standing FROM sandbox_clock")).one()[0]

    async def read(self, db: AsyncConnection) -> datetime:
        now: datetime = await raw(db).fetchval("SELECT now_at FROM sandbox_time")
        return now

    async def advance(self, db: AsyncConnection, to: datetime) -> None:
        await db.exec_driver_sql(
            "UPDATE sandbox_clock SET shown_at = $1, set_at = clock_timestamp()"
            " WHERE $1 > (SELECT now_at FROM sandbox_time)",
            (to,),
        )


async def _keep_to_one_kind(db: AsyncConnection, *, sandbox: bool) -> None:
    """Made-up mandates must never be charged for real, nor real money be kept on made-up time."""
    await db.exec_driver_sql(
        "INSERT INTO deployment VALUES ($1) ON CONFLICT DO NOTHING", (sandbox,)
    )
    if (await db.exec_driver_sql("SELECT sandbox FROM deployment")).scalar_one() != sandbox:
        kept, wanted = ("real", "unset") if sandbox else ("sandbox", "true")
        raise Misconfigured(
            f"This database has kept {kept} time, so SPARELANE_SANDBOX must stay {wanted}."
            " Use a new database for a deployment of the other kind."
        )
