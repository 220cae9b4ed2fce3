"""The books' tables and every SQL statement."""

from collections import Counter
from collections.abc import Collection
from typing import Final

import msgspec
import sqlalchemy as sa

from sparelane.runtime.database import Tx
from sparelane.runtime.sql import raw
from sparelane.runtime.tables import Condition, Table, any_of, constant
from sparelane_sandbox.behaviours import DECLINES_ONCE, TOKENS
from sparelane_sandbox.records import (
    REFUNDING,
    UNBOOKED,
    Controls,
    Dispute,
    Kind,
    Line,
    Order,
    Payment,
    Webhook,
)

PAYMENTS: Final = Table("payments", Payment, key=("scoped_key",))
DISPUTES: Final = Table("disputes", Dispute)
REPORT: Final = Table("report", Line, key=("sequence",), serial=True)
WEBHOOKS: Final = Table("webhooks", Webhook, key=("number",), serial=True)

_NOT_LENDERS: Final = [
    name for name, it in TOKENS.items() if it.webhooks == "none" or it.misreports == "reference"
]


def has_page(url: str) -> Condition:
    """Repeats the condition of the partial index, so that PostgreSQL can use it."""
    return (PAYMENTS.c.authenticate_url == url) & (PAYMENTS.c.authenticate_url != constant(""))


async def lock_report(tx: Tx) -> None:
    """Held until the commit, so that lines become visible in the order of their numbers."""
    await raw(tx.db).execute("LOCK TABLE report IN SHARE ROW EXCLUSIVE MODE")


async def append_lines(tx: Tx, lines: Collection[Line]) -> None:
    if lines:
        await lock_report(tx)
        await REPORT.insert(tx, lines)


async def list_lines(tx: Tx, *, provider: str, after: int, limit: int) -> list[Line]:
    query = REPORT.query(REPORT.c.provider == provider, REPORT.c.sequence > after)
    return await REPORT.fetch(tx, query.limit(limit))


async def sum_balance_cents(tx: Tx, filters: dict[str, str]) -> int:
    query = sa.select(sa.func.sum(REPORT.c.net_cents)).select_from(REPORT.sql)
    return int(await tx.db.scalar(query.filter_by(**filters)) or 0)


async def list_payments(
    tx: Tx, *, kind: Kind, filters: dict[str, str], after_id: str, limit: int
) -> list[Payment]:
    """Oldest first."""
    payment = PAYMENTS.c
    query = sa.select(PAYMENTS.sql).filter_by(kind=kind, **filters)
    query = query.where(payment.id > after_id, payment.status.not_in(UNBOOKED))
    return await PAYMENTS.fetch(tx, query.order_by(payment.id).limit(limit))


async def list_disputes(
    tx: Tx, *, filters: dict[str, str], after_id: str, limit: int
) -> list[Dispute]:
    query = DISPUTES.query(DISPUTES.c.id > after_id).filter_by(**filters)
    return await DISPUTES.fetch(tx, query.limit(limit))


async def save_disputes(tx: Tx, disputes: Collection[Dispute]) -> None:
    await DISPUTES.update(tx, disputes)
    await DISPUTES.insert(tx, disputes, on_conflict="(id) DO NOTHING")


async def find_charges(tx: Tx, ids: Collection[str], *, lock: bool = False) -> dict[str, Payment]:
    if not ids:
        return {}
    found = await PAYMENTS.having(tx, "id", ids, lock=lock)
    return {each.id: each for each in found if each.kind == "charge"}


async def sum_refunded_cents(tx: Tx, charge_ids: Collection[str]) -> Counter[str]:
    if not charge_ids:
        return Counter()
    payment = PAYMENTS.c
    query = sa.select(payment.charge_reference, sa.func.sum(payment.amount_cents)).where(
        payment.kind == constant("refund"),
        any_of(payment.charge_reference, charge_ids),
        payment.status.in_(REFUNDING),
    )
    rows = await tx.db.execute(query.group_by(payment.charge_reference))
    return Counter({charge_id: int(cents) for charge_id, cents in rows})


async def find_declined_once(tx: Tx, merchant_ids: Collection[str]) -> set[tuple[str, str]]:
    """The merchants' tokens that have had their one decline, as (merchant, token)."""
    if not merchant_ids:
        return set()
    payment = PAYMENTS.c
    query = sa.select(payment.merchant_id, payment.token).where(
        payment.behaviour == constant(DECLINES_ONCE), any_of(payment.merchant_id, merchant_ids)
    )
    return {(merchant_id, token) for merchant_id, token in await tx.db.execute(query)}


async def find_announced_reference(tx: Tx, order: Order, provider: str) -> str | None:
    """The reference of another payment's charge that the platform has been told about."""
    payment = PAYMENTS.c
    query = sa.select(payment.reference).where(
        payment.kind == "charge",
        payment.provider == provider,
        payment.payment_id != order.payment_id,
        payment.status.not_in(("pending", *UNBOOKED)),
        payment.behaviour.not_in(_NOT_LENDERS),
        ~sa.exists().where(WEBHOOKS.c.subject_id == payment.id),
    )
    query = query.order_by(payment.id).limit(1)
    own: str | None = await tx.db.scalar(query.where(payment.merchant_id == order.merchant_id))
    return own or await tx.db.scalar(query)


async def is_announced(tx: Tx, payment: Payment) -> bool:
    return not await WEBHOOKS.select(tx, WEBHOOKS.c.subject_id == payment.id)


async def load_controls(tx: Tx) -> Controls:
    stored = await tx.db.exec_driver_sql("SELECT document FROM controls")
    return msgspec.json.decode(stored.scalar_one(), type=Controls)


async def save_controls(tx: Tx, controls: Controls) -> None:
    document = msgspec.json.encode(controls).decode()
    await tx.db.exec_driver_sql("UPDATE controls SET document = $1", (document,))
