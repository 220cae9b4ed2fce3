"""Holds a file's lines in a temporary table, and keeps those that no earlier file had.

Formats agree only on account, day and amount. So lines that are alike in those are paired off with
the stored ones, the surest pairs first, and two identical real lines stay two. Only the bank's own
reference pairs lines of different days.
"""

from collections.abc import Iterable
from typing import Final

import msgspec

from sparelane.runtime.database import Tx
from sparelane.runtime.sql import raw
from sparelane.statements import model
from sparelane_reconciler.bank import store
from sparelane_reconciler.bank.clues import clue_of

_MARKS: Final = ("bank_reference", "reference", "balance", "reference balance")
# A notification may come before a long weekend, and its statement after.
_DAYS_APART: Final = 5
_ALIKE: Final = "account, booking_date, amount_cents"
_WORDS: Final = "bank_reference || ' ' || reference || ' ' || text"
_GIVEN: Final = f"line_number, {_ALIKE}, bank_reference, reference, text, return_code, mark"

_DROP_PAIRS: Final = """
    WITH pairs AS MATERIALIZED ({}), gone AS (DELETE FROM known USING pairs WHERE id = known_id)
    DELETE FROM given USING pairs WHERE id = given_id"""
# Only these can pair, and a large file that overlaps a little has few.
_CONTESTED: Final = f"(SELECT * FROM given WHERE ({_ALIKE}) IN (SELECT {_ALIKE} FROM known)) lines"
_IN_ORDER: Final = f"""
    SELECT id, {_ALIKE}, {{key}} AS key,
        row_number() OVER (PARTITION BY {_ALIKE}, {{key}} ORDER BY id) AS place
    FROM {{table}} WHERE {{where}}"""
_OWN_WORDS: Final = f"""
    SELECT min(id) AS id, min(mark_kind) AS mark_kind, {_ALIKE}, word
    FROM {{}}, regexp_split_to_table(upper({_WORDS}), '[^[:alnum:]]+') word WHERE length(word) > 2
    GROUP BY {_ALIKE}, word HAVING min(id) = max(id)"""
# A word that, among lines that are alike, only one has on each side.
_BY_A_WORD: Final = f"""
    SELECT DISTINCT ON (known_id) * FROM (
        SELECT DISTINCT ON (g.id) g.id AS given_id, k.id AS known_id, word
        FROM ({_OWN_WORDS.format(_CONTESTED)}) g JOIN ({_OWN_WORDS.format("known")}) k
            USING ({_ALIKE}, word)
        WHERE g.mark_kind != k.mark_kind OR g.mark_kind = '' ORDER BY g.id, length(word) DESC
    ) best ORDER BY known_id, length(word) DESC"""

# One format books a line on one day, and a reference that the file repeats names no one line.
_BY_BANK_REFERENCE: Final = f"""
    SELECT DISTINCT ON (g.id) g.id AS given_id, k.id AS known_id
    FROM (
        SELECT min(id) AS id, min(booking_date) AS day, min(mark_kind) AS mark_kind,
            account, bank_reference, amount_cents
        FROM given WHERE bank_reference != ''
        GROUP BY account, bank_reference, amount_cents HAVING count(*) = 1
    ) g JOIN ({{}}) k USING (account, bank_reference, amount_cents)
    WHERE abs(k.booking_date - g.day) <= {_DAYS_APART} AND g.mark_kind != k.mark_kind
    ORDER BY g.id, abs(k.booking_date - g.day), k.id"""
_STORED: Final = f"""
    SELECT id, {_GIVEN}, mark_kind FROM statement_lines
    WHERE booking_date BETWEEN (SELECT min(booking_date) - {_DAYS_APART} FROM given)
        AND (SELECT max(booking_date) + {_DAYS_APART} FROM given)"""


def _in_order(key: str, given: str = "true", known: str = "true") -> str:
    return f"""
        SELECT g.id AS given_id, k.id AS known_id
        FROM ({_IN_ORDER.format(key=key, table=_CONTESTED, where=given)}) g
        JOIN ({_IN_ORDER.format(key=key, table="known", where=known)}) k
            USING ({_ALIKE}, key, place)"""


