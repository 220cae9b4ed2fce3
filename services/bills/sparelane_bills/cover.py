"""Asks `attempts` whether a mandate covers each bill, at intake and whenever one changes."""

from collections.abc import Sequence
from typing import Final

from sparelane.attempts.v1 import mandates_pb2 as pb
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of
from sparelane.rows import replace
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane_bills import decide, store
from sparelane_bills.bill import Bill, Terms
from sparelane_bills.changes import changing
from sparelane_bills.store import BILLS

# Intake waits for this, and goes on without it.
_TIMEOUT_SECONDS: Final = 5


async def check_mandates(client: Client, bills: Sequence[Terms]) -> Sequence[pb.Cover]:
    request = pb.CheckMandatesRequest()
    for bill in bills:
        request.bills.add(
            customer_id=bill.customer_id,
            amount_cents=bill.amount_cents,
            mandate_id=bill.wanted_mandate_id,
        )
    checked = await client.call(request, pb.CheckMandatesResponse, timeout_seconds=_TIMEOUT_SECONDS)
    return checked.covers


async def note_mandate_changes(tx: Tx, events: list[Event]) -> None:
    bills = await store.lock_waiting(tx, {data_of(e, pb.Mandate).customer_id for e in events})
    due = [replace(b, check_at=tx.now, mandate_changes=b.mandate_changes + 1) for b in bills]
    await BILLS.update(tx, due)


async def recheck(client: Client, bills: list[Bill]) -> list[tuple[Bill, pb.Cover]]:
    return list(zip(bills, await check_mandates(client, bills), strict=True))


async def apply_covers(tx: Tx, checked: list[tuple[Bill, pb.Cover]]) -> None:
    """A bill that changed during its check keeps its timer, and is checked again."""
    locked = await BILLS.by_id(tx, (bill.id for bill, _ in checked), lock=True)
    async with changing(tx, locked.values()) as changes:
        for bill, cover in checked:
            if locked[bill.id] == bill:
                changes.bills[bill.id] = bill = replace(bill, check_at=None)
                changes.add(decide.decide_cover(bill, cover, now=tx.now))
