"""Reserves what is available for a payout, and books how the payout ends."""

from sparelane.core.v1.core_pb2 import Event
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.money import CURRENCY
from sparelane.rows import replace
from sparelane.runtime.consumer import frozen
from sparelane.runtime.database import Tx
from sparelane_ledger import books, store
from sparelane_ledger.accounts import Position, Posting, legs_between
from sparelane_ledger.reservation import MOVES, Reservation, position
from sparelane_ledger.store import RESERVATIONS, Allocation


def _posting(before: Position, after: Reservation) -> Posting:
    legs = legs_between(before, position(after))
    return Posting(f"{after.id}/{after.state.lower()}", after.merchant_id, after.currency, legs)


async def reserve(tx: Tx, request: pb.ReserveRequest) -> pb.ReserveResponse:
    """A payout's first answer is stored, even "nothing", so that asking again cannot differ."""
    merchant_ids = {payout.merchant_id for payout in request.payouts}
    await store.lock_merchants(tx, merchant_ids)
    loaded = await RESERVATIONS.by_id(tx, (payout.id for payout in request.payouts))
    balances, held_back = await store.read_balances(tx, merchant_ids), await frozen(tx)
    reservations = dict(loaded)
    for payout in request.payouts:
        if payout.id not in reservations and payout.merchant_id not in held_back:
            available = -balances[payout.merchant_id].pop("merchant_available", 0)
            reservations[payout.id] = Reservation(
                id=payout.id,
                merchant_id=payout.merchant_id,
                amount_cents=max(available, 0),
                currency=CURRENCY,
            )

    funded = [r for r in reservations.values() if r.id not in loaded and r.amount_cents]
    if await store.allocate(tx, funded) != {each.id: each.amount_cents for each in funded}:
        raise AssertionError("a merchant's allocations do not sum to its available balance")
    await RESERVATIONS.save(tx, reservations, loaded=loaded)
    await books.post(tx, [_posting(Position(), each) for each in funded])

    response = pb.ReserveResponse()
    for payout in request.payouts:
        found = reservations.get(payout.id)
        cents = found.amount_cents if found else 0
        reason = "" if cents else "NOTHING_AVAILABLE" if found else "FROZEN"
        response.reservations.add(payout_id=payout.id, amount_cents=cents, reason=reason)
    return response


async def book_payouts(tx: Tx, events: list[Event]) -> None:
    loaded = await RESERVATIONS.by_id(tx, (event.subject_id for event in events), lock=True)
    reservations = dict(loaded)
    postings, recoveries, released = [], [], []
    for event in events:
        before = reservations[event.subject_id]
        state = MOVES[before.state, event.type]
        reservations[before.id] = after = replace(before, state=state)
        postings.append(posting := _posting(position(before), after))
        if state == "RELEASED":
            released.append(after.id)
        elif cents := posting.legs.get("merchant_available"):
            recoveries.append(
                Allocation(
                    kind="payout_recovery",
                    merchant_id=after.merchant_id,
                    gross_cents=-cents,
                    currency=after.currency,
                )
            )
    await RESERVATIONS.save(tx, reservations, loaded=loaded)
    await books.post(tx, postings, recoveries)
    await store.allocate_again(tx, released)
