"""The books as callers see them."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.messages import instant, name_of, to_message
from sparelane.money import CURRENCY
from sparelane.payouts.v1.payouts_pb2 import ListPayoutsRequest, ListPayoutsResponse, Payout
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.client import Client
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.reads import DEFAULT_LIMIT, cursor_after, get, page, resumed_at
from sparelane_ledger import entries, store
from sparelane_ledger.accounts import ACCOUNTS, unknown_account
from sparelane_ledger.books import balance_message
from sparelane_ledger.entries import END, POSTINGS, Mark, PackedMark
from sparelane_ledger.late import LATE
from sparelane_ledger.store import ALLOCATIONS, COLLECTIONS, RESERVATIONS

# A merchant or an account, in a cursor.
_Name = Annotated[str, msgspec.Meta(pattern=r"^\w*$")]


async def get_balance(tx: Tx, request: pb.GetBalanceRequest) -> pb.Balance:
    return balance_message(
        (await store.read_balances(tx, [request.merchant_id]))[request.merchant_id]
    )


async def get_trial_balance(tx: Tx, request: pb.GetTrialBalanceRequest) -> pb.TrialBalance:
    trial = pb.TrialBalance(currency=CURRENCY)
    for name, cents in (
        await entries.sum_accounts(tx, request.merchant_id, _until(request))
    ).items():
        trial.accounts.add(name=name, balance_cents=entries.within_64_bits(name, cents))
    return trial


def _until(request: Any) -> Mark:
    return END._replace(at=instant(request.as_of)) if request.HasField("as_of") else END


def _accounts(name: str) -> Sequence[str]:
    if name and name not in ACCOUNTS:
        raise unknown_account(name)
    return [name] if name else ACCOUNTS


async def list_accounts(tx: Tx, request: pb.ListAccountsRequest) -> pb.ListAccountsResponse:
    after = resumed_at(request, tuple[_Name, _Name]) if request.cursor else ("", "")
    limit, accounts = request.limit or DEFAULT_LIMIT, _accounts(request.account)
    rows = await entries.balances_at(
        tx, request.merchant_id, accounts, _until(request), after=after, limit=limit + 1
    )
    answer = pb.ListAccountsResponse()
    for merchant_id, account, cents in rows[:limit]:
        answer.data.add(
            merchant_id=merchant_id, account=account, balance_cents=cents, currency=CURRENCY
        )
    if len(rows) > limit:
        answer.next_cursor = cursor_after(request, json.dumps(rows[limit - 1][:2]))
    return answer


async def list_entries(tx: Tx, request: pb.ListEntriesRequest) -> pb.ListEntriesResponse:
    limit, since = request.limit or DEFAULT_LIMIT, Mark(instant(request.since), 0)
    resumed = None
    if request.cursor:
        merchant_id, packed = resumed_at(request, tuple[_Name, PackedMark])
        resumed = merchant_id, Mark.unpack(packed)
    rows = await entries.between(
        tx,
        request.merchant_id,
        _accounts(request.account),
        since,
        _until(request),
        limit + 1,
        resumed,
    )
    postings = await POSTINGS.by_id(tx, (row.posting_id for row in rows))
    late = await LATE.by_id(tx, postings)
    answer = pb.ListEntriesResponse()
    for row in rows[:limit]:
        back = late.get(row.posting_id)
        answer.data.append(
            to_message(
                pb.Entry,
                postings[row.posting_id],
                posting_id=row.posting_id,
                merchant_id=row.merchant_id,
                account=row.account,
                amount_cents=row.amount_cents,
                balance_cents=row.balance_cents,
                undoes_period=back and back.undoes_period,
                undoes_posting_id=back and back.undoes_posting_id,
            )
        )
    if len(rows) > limit:
        last = rows[limit - 1]
        answer.next_cursor = cursor_after(request, json.dumps([last.merchant_id, last.mark.pack()]))
    return answer


async def list_collections(
    tx: Tx, request: pb.ListCollectionsRequest
) -> pb.ListCollectionsResponse:
    collections, cursor = await page(tx, COLLECTIONS, request)
    data = [to_message(pb.Collection, each) for each in collections]
    return pb.ListCollectionsResponse(data=data, next_cursor=cursor)


async def list_allocations(
    tx: Tx, request: pb.ListAllocationsRequest
) -> pb.ListAllocationsResponse:
    if request.payout_id:
        await get(tx, RESERVATIONS, "payout", request.payout_id, request.merchant_id)
    allocations, cursor = await page(tx, ALLOCATIONS, request, run_of="payout_id")
    data = [to_message(pb.Allocation, each) for each in allocations]
    return pb.ListAllocationsResponse(data=data, next_cursor=cursor)


async def get_remittance(
    database: Database, client: Client, request: pb.GetRemittanceRequest
) -> pb.Remittance:
    """Only `payouts` knows the bank's reference."""
    asked = ListPayoutsRequest(id=request.payout_id, merchant_id=request.merchant_id)
    if not (found := (await client.call(asked, ListPayoutsResponse, wait_for_ready=True)).data):
        raise not_found("payout", request.payout_id)
    (payout,) = found
    if payout.state == Payout.DRAFT:
        detail = "The payout has no amount yet. Ask again in a moment."
        raise Refusal("FAILED_PRECONDITION", "PAYOUT_NOT_RESERVED", detail)
    allocations, cursor = await database.transact(
        lambda tx: page(tx, ALLOCATIONS, request, run_of="payout_id")
    )
    return pb.Remittance(
        payout_id=payout.id,
        merchant_id=payout.merchant_id,
        state=name_of(Payout.State, payout.state),
        banking_date=payout.banking_date,
        bank_reference=payout.bank_reference or payout.provider_reference,
        amount_cents=payout.amount_cents,
        currency=payout.currency,
        data=[to_message(pb.Allocation, each) for each in allocations],
        next_cursor=cursor,
    )
