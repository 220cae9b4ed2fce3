"""Takes in new bills, and new versions of old ones."""

from datetime import date
from typing import Final, NamedTuple

from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.ids import customer_id, new_id
from sparelane.money import CURRENCY
from sparelane.refusal import Refusal, unknown_customer
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command
from sparelane_bills import decide, outlook, requests, store
from sparelane_bills.bill import Terms
from sparelane_bills.changes import changing
from sparelane_bills.cover import Covers, check_mandates, question, read_merchants
from sparelane_bills.customers import was_erased
from sparelane_bills.moves import CHECK_PENDING
from sparelane_bills.store import CUSTOMERS
from sparelane_bills.views import Views

Result = pb.BillResults.Result
# Each field that a request may leave out, and its name among the terms.
_OPTIONAL: Final = {"description": "description", "mandate_id": "wanted_mandate_id"}


class Submission(NamedTuple):
    request: pb.CreateBillRequest
    traceparent: str
    terms: Terms
    # Empty if `attempts` could not be asked. The bill's timer asks later.
    covers: Covers


async def prepare(
    client: Client, commands: list[Command[pb.CreateBillRequest]]
) -> list[Submission]:
    terms = [terms_of(command.request) for command in commands]
    try:
        covers = await check_mandates(client, map(question, terms))
    except Refusal:
        covers = {}
    return [
        Submission(command.request, command.new_trace("bill"), own, covers)
        for command, own in zip(commands, terms, strict=True)
    ]


def terms_of(request: pb.CreateBillRequest) -> Terms:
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


async def submit_bills(views: Views, tx: Tx, batch: list[Submission]) -> list[Result | Refusal]:
    """A rival that inserts the same external id first makes this start again, and find it."""
    merchants = await read_merchants(tx, (each.terms.merchant_id for each in batch))
    customers = await CUSTOMERS.by_id(tx, (each.terms.customer_id for each in batch))
    names = {(each.terms.external_id, each.terms.merchant_id) for each in batch}
    locked = await store.lock_by_external_id(tx, names)
    ids = {(bill.external_id, bill.merchant_id): bill.id for bill in locked}
    planned: list[Cover] = []

    def submit(submission: Submission) -> Result | Refusal:
        request, traceparent, terms, covers = submission
        if request.amend and request.HasField("version"):
            return invalid(["amend: give either this or a version"])
        if terms.customer_id not in customers:
            return unknown_customer(terms.customer_reference)
        if customers[terms.customer_id].erased_at:
            return was_erased()
        name, merchant = (terms.external_id, terms.merchant_id), merchants[terms.merchant_id]
        if name in ids:
            absent = [term for field, term in _OPTIONAL.items() if not request.HasField(field)]
            made = requests.resubmit(
                changes.bills[ids[name]], terms, amend=request.amend, absent=absent, now=tx.now
            )
            change = "AMENDED" if made else "UNCHANGED"
        else:
            ids[name], change = new_id("bill"), "CREATED"
            made = requests.receive(
                terms,
                draft=request.draft,
                bill_id=ids[name],
                time_zone=merchant.time_zone,
                traceparent=traceparent,
                now=tx.now,
            )
        if isinstance(made, Refusal):
            return made
        changes.add(made)
        bill = changes.bills[ids[name]]
        # A bill that is not covered keeps its timer: a mandate may have come since the check.
        if made and bill.reason == CHECK_PENDING and (cover := covers.get(question(bill))):
            changes.add(decide.decide_cover(bill, cover, merchant.timing, now=tx.now))
            planned.append(cover)
        return Result(bill=views.bill(changes.bills[bill.id], tx.now), change=change)

    async with changing(tx, locked) as changes:
        results = list(map(submit, batch))
    await outlook.note_planned(tx, planned)
    return results
