"""Asks `attempts` whether a mandate covers each bill, and plans the bill from the answer."""

from collections.abc import Iterable
from typing import Final, NamedTuple

import sqlalchemy as sa

from sparelane.attempts.v1 import mandates_pb2 as pb
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of
from sparelane.rows import replace
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import CALENDAR_CHANGED, read_calendar, settings_of
from sparelane.runtime.tables import any_of
from sparelane_bills import decide, outlook, store
from sparelane_bills.bill import Bill, Terms
from sparelane_bills.changes import changing
from sparelane_bills.schedule import Timing
from sparelane_bills.store import BILLS

# Intake waits for this, and goes on without it.
_TIMEOUT_SECONDS: Final = 5


class Question(NamedTuple):
    customer_id: str
    amount_cents: int
    mandate_id: str
    charge_cents: int
    due_date: str


Covers = dict[Question, pb.Cover]


def question(terms: Terms, charge_cents: int | None = None) -> Question:
    """About the bill's next charge, unless another amount is given."""
    cents, charge, due = terms.amount_cents, terms.amount_cents, terms.due_date
    if isinstance(terms, Bill):
        charge = charge_cents or terms.next_charge_cents
        cents, due = terms.cover_cents(charge), terms.next_charge.due_date
    return Question(terms.customer_id, cents, terms.wanted_mandate_id, charge, str(due))


async def check_mandates(client: Client, questions: Iterable[Question]) -> Covers:
    asked = list(set(questions))
    request = pb.CheckMandatesRequest(bills=[each._asdict() for each in asked])
    checked = await client.call(request, pb.CheckMandatesResponse, timeout_seconds=_TIMEOUT_SECONDS)
    return dict(zip(asked, checked.covers, strict=True))


class Merchant(NamedTuple):
    time_zone: str
    timing: Timing


async def read_merchants(tx: Tx, merchant_ids: Iterable[str]) -> dict[str, Merchant]:
    calendar = await read_calendar(tx)
    return {
        key: Merchant(
            own.time_zone, Timing(calendar, *(getattr(own.schedule, n) for n in Timing._fields[1:]))
        )
        for key, own in (await settings_of(tx, merchant_ids)).items()
    }


async def note_mandate_changes(tx: Tx, events: list[Event]) -> None:
    customers = {data_of(event, pb.Mandate).customer_id for event in events}
    await store.ask_for_recheck(tx, theirs := any_of(BILLS.c.customer_id, customers))
    await store.outdate_leases(tx, theirs)


async def note_settings(tx: Tx, events: list[Event]) -> None:
    if any(event.type in CALENDAR_CHANGED for event in events):
        await store.ask_for_recheck(tx, sa.true())
    elif merchants := {event.merchant_id for event in events if event.type == "merchant.updated"}:
        await store.ask_for_recheck(tx, any_of(BILLS.c.merchant_id, merchants))


async def recheck(client: Client, bills: list[Bill]) -> tuple[list[Bill], Covers]:
    return bills, await check_mandates(client, map(question, bills))


async def apply_covers(tx: Tx, checked: tuple[list[Bill], Covers]) -> None:
    """A bill that changed during its check keeps its timer, and is checked again."""
    bills, covers = checked
    merchants = await read_merchants(tx, (bill.merchant_id for bill in bills))
    locked = await BILLS.by_id(tx, (bill.id for bill in bills), lock=True)
    async with changing(tx, locked.values()) as changes:
        for bill in bills:
            if locked[bill.id] == bill:
                changes.bills[bill.id] = bill = replace(bill, check_at=None)
                timing = merchants[bill.merchant_id].timing
                changes.add(decide.decide_cover(bill, covers[question(bill)], timing, now=tx.now))
    await outlook.note_planned(tx, (covers[question(bill)] for bill in bills))
