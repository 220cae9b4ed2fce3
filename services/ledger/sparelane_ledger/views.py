"""The books as callers see them."""

from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.messages import to_message
from sparelane.money import CURRENCY
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, page
from sparelane_ledger import store
from sparelane_ledger.books import balance_message
from sparelane_ledger.store import ALLOCATIONS, COLLECTIONS, RESERVATIONS


async def get_balance(tx: Tx, request: pb.GetBalanceRequest) -> pb.Balance:
    return balance_message(
        (await store.read_balances(tx, [request.merchant_id]))[request.merchant_id]
    )


async def get_trial_balance(tx: Tx, request: pb.GetTrialBalanceRequest) -> pb.TrialBalance:
    trial = pb.TrialBalance(currency=CURRENCY)
    for name, cents in (await store.sum_accounts(tx, request.merchant_id)).items():
        trial.accounts.add(name=name, balance_cents=cents)
    return trial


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
    allocations, cursor = await page(tx, ALLOCATIONS, request)
    data = [to_message(pb.Allocation, each) for each in allocations]
    return pb.ListAllocationsResponse(data=data, next_cursor=cursor)
