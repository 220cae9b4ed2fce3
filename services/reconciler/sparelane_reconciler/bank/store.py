"""The tables, and the queries that find what could match."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import date
from typing import Final

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Condition, R, Table, any_of, constant
from sparelane_reconciler.bank.matcher import SUGGESTION_DAYS
from sparelane_reconciler.bank.records import Account, Expected, Line, Part, Statement

ACCOUNTS: Final = Table("bank_accounts", Account)
STATEMENTS: Final = Table("statements", Statement)
PARTS: Final = Table("statement_parts", Part, key=("statement_id", "start"))
LINES: Final = Table("statement_lines", Line)
EXPECTED: Final = Table("expected", Expected)

# Beyond one for each line, so that there is a nearest to choose.
_SPARE_CANDIDATES: Final = 10
# Each repeats the condition of a partial index.
_MAY_BE_SUGGESTED: Final = "state = 'OPEN' AND kind != 'file_line' AND NOT is_itemised"
_WANTS_SUGGESTION: Final = "state = 'UNMATCHED' AND decided_by = '' AND cause != 'duplicate'"


async def take_turn(tx: Tx, job: str = "matching") -> None:
    """Two sides that arrive at once must not miss each other, so one transaction has the job."""
    await tx.db.exec_driver_sql("SELECT pg_advisory_xact_lock(2, hashtext($1))", (job,))


async def read_whole_tables(tx: Tx) -> None:
    for plan in "seqscan", "hashjoin":
        await tx.db.exec_driver_sql(f"SET LOCAL enable_{plan} = on")


def line_prefix(statement_id: str) -> str:
    return f"line_{statement_id.partition('_')[2]}_"


def of_statement(statement_id: str, after: str = "") -> Condition:
    """By their ids, which spares an index."""
    prefix = line_prefix(statement_id)
    return (LINES.c.id > (after or prefix)) & (LINES.c.id < f"{prefix}z")


async def items_by_clue(tx: Tx, clues: Collection[str]) -> list[Expected]:
    if not clues:
        return []
    c = EXPECTED.c
    other = any_of(c.other_clue, clues) & (c.other_clue != constant(""))
    found = sa.union_all(
        *(sa.select(EXPECTED.sql).where(each) for each in (any_of(c.clue, clues), other))
    )
    return sorted(await EXPECTED.fetch(tx, found), key=lambda each: (each.day, each.id))


async def lines_by_clue(tx: Tx, clues: Collection[str]) -> list[Line]:
    wanted = sa.literal(list(clues), postgresql.ARRAY(sa.Text))
    has_rest = LINES.c.clues != constant("[]")
    return await LINES.fetch(
        tx, sa.select(LINES.sql).where(has_rest, LINES.c.clues.has_any(wanted))
    )


async def items_by_amount(tx: Tx, lines: Iterable[Line]) -> list[Expected]:
    wanted = [(line.rest_cents, line.booking_date) for line in lines]
    return await _near(tx, EXPECTED, "amount_cents", "day", _MAY_BE_SUGGESTED, wanted)


async def lines_by_amount(tx: Tx, items: Iterable[Expected]) -> list[Line]:
    wanted = [(item.amount_cents, item.day) for item in items if item.kind != "file_line"]
    return await _near(tx, LINES, "rest_cents", "booking_date", _WANTS_SUGGESTION, wanted)


async def _near(
    tx: Tx, table: Table[R], cents: str, day: str, where: str, wanted: list[tuple[int, date]]
) -> list[R]:
    """No more rows than could be used, however many have the amount."""
    if not (pairs := Counter(wanted)):
        return []
    query = sa.text(f"""
        SELECT DISTINCT ON (id) near.*
        FROM unnest(CAST(:cents AS bigint[]), CAST(:days AS date[]), CAST(:counts AS int[]))
            AS wanted(cents, on_day, count),
        LATERAL (
            SELECT {", ".join(table.c.keys())} FROM {table.name}
            WHERE {where} AND {cents} = wanted.cents
                AND {day} BETWEEN on_day - {SUGGESTION_DAYS} AND on_day + {SUGGESTION_DAYS}
            LIMIT count + {_SPARE_CANDIDATES}
        ) near ORDER BY id
    """)
    alike = Counter(amount for amount, _ in wanted)
    given = query.bindparams(
        cents=[amount for amount, _ in pairs],
        days=[on_day for _, on_day in pairs],
        counts=[alike[amount] for amount, _ in pairs],
    )
    return await table.fetch(tx, given.columns(*table.c))


async def overdue_items(tx: Tx, limit: int, *where: Condition) -> list[Expected]:
    """Those that an account's statements reach from their day to their due day."""
    c, found = EXPECTED.c, []
    for account in await ACCOUNTS.select(tx, ACCOUNTS.c.first_day.is_not(None)):
        query = sa.select(EXPECTED.sql).where(
            c.state == constant("OPEN"),
            ~c.is_overdue,
            c.due_day.between(account.first_day, account.last_day),
            c.day >= account.first_day,
            *where,
        )
        found += await EXPECTED.fetch(tx, query.limit(limit))
    return list({each.id: each for each in found}.values())


async def sum_position(tx: Tx) -> dict[str, int]:
    await read_whole_tables(tx)
    sums = await tx.db.exec_driver_sql("""
        SELECT * FROM (
            SELECT sum(amount_cents) AS statement_cents,
                sum(rest_cents) FILTER (WHERE booked_to = '') AS undecided_cents
            FROM statement_lines
        ) lines, (
            SELECT sum(item.amount_cents * (
                (item.is_booked OR file.is_booked IS TRUE)::int
                - (item.state = 'MATCHED' OR file.state IS NOT DISTINCT FROM 'MATCHED')::int
            )) AS outstanding_cents
            FROM expected item LEFT JOIN (SELECT * FROM expected WHERE kind = 'file') file
                ON item.kind = 'file_line' AND file.id = item.file_id
            WHERE item.kind != 'file'
        ) items
    """)
    return {name: int(cents or 0) for name, cents in sums.mappings().one().items()}
