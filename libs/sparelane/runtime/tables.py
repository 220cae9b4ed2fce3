"""Set-based SQL for a table of rows: as many statements for 500 rows as for one."""

from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from functools import cache, cached_property
from typing import Any, Final, Generic, TypeVar, cast

import msgspec
import sqlalchemy as sa
from msgspec import inspect
from sqlalchemy.dialects import postgresql

from sparelane.rows import Row, astuple
from sparelane.runtime.database import Tx
from sparelane.runtime.sql import DIALECT, Statement, among, array, raw

R = TypeVar("R", bound=Row)
Condition = sa.ColumnElement[bool]
Pair = tuple[str, str]

# A timer looks at least this often, so a lost wake-up delays work by no more.
SLEEP_SECONDS_MAX: Final = 30.0
# For work that is further off than this, it needs no wake-up.
_SOON: Final = timedelta(seconds=2 * SLEEP_SECONDS_MAX)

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


def holds_any(column: sa.ColumnElement[Any], values: Iterable[str]) -> Condition:
    """For a column that holds a list of text."""
    return column.bool_op("?|")(sa.literal(list(values), postgresql.ARRAY(sa.Text)))


def any_pair(
    first: sa.ColumnElement[Any], second: sa.ColumnElement[Any], pairs: Collection[Pair]
) -> Condition:
    arrays = (sa.literal([pair[n] for pair in pairs], postgresql.ARRAY(sa.Text)) for n in (0, 1))
    return _in_pairs(first, second, arrays)


