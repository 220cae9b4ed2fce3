"""What merchants do to bills: submit, amend and cancel."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.ids import customer_id, new_id
from sparelane.money import CURRENCY
from sparelane.refusal import Refusal, not_found, unknown_customer
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.writes import Command
from sparelane_bills import decide, store
from sparelane_bills.bill import Terms
from sparelane_bills.changes import changing
from sparelane_bills.cover import check_mandates
from sparelane_bills.store import BILLS, CUSTOMERS, MERCHANTS
from sparelane_bills.views import Views


class Submission(NamedTuple):
    terms: Terms
    traceparent: str
    # None if `attempts` could not be asked. The bill's timer asks later.
    cover: Cover | None


async def prepare(
    client: Client, commands: list[Command[pb.CreateBillRequest]]
) -> list[Submission]:
    terms = [_terms(command.request) for command in commands]
    covers: Sequence[Cover | None]
    try:
        covers = await check_mandates(client, terms)
    except Refusal:
        covers = [None] * len(terms)
    return list(map(Submission, terms, (command.traceparent for command in commands), covers))


def _terms(request: pb.CreateBillRequest) -> Terms:
    return Terms(
        merchant_id=request.merchant_id,
        external_id=request.external_id,
        version=request.version or 1,
        customer_id=customer_id(request.merchant_id, request.customer_reference),
        customer_reference=request.customer_reference,
        amount_cents=request.amount_cents,
        currency=CURRENCY,
        due_date=date.fromisoformat(request.due_date),
        description=request.description,
        wanted_mandate_id=request.mandate_id,
    )


async def submit_bills(views: Views, tx: Tx, batch: list[Submission]) -> list[pb.Bill | Refusal]:
    """A rival that inserts the same external id first makes this start again, and find it."""
    merchants = await MERCHANTS.by_id(tx, (each.terms.merchant_id for each in batch))
    customers = await CUSTOMERS.by_id(tx, (each.terms.customer_id for each in batch))
    names = {(each.terms.external_id, each.terms.merchant_id) for each in batch}
    locked = await store.lock_by_external_id(tx, names)
    ids = {(bill.external_id, bill.merchant_id): bill.id for bill in locked}

    def submit(terms: Terms, traceparent: str, cover: Cover | None) -> pb.Bill | Refusal:
        if terms.customer_id not in customers:
            return unknown_customer(terms.customer_reference)
        name = (terms.external_id, terms.merchant_id)
        if name in ids:
            made = decide.decide_version(changes.bills[ids[name]], terms, now=tx.now)
        else:
            ids[name] = new_id("bill")
            zone = merchants[terms.merchant_id].time_zone
            made = decide.receive(
                terms, bill_id=ids[name], time_zone=zone, traceparent=traceparent, now=tx.now
            )
        if isinstance(made, Refusal):
            return made
        changes.add(made)
        # A bill that is not covered keeps its timer: a mandate may have come since the check.
        if made and cover and made[-1].bill.reason == decide.CHECK_PENDING:
            changes.add(decide.decide_cover(made[-1].bill, cover, now=tx.now))
        return views.bill(changes.bills[ids[name]])

    async with changing(tx, locked) as changes:
        return [submit(*submission) for submission in batch]


async def cancel_bills(
    views: Views, tx: Tx, commands: list[Command[pb.CancelBillRequest]]
) -> list[pb.Bill | Refusal]:
    def cancel(request: pb.CancelBillRequest) -> pb.Bill | Refusal:
        bill = changes.bills.get(request.id)
        if bill is None or request.merchant_id not in ("", bill.merchant_id):
            return not_found("bill", request.id)
        made = decide.decide_cancel(bill, request.reason, now=tx.now)
        if isinstance(made, Refusal):
            return made
        changes.add(made)
        return views.bill(changes.bills[bill.id])

    locked = await BILLS.by_id(tx, (command.request.id for command in commands), lock=True)
    async with changing(tx, locked.values()) as changes:
        return [cancel(command.request) for command in commands]
