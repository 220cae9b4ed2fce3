"""Funds each draft from the ledger, and takes this service's part in the provider call."""

from collections.abc import Mapping, Sequence
from typing import Final

from sparelane.ledger.v1.ledger_pb2 import Reservation, ReserveRequest, ReserveResponse
from sparelane.money import dollars
from sparelane.provider.desk import Desk, Owner
from sparelane.rows import replace
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.timers import SET_ASIDE
from sparelane_payouts.payout import ARRIVALS, Payout
from sparelane_payouts.store import PAYOUTS
from sparelane_payouts.views import payout_message


async def reserve(client: Client, drafts: list[Payout]) -> Sequence[Reservation]:
    wanted = [ReserveRequest.Payout(id=each.id, merchant_id=each.merchant_id) for each in drafts]
    return (await client.call(ReserveRequest(payouts=wanted), ReserveResponse)).reservations


async def send_reserved(tx: Tx, reservations: Sequence[Reservation]) -> None:
    async with SENDING.desk(tx, (each.payout_id for each in reservations)) as desk:
        for reservation in reservations:
            draft = desk.payments[reservation.payout_id]
            if draft.state != "DRAFT":
                continue
            payout = replace(draft, amount_cents=reservation.amount_cents, reserve_at=None)
            if reservation.reason == "FROZEN":
                desk.put(replace(draft, reserve_at=tx.now + SET_ASIDE))
            elif not payout.amount_cents:
                desk.withdraw(payout, reservation.reason)
            else:
                desk.put(payout)
                desk.request(payout, "send")
                tx.emit("payout.reserved", payout_message(payout), payout)


async def _objections(desk: Desk[Payout], payouts: Sequence[Payout]) -> Mapping[str, str]:
    """A reservation is all the authority that a payout needs, and only its own end frees that."""
    return {payout.id: "NOT_RESERVED" for payout in payouts if not payout.amount_cents}


async def _moved(desk: Desk[Payout]) -> None:
    tx = desk.tx
    for before, payout in desk.moves:
        arrival = ARRIVALS[payout.status]
        if payout.status == before.status:
            tx.emit("payout.reconciled", payout_message(payout), payout)
            continue
        if before.state == payout.state == "FAILED":
            continue
        tx.emit(arrival.event, payout_message(payout), payout)
        if arrival.case and payout.amount_cents:
            detail = f"{dollars(payout.amount_cents)} did not arrive ({payout.code})."
            tx.raise_case(arrival.case, payout.id, payout, detail, payout.amount_cents)


SENDING: Final = Owner("payout", PAYOUTS, _objections, _moved)
