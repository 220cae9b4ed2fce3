"""Payouts and refunds as callers see them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date

import sqlalchemy as sa

from sparelane.messages import to_message
from sparelane.payouts.v1 import payouts_pb2 as pb
from sparelane.provider.store import has_reference
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, page
from sparelane.runtime.tables import Condition, any_of, constant
from sparelane_payouts.disbursement import ARRIVALS, Disbursement
from sparelane_payouts.refund import Refund
from sparelane_payouts.store import DISBURSEMENTS, IS_UNFUNDED, REFUNDS


def payout_message(payout: Disbursement) -> pb.Payout:
    return to_message(pb.Payout, payout)


def _in_state(state: str) -> Condition:
    statuses = (status for status, arrival in ARRIVALS.items() if arrival.payout_state == state)
    return (
        IS_UNFUNDED if state == "DRAFT" else any_of(DISBURSEMENTS.c.status, statuses) & ~IS_UNFUNDED
    )


async def get_payout(tx: Tx, request: pb.GetPayoutRequest) -> pb.Payout:
    payout = await get(tx, DISBURSEMENTS, "payout", request.id, request.merchant_id)
    if payout.kind != "payout":
        raise not_found("payout", request.id)
    return payout_message(payout)


async def list_payouts(tx: Tx, request: pb.ListPayoutsRequest) -> pb.ListPayoutsResponse:
    payouts, cursor = await page(
        tx,
        DISBURSEMENTS,
        request,
        DISBURSEMENTS.c.kind == constant("payout"),
        from_date=lambda day: DISBURSEMENTS.c.banking_date >= date.fromisoformat(day),
        to_date=lambda day: DISBURSEMENTS.c.banking_date <= date.fromisoformat(day),
        state=_in_state,
        provider_reference=lambda reference: has_reference(DISBURSEMENTS, [reference]),
    )
    return pb.ListPayoutsResponse(data=map(payout_message, payouts), next_cursor=cursor)


def by_refund(payments: Iterable[Disbursement]) -> dict[str, list[Disbursement]]:
    parts = defaultdict(list)
    for payment in payments:
        if payment.refund_id:
            parts[payment.refund_id].append(payment)
    return parts


def refund_message(refund: Refund, parts: Sequence[Disbursement], **given: object) -> pb.Refund:
    return to_message(
        pb.Refund,
        refund,
        parts=[to_message(pb.Refund.Part, part) for part in parts],
        refunded_cents=sum(part.amount_cents for part in parts if part.status == "SUCCEEDED"),
        **given,
    )


async def _with_parts(tx: Tx, refunds: Sequence[Refund]) -> list[pb.Refund]:
    theirs = any_of(DISBURSEMENTS.c.subject_id, {refund.bill_id for refund in refunds})
    parts = by_refund(await DISBURSEMENTS.select(tx, theirs))
    return [refund_message(refund, parts[refund.id]) for refund in refunds]


async def shown_refunds(tx: Tx, results: Sequence[str | Refusal]) -> list[pb.Refund | Refusal]:
    """Puts the refund in the place of each id."""
    refunds = await REFUNDS.by_id(tx, (each for each in results if isinstance(each, str)))
    shown = {refund.id: refund for refund in await _with_parts(tx, list(refunds.values()))}
    return [shown[each] if isinstance(each, str) else each for each in results]


async def get_refund(tx: Tx, request: pb.GetRefundRequest) -> pb.Refund:
    refund = await get(tx, REFUNDS, "refund", request.id, request.merchant_id)
    return (await _with_parts(tx, [refund]))[0]


def _with_reference(reference: str) -> Condition:
    parts = sa.select(DISBURSEMENTS.c.refund_id).where(has_reference(DISBURSEMENTS, [reference]))
    return REFUNDS.c.id.in_(parts)


async def list_refunds(tx: Tx, request: pb.ListRefundsRequest) -> pb.ListRefundsResponse:
    refunds, cursor = await page(tx, REFUNDS, request, provider_reference=_with_reference)
    return pb.ListRefundsResponse(data=await _with_parts(tx, refunds), next_cursor=cursor)
