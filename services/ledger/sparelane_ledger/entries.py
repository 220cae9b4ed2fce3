"""The tables of postings, entries and balances, and their statements."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Final, NamedTuple

import msgspec
import sqlalchemy as sa

from sparelane.refusal import Refusal
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.sql import raw
from sparelane.runtime.tables import Table, any_of
from sparelane_ledger.accounts import ACCOUNTS, Account, Key

CENTS_MAX: Final = 2**63 - 1
_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND: Final = timedelta(microseconds=1)

# For a cursor. The bound is in the year 6536.
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**57)]
PackedMark = tuple[_Count, _Count]


class Mark(NamedTuple):
    """A place in one merchant's books, where times rise with numbers. Those start at 1."""

    at: datetime
    number: int

    def pack(self) -> PackedMark:
        return (self.at - _EPOCH) // _MICROSECOND, self.number

    @staticmethod
    def unpack(packed: PackedMark) -> "Mark":
        return Mark(_EPOCH + packed[0] * _MICROSECOND, packed[1])


START: Final = Mark(_EPOCH, 0)
END: Final = Mark(datetime(9999, 1, 1, tzinfo=UTC), 2**63 - 1)


class Posted(Row):
    id: str
    kind: str
    subject_id: str
    currency: str
    reason: str
    posted_by: str
    digest: bytes
    posted_at: datetime


class Entry(Row):
    account_id: int
    posted_at: datetime
    # Shared by the legs of a posting.
    number: int
    amount_cents: int
    balance_cents: int
    posting_id: str


class Balance(Row):
    """Every account is kept by merchant, so that no row is written by all of them."""

    id: int
    merchant_id: str
    account: Account
    balance_cents: int
    # No entry of the account is later.
    posted_at: datetime
    number: int


POSTINGS: Final = Table("postings", Posted)
ENTRIES: Final = Table("entries", Entry, key=["account_id", "posted_at", "number"])
BALANCES: Final = Table("balances", Balance, key=["merchant_id", "account"])


class Locked(NamedTuple):
    """All the accounts of some merchants."""

    ids: dict[Key, int]
    cents: dict[Key, int]
    # No entry of theirs is later, and no closed period ends later.
    last: Mark


async def read_accounts(tx: Tx, merchant_ids: Collection[str]) -> Locked:
    """As one row of arrays, which is several times cheaper to read than a row for each."""
    ((merchants, accounts, ids, cents, at, number),) = await raw(tx.db).fetch(
        """
        SELECT array_agg(merchant_id), array_agg(account), array_agg(id), array_agg(balance_cents),
            greatest(max(posted_at), (SELECT max(ends_at) FROM closed_periods)), max(number)
        FROM balances WHERE merchant_id = ANY($1::text[])
        """,
        list(merchant_ids),
    )
    if not ids:
        return Locked({}, {}, Mark(at, 0) if at else START)
    keys = list(zip(merchants, accounts, strict=True))
    return Locked(
        dict(zip(keys, ids, strict=True)), dict(zip(keys, cents, strict=True)), Mark(at, number)
    )


async def open_accounts(tx: Tx, keys: Collection[Key]) -> dict[Key, int]:
    if not keys:
        return {}
    rows = await tx.db.exec_driver_sql(
        "INSERT INTO balances (merchant_id, account)"
        " SELECT * FROM unnest($1::text[], $2::text[]) RETURNING *",
        tuple(zip(*sorted(keys), strict=True)),
    )
    return {(row.merchant_id, row.account): row.id for row in rows}


async def keep_balances(tx: Tx, cents_by_id: Mapping[int, int], last: Mark) -> None:
    await raw(tx.db).execute(
        "UPDATE balances SET balance_cents = given.cents, posted_at = $3, number = $4"
        " FROM unnest($1::bigint[], $2::bigint[]) given(id, cents) WHERE balances.id = given.id",
        list(cents_by_id),
        list(cents_by_id.values()),
        *last,
    )


async def add_to_shortfall(tx: Tx, cents: int) -> int:
    """Its row lock makes writers for different merchants see each other's debts."""
    add = "UPDATE shortfall SET cents = cents + $1 RETURNING cents"
    return int((await tx.db.exec_driver_sql(add, (cents,))).scalar_one())