def _pairings(format: str) -> Iterable[str]:
    yield _in_order(f"mark_kind || mark || ' ' || {_WORDS}")
    yield _in_order("mark_kind || mark", "mark != ''")
    yield from _unless_marked_apart(format, _WORDS)
    yield _BY_BANK_REFERENCE.format("TABLE known")
    yield from _unless_marked_apart(format, "upper(text)")
    yield _BY_A_WORD
    yield from _unless_marked_apart(format, "''::text")


def _unless_marked_apart(format: str, key: str) -> Iterable[str]:
    """Lines that one format marks differently are two, as when a day comes in several files."""
    for kind in (f"'{format} {mark}'" for mark in _MARKS):
        yield _in_order(key, f"mark_kind = {kind}", f"mark_kind != {kind}")
    yield _in_order(key, "mark_kind = ''")


def _plain(text: str, length: int) -> str:
    return text[:length].replace("\0", " ")


def row_of(number: int, account: str, format: str, line: model.Line) -> tuple[object, ...]:
    bank_reference, reference = _plain(line.bank_reference, 200), _plain(line.reference, 200)
    balance = "" if line.balance_minor is None else str(line.balance_minor)
    # A payer may use a reference twice, so the balance still counts beside it.
    marks = {"reference": reference, "balance": balance}
    marks = {"bank_reference": bank_reference} if bank_reference else marks
    mark = " ".join(filter(None, marks.values()))
    return (
        number,
        line.line_number,
        account,
        line.booking_date,
        line.amount_minor,
        bank_reference,
        reference,
        _plain(line.text, 500),
        _plain(line.return_code, 40),
        mark,
        mark and " ".join([format, *filter(marks.get, marks)]),
        _details(line) if len(line.transactions) > 1 else "[]",
    )


def _details(line: model.Line) -> str:
    """Only those that add up to the line say what it is made of."""
    details = [
        (clue_of(each.reference), each.amount_minor or 0, _plain(each.return_code, 40))
        for each in line.transactions
    ]
    is_whole = sum(cents for _, cents, _ in details) == line.amount_minor
    return msgspec.json.encode([d for d in details if is_whole and d[0] and d[1]]).decode()


async def begin(tx: Tx) -> None:
    await tx.db.exec_driver_sql("""
        CREATE TEMPORARY TABLE given (
            id int, line_number bigint, account text, booking_date date, amount_cents bigint,
            bank_reference text, reference text, text text, return_code text, mark text,
            mark_kind text, details text
        ) ON COMMIT DROP""")


async def add(tx: Tx, rows: list[tuple[object, ...]]) -> None:
    driver = raw(tx.db)
    await driver.copy_records_to_table("given", records=rows)


async def keep_new(tx: Tx, statement_id: str, format: model.Format) -> int:
    run = tx.db.exec_driver_sql
    await store.read_whole_tables(tx)
    await run("ANALYZE given")
    # Neither temporary table has an index.
    await run("SET LOCAL enable_nestloop = off")
    known = await run(f"""
        CREATE TEMPORARY TABLE known ON COMMIT DROP AS
        {_STORED} AND ({_ALIKE}) IN (SELECT {_ALIKE} FROM given)
        UNION {_STORED} AND id IN (SELECT known_id FROM ({_BY_BANK_REFERENCE.format(_STORED)}) near)
    """)
    if left := known.rowcount:
        await run("ANALYZE known")
        for pairs in _pairings(format):
            if not (left := left - (await run(_DROP_PAIRS.format(pairs))).rowcount):
                break
    await run("SET LOCAL enable_nestloop TO DEFAULT")
    added = await run(
        f"""
        INSERT INTO statement_lines (id, statement_id, {_GIVEN}, mark_kind, details, rest_cents)
        SELECT $1 || lpad(id::text, 9, '0'), $2, {_GIVEN}, mark_kind, details::jsonb, amount_cents
        FROM given""",
        (store.line_prefix(statement_id), statement_id),
    )
    return added.rowcount
