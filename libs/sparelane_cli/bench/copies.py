"""Stores many bills quickly, by copying a few real ones and their related rows in SQL.

A copy has ids and references of its own, which sort before the real ones. No provider has heard
of it, so a stack with copies is good for reading and for nothing else.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Final

import asyncpg
from yarl import URL

from sparelane_cli.stack.stack import Stack

BILLS_PER_CUSTOMER: Final = 4

# By service: each table, and which of its rows are copied. To save disk, a copy has only the start
# of its history, evidence and timeline.
_OF_BILLS: Final[Mapping[str, Mapping[str, str]]] = {
    "bills": {"bills": "", "bill_history": "revision = 1", "customers": ""},
    "ledger": {"collections": "", "allocations": "bill_id != ''", "postings": "", "entries": ""},
    "attempts": {
        **dict.fromkeys(("attempts", "decisions", "disputes", "mandates", "mandate_versions"), ""),
        "evidence": "id = 1",
    },
    "notifier": {"notices": "", "feed": "subject_id LIKE 'bill%'", "webhook_deliveries": ""},
    "reconciler": {
        "timeline": "id IN (SELECT min(id) FROM timeline, jsonb_array_elements_text(subject_ids) s"
        " WHERE s LIKE 'bill%' GROUP BY s)",
        "cases": "subject_id LIKE 'bill%'",
    },
    "payouts": {"refunds": "", "disbursements": "kind = 'refund'"},
}
_OF_CUSTOMERS: Final = ("customers", "mandates", "mandate_versions")
_IDS: Final = (
    *("id", "bill_id", "subject_id", "about_id", "attempt_id", "payment_id", "collection_id"),
    *("refund_id", "customer_id", "payer_id", "mandate_id"),
)
_REFERENCES: Final = ("external_id", "provider_reference", "reference", "customer_reference")
_CUSTOMERS_OWN: Final = ("customer_id", "payer_id", "mandate_id", "customer_reference")
_COLUMNS: Final = """
    SELECT attname, atttypid = 'text'::regtype FROM pg_attribute
    WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped AND attidentity = ''
"""


def _copied(table: str, column: str, is_text: bool) -> str:
    """A column's value in copy `n`, whose customer is that of copy `m`."""
    number = "m" if column in _CUSTOMERS_OWN else "n"
    if (table, column) == ("postings", "id") or column == "posting_id":
        return f"n_tag || {column}"
    if (table, column) == ("entries", "posted_at"):
        return "posted_at - interval '1 minute' + n * interval '1 microsecond'"
    if (table, column) == ("feed", "id") or (table, column) == ("webhook_deliveries", "event_id"):
        return f"{column} || n_tag"
    if column == "subject_ids":
        return "regexp_replace(subject_ids::text, '_[0-9a-f]{6}', '_' || n_tag, 'g')::jsonb"
    if is_text and column in _IDS:
        changed = f"overlay({column} PLACING {number}_tag FROM strpos({column}, '_') + 1)"
    elif is_text and column in _REFERENCES:
        changed = f"{column} || '-' || {number}_tag"
    else:
        return column
    return f"CASE WHEN {column} = '' THEN '' ELSE {changed} END"


class Copier:
    def __init__(self, connections: Mapping[str, Any]) -> None:
        self._connections = connections
        # Counting the real bills as the first.
        self._sets = 1

    async def fill(self, sets: int) -> None:
        """Brings the number of bills to `sets` times that of the real ones."""
        await asyncio.gather(*(self._fill(service, sets) for service in _OF_BILLS))
        sums = ("due_cents", "collected_cents", "backup_cents")
        scaled = ", ".join(f"{each} = {each} / {self._sets} * {sets}" for each in sums)
        await self._connections["bills"].execute(f"UPDATE daily_totals SET {scaled}")
        self._sets = sets

    async def _fill(self, service: str, sets: int) -> None:
        db = self._connections[service]
        for table in _OF_BILLS[service]:
            columns = dict(await db.fetch(_COLUMNS, table))
            values = (_copied(table, *column) for column in columns.items())
            is_customers = table in _OF_CUSTOMERS
            await db.execute(f"""
                INSERT INTO {table} ({", ".join(columns)})
                SELECT copied.* FROM (
                    SELECT n, lpad(to_hex(n), 6, '0') AS n_tag,
                        lpad(to_hex(n - (n - 1) % {BILLS_PER_CUSTOMER}), 6, '0') AS m_tag
                    FROM generate_series({self._sets}, {sets - 1}) n
                    WHERE NOT {is_customers} OR (n - 1) % {BILLS_PER_CUSTOMER} = 0 OFFSET 0
                ) numbers, LATERAL (SELECT {", ".join(values)} FROM real_{table} OFFSET 0) copied;
                ANALYZE {table}
            """)


@asynccontextmanager
async def copier_of(stack: Stack) -> AsyncIterator[Copier]:
    """The bills that the stack has now are the ones to be copied."""
    async with AsyncExitStack() as exits:
        connections = {}
        for service, tables in _OF_BILLS.items():
            dsn = URL(stack.ready.postgres).with_path(URL(stack.database_urls[service]).path)
            # Triggers check history, which copies are not.
            settings = {"session_replication_role": "replica", "jit": "off"}
            connections[service] = db = await asyncpg.connect(str(dsn), server_settings=settings)
            exits.callback(db.terminate)
            for table, which in tables.items():
                await db.execute(f"""
                    ALTER TABLE {table} SET UNLOGGED, SET (autovacuum_enabled = off);
                    CREATE TEMPORARY TABLE real_{table} AS
                        SELECT * FROM {table} WHERE {which or True} ORDER BY 1
                """)
        yield Copier(connections)