def _in_pairs(
    first: sa.ColumnElement[Any], second: sa.ColumnElement[Any], arrays: Iterable[object]
) -> Condition:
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
        # Columns that a timer watches. Writing a time that is near wakes that timer.
        self.timers: set[str] = set()
        self._rows = list[row]  # type: ignore[valid-type]
        self._has_trace = "traceparent" in self.c and hasattr(row, "subject_id")

        self._names = tuple(self.c.keys())
        self._added = tuple(name for name in self._names if not (serial and name in key))
        self._json = {c.name for c in self.c if isinstance(c.type, postgresql.JSONB)}
        self._finding = cache(self._find)
        self._inserting = cache(self._insert)
        self._updating = cache(self._update)

    async def fetch(self, tx: Tx, query: sa.Executable | Statement, **values: object) -> list[R]:
        """`query` must give this table's columns, in order."""
        if isinstance(query, Statement):
            return self._convert(await query.rows(tx.db, **values))
        return self._convert((await tx.db.execute(query)).all())

    def query(self, *where: Condition) -> sa.Select[Any]:
        return sa.select(self.sql).where(*where).order_by(*(self.c[name] for name in self.key))

    async def select(self, tx: Tx, *where: Condition) -> list[R]:
        return await self.fetch(tx, self.query(*where))

    async def lock(self, tx: Tx, *where: Condition) -> list[R]:
        """Locks in key order, so that overlapping batches queue instead of deadlocking."""
        return await self.fetch(tx, self.query(*where).with_for_update(key_share=True))

    async def having(
        self, tx: Tx, column: str, values: Iterable[object], *, lock: bool = False
    ) -> list[R]:
        """The rows whose column holds one of the values, in key order."""
        if not (wanted := set(values)):
            return []
        return await self.fetch(tx, self._finding(column, lock), values=wanted)

    async def having_pairs(
        self, tx: Tx, columns: Pair, pairs: Iterable[Pair], *, lock: bool = False
    ) -> list[R]:
        if not (wanted := set(pairs)):
            return []
        firsts, seconds = zip(*wanted, strict=True)
        return await self.fetch(tx, self._finding(columns, lock), firsts=firsts, seconds=seconds)

    async def by_id(self, tx: Tx, ids: Iterable[str], *, lock: bool = False) -> dict[str, R]:
        (key,) = self.key
        return {getattr(row, key): row for row in await self.having(tx, key, ids, lock=lock)}

    async def insert(self, tx: Tx, rows: Collection[R], *, on_conflict: str = "") -> None:
        if rows:
            columns = self._columns(self._traced(tx, rows))
            added = {name: columns[name] for name in self._added}
            await self._write(tx, self._inserting(on_conflict), added)

    async def copy(self, tx: Tx, rows: Iterable[tuple[object, ...]]) -> None:
        """Inserts plain tuples cheaply. It wakes no timer."""
        await raw(tx.db).copy_records_to_table(self.name, records=rows, columns=self._names)

    async def update(self, tx: Tx, rows: Collection[R], *, were: Collection[R] = ()) -> None:
        """Each key may come once. Given the rows as they `were`, it sends only what differs."""
        if not rows:
            return
        columns, before = self._columns(self._traced(tx, rows)), self._columns(were)
        changed = [n for n in self._names if n not in self.key and columns[n] != before.get(n)]
        if changed:
            names = (*self.key, *changed)
            await self._write(tx, self._updating(names), {name: columns[name] for name in names})

    async def save(self, tx: Tx, rows: dict[str, R], *, loaded: dict[str, R]) -> None:
        """Writes what differs between `rows` and the same table as it was `loaded`."""
        rows = dict(zip(rows, self._traced(tx, rows.values()), strict=True))
        changed = [key for key, row in rows.items() if loaded.get(key, row) != row]
        await self.delete(tx, loaded.keys() - rows.keys())
        await self.update(tx, [rows[k] for k in changed], were=[loaded[k] for k in changed])
        await self.insert(tx, [row for key, row in rows.items() if key not in loaded])

    async def delete(self, tx: Tx, keys: Collection[object]) -> None:
        if keys:
            await self._deleting.rows(tx.db, values=list(keys))

    @cached_property
    def _deleting(self) -> Statement:
        (key,) = self.key
        return Statement(sa.delete(self.sql).where(among(self.c[key])))

    def _convert(self, rows: Iterable[Iterable[object]]) -> list[R]:
        return cast(list[R], msgspec.convert(list(map(tuple, rows)), self._rows))

    def _traced(self, tx: Tx, rows: Collection[R]) -> Collection[R]:
        return tx.trace.carry(rows) if self._has_trace else rows

    def _columns(self, rows: Iterable[R]) -> dict[str, tuple[Any, ...]]:
        return dict(zip(self._names, zip(*map(astuple, rows), strict=True), strict=False))

    async def _write(self, tx: Tx, statement: str, columns: dict[str, tuple[Any, ...]]) -> None:
        arrays: list[Sequence[object]] = []
        for name, values in columns.items():
            if name in self.timers and any(at and at < tx.now + _SOON for at in set(values)):
                tx.woken.add(f"{self.name}.{name}")
            # Most columns of a batch hold one value. The first is sent whole, to count the rows.
            if arrays and values[0] == values[-1] and values.count(values[0]) == len(values):
                values = values[:1]
            if name in self._json:
                values = tuple(msgspec.json.encode(each).decode() for each in values)
            arrays.append(values)
        await raw(tx.db).execute(statement, *arrays)

    def _find(self, by: str | Pair, lock: bool) -> Statement:
        if isinstance(by, str):
            query = self.query(among(self.c[by]))
        else:
            arrays = (array(n, sa.Text()) for n in ("firsts", "seconds"))
            query = self.query(_in_pairs(self.c[by[0]], self.c[by[1]], arrays))
        return Statement(query.with_for_update(key_share=True) if lock else query)

    def _insert(self, on_conflict: str) -> str:
        given, values = self._given(self._added)
        added = f"INSERT INTO {self.name} ({', '.join(values)}) SELECT {', '.join(values.values())}"
        return f"{added} FROM {given}{on_conflict and f' ON CONFLICT {on_conflict}'}"

    def _update(self, names: tuple[str, ...]) -> str:
        given, values = self._given(names)
        same = " AND ".join(f"{self.name}.{name} = {values.pop(name)}" for name in self.key)
        changes = ", ".join(f"{name} = {value}" for name, value in values.items())
        return f"UPDATE {self.name} SET {changes} FROM {given} WHERE {same}"

    def _given(self, names: Sequence[str]) -> tuple[str, dict[str, str]]:
        """The rows that `_write` sends, and the expression for each column of them."""
        arrays = {
            name: f"${number}::{self.c[name].type.compile(DIALECT)}[]"
            for number, name in enumerate(names, 1)
        }
        values = {
            name: f"CASE cardinality({array}) WHEN 1 THEN ({array})[1] ELSE given.{name} END"
            for name, array in arrays.items()
        }
        # Hidden from the planner, as in `array`.
        hidden = (f"(SELECT {each})" for each in arrays.values())
        given = f"unnest({', '.join(hidden)}) AS given({', '.join(names)})"
        return given, values | {names[0]: f"given.{names[0]}"}


def _column(field: inspect.Field) -> sa.Column[Any]:
    kinds = field.type.types if isinstance(field.type, inspect.UnionType) else (field.type,)
    return sa.Column(field.name, _SQL_TYPES[type(kinds[0])], nullable=len(kinds) > 1)
