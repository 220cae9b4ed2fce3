"""Books the lines of reports and statements that are no payment's own money."""

from typing import cast

from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, instant
from sparelane.money import CURRENCY
from sparelane.payments.v1.payments_pb2 import Fee
from sparelane.reconciler.v1.reconciler_pb2 import ReportLine
from sparelane.reconciler.v1.statements_pb2 import Rebooking
from sparelane.runtime.database import Tx
from sparelane_ledger import books
from sparelane_ledger.accounts import ACCOUNTS, CASH, Account, Posting
from sparelane_ledger.entries import POSTINGS
from sparelane_ledger.store import Allocation
from sparelane_ledger.terms import read_terms


async def book_fees(tx: Tx, events: list[Event]) -> None:
    terms = await read_terms(tx, {event.merchant_id for event in events})
    postings, allocations = [], []
    for event in events:
        fee, merchant_id = data_of(event, Fee), event.merchant_id
        if fee.settles_to == "merchant":
            continue  # The provider takes it from the merchant's own money.
        absorbed = terms.at(merchant_id, instant(event.occurred_at)).absorbs_provider_fees
        bearer: Account = "provider_fees" if absorbed else "merchant_available"
        legs = {bearer: fee.amount_cents, CASH[fee.settles_to]: -fee.amount_cents}
        postings.append(
            Posting(fee.id, event.type, event.subject_id, merchant_id, fee.currency, legs)
        )
        if not absorbed:
            allocations.append(
                Allocation(
                    kind="fee",
                    merchant_id=merchant_id,
                    bill_id="" if fee.kind == "payout" else event.subject_id,
                    external_id=fee.external_id,
                    gross_cents=0,
                    fee_cents=fee.amount_cents,
                    currency=fee.currency,
                )
            )
    await books.post(tx, postings, allocations)


async def book_lines(tx: Tx, events: list[Event]) -> None:
    postings = [_rebooked(e) if e.type == "line.rebooked" else _reported(e) for e in events]
    # A restored reconciler reads the same lines again.
    booked = await POSTINGS.by_id(tx, (posting.id for posting in postings))
    await books.post(tx, [posting for posting in postings if posting.id not in booked])


def _reported(event: Event) -> Posting:
    line = data_of(event, ReportLine)
    net, fee = line.amount_cents, line.fee_cents
    legs: dict[Account, int] = (
        {"provider_balance": net, "provider_fees": fee, "bank": -net - fee}
        if event.type == "report.swept"
        else {"provider_balance": net, "suspense": -net}
    )
    return Posting(line.id, event.type, line.id, "", CURRENCY, legs)


def _rebooked(event: Event) -> Posting:
    told = data_of(event, Rebooking)
    legs = {cast(Account, leg.account): leg.amount_cents for leg in told.legs}
    if sum(legs.values()) or not legs.keys() <= set(ACCOUNTS):
        raise AssertionError(f"these legs cannot be booked: {legs}")
    person = told.decided_by
    return Posting(told.id, event.type, told.line_id, "", CURRENCY, legs, told.reason, person)
