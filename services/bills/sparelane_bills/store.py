"""The tables, and the statements that are more than a look-up by id."""

from collections.abc import Collection
from datetime import date, datetime
from typing import Final

import sqlalchemy as sa

from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Condition, Table, any_of, any_pair
from sparelane_bills.bill import Bill
from sparelane_bills.states import WAITING, State


class Merchant(Row):
    id: str
    time_zone: str


class Customer(Row):
    id: str
    merchant_id: str
    reference: str
    name: str
    email: str
    created_at: datetime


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
    changed_at: datetime


MERCHANTS: Final = Table("merchants", Merchant)
CUSTOMERS: Final = Table("customers", Customer)
BILLS: Final = Table("bills", Bill)
HISTORY: Final = Table("bill_history", BillChange, key=["bill_id", "revision"])


async def lock_by_external_id(tx: Tx, names: Collection[tuple[str, str]]) -> list[Bill]:
    """Each name is an external id and its merchant's id."""
    return await BILLS.lock(tx, any_pair(BILLS.c.external_id, BILLS.c.merchant_id, names))


async def lock_waiting(tx: Tx, customer_ids: Collection[str]) -> list[Bill]:
    theirs = any_of(BILLS.c.customer_id, customer_ids)
    return await BILLS.lock(tx, theirs, any_of(BILLS.c.state, WAITING))


def of_customer_reference(reference: str) -> Condition:
    customers = sa.select(CUSTOMERS.c.id).where(CUSTOMERS.c.reference == reference)
    return BILLS.c.customer_id.in_(customers)
