"""This service's part in the provider call: the last check, and what follows from each move."""

from collections.abc import Mapping, Sequence
from typing import Final

from sparelane.messages import to_message
from sparelane.money import dollars
from sparelane.payouts.v1.payouts_pb2 import Ending
from sparelane.provider.desk import Desk, Owner
from sparelane.provider.payment import REFUSED, Move
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import settings_of
from sparelane_payouts import accounts
from sparelane_payouts.disbursement import ARRIVALS, Disbursement
from sparelane_payouts.refund import Refund, leading_part
from sparelane_payouts.store import DISBURSEMENTS, REFUNDS, with_doubted_payouts
from sparelane_payouts.timetable import is_paused
from sparelane_payouts.views import by_refund, payout_message, refund_message


async def _objections(
    desk: Desk[Disbursement], payments: Sequence[Disbursement]
) -> Mapping[str, str]:
    merchant_ids = {each.merchant_id for each in payments if each.kind == "payout"}
    settings = await settings_of(desk.tx, merchant_ids)
    usable = {
        a.id for a in (await accounts.by_merchant(desk.tx, merchant_ids, ["ACTIVE"])).values()
    }

    doubted = await with_doubted_payouts(desk.tx, merchant_ids)

    def object_to(payment: Disbursement) -> str:
        if not payment.funded or payment.waits_for:
            return "NOT_RESERVED"
        if payment.kind == "refund":
            return "NOT_REFUNDABLE" if payment.recalled else ""
        if payment.recalled:
            return "BALANCE_CHANGED"
        if payment.merchant_id in doubted:
            return "PAYOUT_IN_DOUBT"
        if is_paused(settings[payment.merchant_id]):
            return "PAYOUTS_PAUSED"
        return "" if payment.account_id in usable else "ACCOUNT_CHANGED"

    return {payment.id: object_to(payment) for payment in payments}


async def _moved(desk: Desk[Disbursement]) -> None:
    tx, bounced = desk.tx, []
    for before, after in desk.moves:
        # A refusal in other words is no news.
        if before.status in REFUSED and after.status in REFUSED:
            continue
        if after.status != before.status and (ending := ARRIVALS[after.status].ending):
            tx.emit(ending, to_message(Ending, after), after)
        if after.settled_at and not before.settled_at:
            tx.emit("payment.reported", to_message(Ending, after), after)
        if after.kind == "payout":
            _tell_of_payout(tx, Move(before, after))
            if after.status != before.status and after.status in ("DECLINED", "RETURNED"):
                bounced.append(after)
    await accounts.suspend(tx, bounced)

    parts = by_refund(desk.payments.values())
    loaded = await REFUNDS.by_id(tx, parts)
    refunds = {key: _follow_parts(tx, refund, parts[key]) for key, refund in loaded.items()}
    await REFUNDS.save(tx, refunds, loaded=loaded)


def _tell_of_payout(tx: Tx, move: Move[Disbursement]) -> None:
    before, payout = move
    event = ARRIVALS[payout.status].payout_event if payout.funded else "payout.abandoned"
    tx.emit(
        "payout.reconciled" if payout.status == before.status else event,
        payout_message(payout),
        payout,
    )
    if before.reason == "NEEDS_APPROVAL":
        tx.clear_case("PAYOUT_NEEDS_APPROVAL", payout.id, payout)
    # The provider would not take it, which is no fault of the account. The next payout tries again.
    left_out_of_file = payout.by_file and before.status == "PENDING"
    if payout.status == "FAILED" and payout.submitted_at and not left_out_of_file:
        detail = (
            f"The provider did not send a payout of {dollars(payout.amount_cents)} ({payout.code})."
        )
        tx.raise_case("PAYOUT_NOT_SENT", payout.merchant_id, payout, detail, payout.amount_cents)
    elif payout.status == "SUCCEEDED" != before.status:
        tx.clear_case("PAYOUT_NOT_SENT", payout.merchant_id, payout)


def _follow_parts(tx: Tx, before: Refund, parts: Sequence[Disbursement]) -> Refund:
    lead = leading_part(parts)
    if (refund := replace(before, state=lead.state, reason=lead.reason)) == before:
        return before
    event = refund.state.lower()
    if refund.state == "REQUESTED":
        event = "waiting" if refund.reason else "queued"
    tx.emit(f"refund.{event}", refund_message(refund, parts, note=""), refund)

    amount = dollars(refund.amount_cents)
    if refund.reason == "NO_FUNDS":
        detail = f"A refund of {amount} waits for funds. It goes ahead of the next payout."
        tx.raise_case("REFUND_UNFUNDED", refund.id, refund, detail, refund.amount_cents)
    elif before.reason == "NO_FUNDS":
        tx.clear_case("REFUND_UNFUNDED", refund.id, refund)
    if refund.state in ("FAILED", "RETURNED") and lead.submitted_at and not lead.recalled:
        detail = f"A refund of {amount} did not reach the payer in full ({lead.code})."
        tx.raise_case("REFUND_FAILED", refund.bill_id, refund, detail, refund.amount_cents)
    return refund


SENDING: Final = Owner(DISBURSEMENTS, _objections, _moved, pays_out=True)
