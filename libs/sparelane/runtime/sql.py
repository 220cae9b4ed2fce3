"""Statements that run with every batch go straight to asyncpg.

Building and running one through SQLAlchemy costs as much as writing thirty rows.
"""

from typing import Any, Final, cast

import asyncpg
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
from sqlalchemy.ext.asyncio import AsyncConnection

DIALECT: Final = PGDialect_asyncpg()  # type: ignore[no-untyped-call]


def raw(db: AsyncConnection) -> "asyncpg.Connection[asyncpg.Record]":
    """The same connection, in the same transaction."""
    driver = cast(sa.Connection, db.sync_connection).connection.driver_connection
    return cast("asyncpg.Connection[asyncpg.Record]", driver)


class Statement:
    """An expression that is compiled once. Each run gives values for its named parameters."""

    def __init__(self, expression: sa.ClauseElement) -> None:
        compiled = DIALECT.statement_compiler(DIALECT, expression)
        if not any(bind.required for bind in compiled.bind_names):
            # With no parameters at all, PostgreSQL plans it once and not on every run.
            literal = {"literal_binds": True}
            compiled = DIALECT.statement_compiler(DIALECT, expression, compile_kwargs=literal)
        self._text = compiled.string
        self._names = compiled.positiontup or []
        binds = compiled.bind_names.items()
        self._fixed = {name: bind.effective_value for bind, name in binds if not bind.required}

    async def rows(self, db: AsyncConnection, **values: object) -> list[asyncpg.Record]:
        given = self._fixed | values
        return await raw(db).fetch(self._text, *[given[name] for name in self._names])

    async def row(self, db: AsyncConnection, **values: object) -> asyncpg.Record:
        (only,) = await self.rows(db, **values)
        return only

    async def column(self, db: AsyncConnection, **values: object) -> list[Any]:
        return [row[0] for row in await self.rows(db, **values)]


def array(name: str, item: sa.types.TypeEngine[Any]) -> sa.ColumnElement[Any]:
    """A parameter that the planner cannot see into. Else it plans afresh for every short array."""
    return sa.cast(
        sa.select(sa.bindparam(name, type_=sa.ARRAY(item))).scalar_subquery(), sa.ARRAY(item)
    )


def among(column: sa.ColumnElement[Any], name: str = "values") -> sa.ColumnElement[bool]:
    """For a Statement: whether the column holds one of those given under `name`."""
    return column == sa.any_(array(name, column.type))
