"""Promise 4, checked inside one database: history is guarded, and the log is whole."""

from collections.abc import Collection

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.runtime.database import Tx

# tgtype 58 is BEFORE UPDATE OR DELETE OR TRUNCATE, for each statement.
_UNGUARDED = """
SELECT name FROM unnest($1::text[]) name WHERE NOT EXISTS (
    SELECT FROM pg_trigger
    WHERE tgrelid = to_regclass(name) AND tgfoid = to_regproc('refuse_change')
        AND tgtype = 58 AND tgenabled IN ('O', 'A')
)
"""
_MISSING_GUARDS = """
SELECT unnest($1::text[]) EXCEPT SELECT tgname::text FROM pg_trigger WHERE tgenabled IN ('O', 'A')
"""
# The oldest entry is the first that there ever was, or the one after an archive.
_BROKEN_LINKS = """
WITH chain AS (
    (SELECT first_sequence, last_sequence, previous_digest, digest,
        digest = sha256(previous_digest || sha256(events)) AS intact
    FROM log ORDER BY last_sequence LIMIT $1::bigint)
    UNION ALL
    SELECT sequence + 1, sequence + 1, digest, NULL, true FROM log_head WHERE $1 IS NULL
)
SELECT first_sequence FROM (
    SELECT first_sequence, intact AND coalesce(
        previous_digest = lag(digest) OVER earlier
            AND first_sequence = lag(last_sequence) OVER earlier + 1,
        (first_sequence = 1 AND previous_digest = '') OR (digest IS NOT NULL AND EXISTS (
            SELECT FROM archives WHERE history = 'log' AND last_key = (first_sequence - 1)::text
        ))
    ) AS sound
    FROM chain WINDOW earlier AS (ORDER BY last_sequence)
) links WHERE NOT sound LIMIT 100
"""


async def broken_links(tx: Tx, *, entries: int | None = None) -> list[int]:
    """Where the chain of digests breaks, in the log's oldest `entries` or in all of it."""
    return list((await tx.db.exec_driver_sql(_BROKEN_LINKS, (entries,))).scalars())


async def check_guards(triggers: Collection[str], tx: Tx) -> list[Violation]:
    """For the triggers that guard part of a table, or more than its being appended to."""
    missing = await tx.db.exec_driver_sql(_MISSING_GUARDS, (list(triggers),))
    return [
        Violation(
            promise=4,
            code="HISTORY_UNGUARDED",
            about_id=trigger,
            detail=f"The trigger {trigger} is missing or disabled.",
        )
        for trigger in missing.scalars()
    ]


async def check_history(tx: Tx, tables: Collection[str]) -> list[Violation]:
    unguarded = await tx.db.exec_driver_sql(_UNGUARDED, (["log", *tables],))
    violations = [
        Violation(
            promise=4,
            code="HISTORY_UNGUARDED",
            about_id=table,
            detail=f"The database would let {table} be changed.",
        )
        for table in unguarded.scalars()
    ]
    return violations + [
        Violation(
            promise=4,
            code="HISTORY_REWRITTEN",
            about_id=f"log/{sequence}",
            detail=f"The event log's chain of digests breaks at event {sequence}.",
        )
        for sequence in await broken_links(tx)
    ]
