"""The tables, and the statements that are more than a look-up by id."""

from collections.abc import Collection
from datetime import date, datetime
from typing import Final

import sqlalchemy as sa

from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Condition, Table, any_of
from sparelane_bills.bill import Bill
from sparelane_bills.states import WAITING, State


class Customer(Row):
    id: str
    merchant_id: str
    reference: str
    name: str
    email: str
    created_at: datetime
    erased_at: datetime | None = None


class BillChange(Row):
    bill_id: str
    revision: int
    merchant_id: str
    type: str
    version: int
    amount_cents: int
    due_date: date
    state: State
    reason: str
    collected_cents: int
    owed_cents: int
    changed_at: datetime


class ExternalPayment(Row):
    id: str
    merchant_id: str
    bill_id: str
    amount_cents: int
    currency: str
    reference: str
    recorded_at: datetime
    reversed_at: datetime | None = None


CUSTOMERS: Final = Table("customers", Customer)
BILLS: Final = Table("bills", Bill)
EXTERNAL: Final = Table("external_payments", ExternalPayment)
HISTORY: Final = Table("bill_history", BillChange, key=["bill_id", "revision"])

HAS_EMAIL: Final = (
    sa.select(CUSTOMERS.c.email != "")
    .where(CUSTOMERS.c.id == BILLS.c.customer_id)
    .scalar_subquery()
)


async def lock_by_external_id(tx: Tx, names: Collection[tuple[str, str]]) -> list[Bill]:
    """Each name is an external id and its merchant's id."""
    return await BILLS.having_pairs(tx, ("external_id", "merchant_id"), names, lock=True)


async def ask_for_recheck(tx: Tx, which: Condition) -> None:
    waiting = which & any_of(BILLS.c.state, WAITING)
    if await _mark(tx, waiting, check_at=tx.now, rechecks=BILLS.c.rechecks + 1):
        tx.woken.add("bills.check_at")


async def outdate_leases(tx: Tx, which: Condition) -> None:
    await _mark(tx, which & (BILLS.c.lease != ""), lease_outdated=True)


async def _mark(tx: Tx, which: Condition, **values: object) -> int:
    """In SQL alone, as a change to the settings or the calendar can touch any number of bills."""
    locked = sa.select(BILLS.c.id).where(which).order_by(BILLS.c.id).with_for_update(key_share=True)
    marked = await tx.db.execute(sa.update(BILLS.sql).where(BILLS.c.id.in_(locked)).values(values))
    return marked.rowcount


def of_customer_reference(reference: str) -> Condition:
    customers = sa.select(CUSTOMERS.c.id).where(CUSTOMERS.c.reference == reference)
    return BILLS.c.customer_id.in_(customers)
