"""PostgreSQL plans a batch's statements once, and again when a plan may have gone bad."""

import math

from sparelane.rows import Row
from sparelane.runtime import database
from sparelane.runtime.sql import raw
from sparelane.runtime.tables import Table


class Thing(Row):
    id: str
    count: int = 0


THINGS = Table("things", Thing)


async def test_plans_are_made_again_only_after_enough_work(lab, monkeypatch):
    service = await lab.service("notifier")
    # The planner calls an immutable function, and keeps the result in its plan.
    await lab.query(
        service,
        "CREATE FUNCTION planned_at() RETURNS timestamptz IMMUTABLE LANGUAGE plpgsql"
        " AS 'BEGIN RETURN clock_timestamp(); END'",
    )

    async def count_plans(seconds):
        monkeypatch.setattr(database, "_PLAN_SECONDS", seconds)
        ask = lambda tx: raw(tx.db).fetchval("SELECT planned_at()")  # noqa: E731
        return len({await service.database.transact(ask) for _ in range(3)})

    assert [await count_plans(math.inf), await count_plans(0)] == [1, 3]


async def test_a_batch_of_one_is_not_planned_each_time(lab):
    service = await lab.service("notifier")
    await lab.query(service, "CREATE TABLE things (id text PRIMARY KEY, count bigint)")

    async def work(tx):
        await THINGS.insert(tx, [Thing(id=str(n)) for n in range(20_000)])
        await raw(tx.db).execute("ANALYZE things")
        for key in map(str, range(20)):
            await THINGS.by_id(tx, [key], lock=True)
            await THINGS.update(tx, [Thing(id=key, count=1)])
            await THINGS.delete(tx, [key])
        return await raw(tx.db).fetch(
            "SELECT custom_plans FROM pg_prepared_statements"
            " WHERE statement LIKE '%things%' AND custom_plans + generic_plans = 20"
        )

    # It always tries five.
    assert [plans for (plans,) in await service.database.transact(work)] == [5, 5, 5]