async def sum_postings(tx: Tx, account_ids: Iterable[int], prefix: str) -> dict[int, int]:
    """What postings whose ids begin so have put into each account. It reads every entry."""
    c = ENTRIES.c
    query = sa.select(c.account_id, sa.func.sum(c.amount_cents)).group_by(c.account_id)
    theirs = any_of(c.account_id, account_ids), c.posting_id.startswith(prefix)
    return {key: int(cents) for key, cents in await tx.db.execute(query.where(*theirs))}


def _merchants(merchant_id: str) -> tuple[str, str]:
    """One merchant or all as a range, so that one plan serves both."""
    return merchant_id, merchant_id or "\U0010ffff"


_CHOSEN: Final = "merchant_id BETWEEN $1 AND $2 AND account = ANY($3::text[])"
# At most one look-up for each account, however many entries it has.
_BALANCES_AT: Final = f"""
SELECT merchant_id, account, CASE WHEN (posted_at, number) <= ($4, $5) THEN balance_cents
    ELSE coalesce((
        SELECT balance_cents FROM entries
        WHERE account_id = balances.id AND (posted_at, number) <= ($4, $5)
        ORDER BY posted_at DESC, number DESC LIMIT 1
    ), 0) END AS cents
FROM balances WHERE {_CHOSEN}
"""


async def balances_at(
    tx: Tx,
    merchant_id: str,
    accounts: Sequence[str],
    mark: Mark,
    *,
    after: tuple[str, str] = ("", ""),
    limit: int = len(ACCOUNTS),
) -> list[tuple[str, Account, int]]:
    first, last = _merchants(merchant_id)
    rows = await tx.db.exec_driver_sql(
        f"{_BALANCES_AT} AND (merchant_id, account) > ($6, $7) ORDER BY 1, 2 LIMIT $8",
        (max(first, after[0]), last, accounts, *mark, *after, limit),
    )
    return [(row.merchant_id, row.account, row.cents) for row in rows]


async def sum_accounts(tx: Tx, merchant_id: str, mark: Mark) -> dict[Account, int]:
    """One statement, so that it sees all of a posting or none."""
    rows = await tx.db.exec_driver_sql(
        f"SELECT account, sum(cents) FROM ({_BALANCES_AT}) each GROUP BY 1 ORDER BY 1",
        (*_merchants(merchant_id), ACCOUNTS, *mark),
    )
    return {row.account: int(row.sum) for row in rows}


def within_64_bits(account: str, cents: int) -> int:
    if abs(cents) > CENTS_MAX:
        detail = f"The sum of {account} over all merchants does not fit in 64 bits."
        raise Refusal("FAILED_PRECONDITION", "SUM_TOO_LARGE", detail)
    return cents


class Line(NamedTuple):
    """An entry, with the names of its account."""

    merchant_id: str
    account: Account
    posted_at: datetime
    number: int
    amount_cents: int
    balance_cents: int
    posting_id: str

    @property
    def mark(self) -> Mark:
        return Mark(self.posted_at, self.number)


async def between(
    tx: Tx,
    merchant_id: str,
    accounts: Sequence[str],
    after: Mark,
    until: Mark,
    limit: int,
    resumed: tuple[str, Mark] | None = None,
) -> list[Line]:
    """All the entries of the first `limit` postings, merchant by merchant, and maybe more.

    `resumed` is the merchant that an earlier page stopped in, and where.
    """
    first, last = _merchants(merchant_id)
    stopped_in, stopped_at = resumed or (first, after)
    rows = await tx.db.exec_driver_sql(
        f"""
        SELECT merchant_id, account, line.* FROM balances, LATERAL (
            SELECT posted_at, number, amount_cents, balance_cents, posting_id FROM entries
            WHERE account_id = balances.id AND (posted_at, number) <= ($4, $5)
                AND (posted_at, number) > (
                    CASE merchant_id WHEN $1 THEN $6::timestamptz ELSE $8 END,
                    CASE merchant_id WHEN $1 THEN $7::bigint ELSE $9 END)
            ORDER BY posted_at, number LIMIT $10
        ) line
        WHERE {_CHOSEN} ORDER BY merchant_id, line.number LIMIT $11
        """,
        (
            max(first, stopped_in),
            last,
            accounts,
            *until,
            *stopped_at,
            *after,
            limit,
            limit * len(accounts),
        ),
    )
    return list(map(Line._make, rows))
