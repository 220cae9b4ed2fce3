"""Payouts as callers see them."""

from sparelane.messages import to_message
from sparelane.payouts.v1 import payouts_pb2 as pb
from sparelane.provider.store import has_reference
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, page
from sparelane.runtime.tables import Condition, any_of
from sparelane_payouts.payout import ARRIVALS, Payout
from sparelane_payouts.store import PAYOUTS


def payout_message(payout: Payout) -> pb.Payout:
    return to_message(pb.Payout, payout)


def _in_state(state: str) -> Condition:
    if state == "DRAFT":
        return PAYOUTS.c.reserve_at.is_not(None)
    statuses = (status for status, arrival in ARRIVALS.items() if arrival.state == state)
    return any_of(PAYOUTS.c.status, statuses) & PAYOUTS.c.reserve_at.is_(None)


async def get_payout(tx: Tx, request: pb.GetPayoutRequest) -> pb.Payout:
    return payout_message(await get(tx, PAYOUTS, "payout", request.id, request.merchant_id))


async def list_payouts(tx: Tx, request: pb.ListPayoutsRequest) -> pb.ListPayoutsResponse:
    payouts, cursor = await page(
        tx,
        PAYOUTS,
        request,
        state=_in_state,
        provider_reference=lambda r: has_reference(PAYOUTS, [r]),
    )
    return pb.ListPayoutsResponse(data=map(payout_message, payouts), next_cursor=cursor)
