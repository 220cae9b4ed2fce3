"""Set-based SQL for a table of rows: as many statements for 500 rows as for one."""

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import Any, Generic, TypeVar, cast

import msgspec
import sqlalchemy as sa
from msgspec import inspect
from sqlalchemy.dialects import postgresql

from sparelane.rows import Row
from sparelane.runtime.database import Tx

R = TypeVar("R", bound=Row)
Condition = sa.ColumnElement[bool]

_SQL_TYPES: dict[type[inspect.Type], sa.types.TypeEngine[Any]] = {
    inspect.StrType: sa.Text(),
    inspect.LiteralType: sa.Text(),
    inspect.IntType: sa.BigInteger(),
    inspect.BoolType: sa.Boolean(),
    inspect.BytesType: sa.LargeBinary(),
    inspect.DateType: sa.Date(),
    inspect.DateTimeType: sa.DateTime(timezone=True),
    inspect.VarTupleType: postgresql.JSONB(),
}


def any_of(column: sa.ColumnElement[Any], values: Iterable[object]) -> Condition:
    """Unlike IN, one prepared statement for any number of values."""
    return column == sa.any_(sa.literal(list(values), postgresql.ARRAY(column.type)))


def any_pair(
    first: sa.ColumnElement[Any], second: sa.ColumnElement[Any], pairs: Collection[tuple[str, str]]
) -> Condition:
    arrays = (sa.literal([pair[n] for pair in pairs], postgresql.ARRAY(sa.Text)) for n in (0, 1))
    return sa.tuple_(first, second).in_(sa.select(*map(sa.func.unnest, arrays)))


def constant(value: str) -> sa.ColumnElement[str]:
    """Written into the statement, so that PostgreSQL can use a partial index on it."""
    return sa.literal_column(f"'{value}'")


class Table(Generic[R]):
    """Has a column for each field of `row`. Migrations create it, with its constraints."""

    def __init__(
        self, name: str, row: type[R], *, key: Sequence[str] = ("id",), serial: bool = False
    ) -> None:
        """With `serial`, the database numbers the key."""
        fields = cast(inspect.StructType, inspect.type_info(row)).fields
        self.name = name
        self.key = tuple(key)
        self.sql = sa.Table(name, sa.MetaData(), *map(_column, fields))
        self.c = self.sql.c
        # Columns that a timer watches. Writing one wakes that timer.
        self.timers: set[str] = set()
        self._rows = list[row]  # type: ignore[valid-type]
        self._has_trace = "traceparent" in self.c and hasattr(row, "subject_id")

        dialect = postgresql.dialect()  # type: ignore[no-untyped-call]
        arrays = (f"${n}::{c.type.compile(dialect)}[]" for n, c in enumerate(self.c, 1))
        given = f"unnest({', '.join(arrays)}) AS given({', '.join(self.c.keys())})"
        changed = [column.name for column in self.c if column.name not in key]
        added = ", ".join(changed if serial else self.c.keys())
        changes = ", ".join(f"{column} = given.{column}" for column in changed)
        same_key = " AND ".join(f"{name}.{column} = given.{column}" for column in key)
        self._insert = f"INSERT INTO {name} ({added}) SELECT {added} FROM {given}"
        self._update = f"UPDATE {name} SET {changes} FROM {given} WHERE {same_key}"

    async def fetch(self, tx: Tx, query: sa.Executable) -> list[R]:
        """`query` must give this table's columns, in order."""
        rows = (await tx.db.execute(query)).all()
        return cast(list[R], msgspec.convert(list(map(tuple, rows)), self._rows))

    def query(self, *where: Condition) -> sa.Select[Any]:
        return sa.select(self.sql).where(*where).order_by(*(self.c[name] for name in self.key))

    async def select(self, tx: Tx, *where: Condition) -> list[R]:
        return await self.fetch(tx, self.query(*where))

    async def lock(self, tx: Tx, *where: Condition) -> list[R]:
        """Locks in key order, so that overlapping batches queue instead of deadlocking."""
        return await self.fetch(tx, self.query(*where).with_for_update(key_share=True))

    async def by_id(self, tx: Tx, ids: Iterable[str], *, lock: bool = False) -> dict[str, R]:
        (key,) = self.key
        if not (wanted := set(ids)):
            return {}
        rows = await (self.lock if lock else self.select)(tx, any_of(self.c[key], wanted))
        return {getattr(row, key): row for row in rows}

    async def insert(self, tx: Tx, rows: Collection[R], *, on_conflict: str = "") -> None:
        await self._write(tx, self._insert + (on_conflict and f" ON CONFLICT {on_conflict}"), rows)

    async def copy(self, tx: Tx, rows: Iterable[tuple[object, ...]]) -> None:
        """Inserts plain tuples cheaply. It wakes no timer, and cannot be a transaction's first."""
        driver: Any = (await tx.db.get_raw_connection()).driver_connection
        await driver.copy_records_to_table(self.name, records=rows, columns=self.c.keys())

    async def update(self, tx: Tx, rows: Collection[R]) -> None:
        """Each key may come once."""
        await self._write(tx, self._update, rows)

    async def save(self, tx: Tx, rows: dict[str, R], *, loaded: dict[str, R]) -> None:
        """Writes what differs between `rows` and the same table as it was `loaded`."""
        if self._has_trace:
            rows = {key: tx.trace.carry(row) for key, row in rows.items()}
        await self.delete(tx, loaded.keys() - rows.keys())
        await self.update(tx, [row for key, row in rows.items() if loaded.get(key, row) != row])
        await self.insert(tx, [row for key, row in rows.items() if key not in loaded])

    async def delete(self, tx: Tx, keys: Collection[object]) -> None:
        (key,) = self.key
        if keys:
            await tx.db.execute(sa.delete(self.sql).where(any_of(self.c[key], keys)))

    async def _write(self, tx: Tx, statement: str, rows: Collection[R]) -> None:
        if not rows:
            return
        if self._has_trace:
            rows = list(map(tx.trace.carry, rows))
        arrays = []
        for column in self.c:
            values = list(map(attrgetter(column.name), rows))
            if isinstance(column.type, postgresql.JSONB):
                values = [msgspec.json.encode(value).decode() for value in values]
            if column.name in self.timers and any(values):
                tx.woken.add(f"{self.name}.{column.name}")
            arrays.append(values)
        await tx.db.exec_driver_sql(statement, tuple(arrays))


def _column(field: inspect.Field) -> sa.Column[Any]:
    kinds = field.type.types if isinstance(field.type, inspect.UnionType) else (field.type,)
    return sa.Column(field.name, _SQL_TYPES[type(kinds[0])], nullable=len(kinds) > 1)
