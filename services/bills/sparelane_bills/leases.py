"""Issues a lease when a bill falls due, and applies its answer."""

from sparelane.attempts.v1.attempts_pb2 import Answer
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of
from sparelane.runtime.database import Tx
from sparelane_bills import decide
from sparelane_bills.bill import Bill
from sparelane_bills.changes import changing
from sparelane_bills.store import BILLS


async def issue_leases(tx: Tx, due: list[Bill]) -> None:
    async with changing(tx, due) as changes:
        for bill in due:
            changes.add(decide.decide_due(bill, now=tx.now))


async def apply_answers(tx: Tx, events: list[Event]) -> None:
    locked = await BILLS.by_id(tx, (event.subject_id for event in events), lock=True)
    async with changing(tx, locked.values()) as changes:
        for event in events:
            bill, answer = changes.bills[event.subject_id], data_of(event, Answer)
            ends_lease = event.type == "lease.answered"
            changes.add(decide.decide_answer(bill, answer, ends_lease=ends_lease, now=tx.now))
