"""Reserves money for payouts and refunds, and books how each ends."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Final

from sparelane.core.v1.core_pb2 import Event
from sparelane.ids import related_id
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.messages import data_of, to_message
from sparelane.money import CURRENCY
from sparelane.payouts.v1.payouts_pb2 import Ending
from sparelane.rows import replace
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.parking import frozen
from sparelane_ledger import store
from sparelane_ledger.accounts import Posting, legs_between
from sparelane_ledger.collection import needs_funds
from sparelane_ledger.journal import Journal, journal_of, lock_collections
from sparelane_ledger.reservation import MOVES, Reservation, payout_position, with_refund
from sparelane_ledger.store import RESERVATIONS, Allocation

Claim = pb.ReserveRequest.Claim

# What OpenTelemetry keeps on one span.
_LINKS_MAX: Final = 128


class _Till:
    def __init__(self, journal: Journal, reservations: dict[str, Reservation]) -> None:
        self.journal = journal
        self.reservations = reservations

    def move(self, before: Reservation, event: str) -> None:
        self.reservations[before.id] = after = replace(before, state=MOVES[before.state, event])
        if not after.amount_cents:
            return
        if after.collection_id:
            collection = self.journal.collections[after.collection_id]
            self.journal.move(collection, *with_refund(collection, before, after))
            return
        legs = legs_between(payout_position(before), payout_position(after))
        name, kind = f"{after.id}/{after.state.lower()}", event.replace("payment.", "payout.")
        self.journal.postings.append(
            Posting(name, kind, after.id, after.merchant_id, after.currency, legs)
        )
        if after.state in ("PAID_LATE", "RELEASED_LATE"):
            self.journal.allocations.append(
                Allocation(
                    kind="payout_recovery",
                    merchant_id=after.merchant_id,
                    gross_cents=-legs["merchant_available"],
                    currency=after.currency,
                )
            )


@asynccontextmanager
async def _till(
    tx: Tx, payments: Sequence[Claim | Ending], merchant_ids: set[str]
) -> AsyncIterator[_Till]:
    """One lock for each merchant orders its payouts, refunds and disputes."""
    drawn_on = (related_id("col", each.attempt_id) for each in payments if each.attempt_id)
    locked = await lock_collections(tx, drawn_on)
    await tx.lock(merchant_ids)
    loaded = await RESERVATIONS.by_id(tx, (each.id for each in payments))
    async with journal_of(tx, locked) as journal:
        yield (till := _Till(journal, dict(loaded)))
        await RESERVATIONS.save(tx, till.reservations, loaded=loaded)
    # So that a restored ledger promises the same money to the same payment.
    for each in till.reservations.values():
        if each.state == "HELD" and each.id not in loaded:
            attempt_id = each.collection_id and related_id("att", each.collection_id)
            about = Event(merchant_id=each.merchant_id, subject_id=each.id)
            tx.emit("reservation.made", to_message(Claim, each, attempt_id=attempt_id), about)


async def serve_reserve(
    database: Database, sources: Sequence[Consumer], request: pb.ReserveRequest
) -> pb.ReserveResponse:
    """Money is promised only once every dispute and release that is known elsewhere is booked."""
    for consumer in sources:
        await consumer.try_to_catch_up()
    return await database.transact(lambda tx: reserve(tx, request))


async def reserve(tx: Tx, request: pb.ReserveRequest) -> pb.ReserveResponse:
    """A final answer is stored, even "nothing", so that asking again cannot differ."""
    held_back = await frozen(tx)
    answers = {c.id: pb.Reservation(id=c.id, reason="FROZEN") for c in request.claims}
    claims = [claim for claim in request.claims if claim.merchant_id not in held_back]
    # Refunds go ahead of payouts.
    if refunds := [claim for claim in claims if claim.attempt_id]:
        answers |= await _reserve_refunds(tx, refunds)
    waiting = {claim.merchant_id for claim in refunds if answers[claim.id].reason == "NO_FUNDS"}
    if payouts := [claim for claim in claims if not claim.attempt_id]:
        answers |= await _reserve_payouts(tx, payouts, waiting)
    return pb.ReserveResponse(reservations=[answers[claim.id] for claim in request.claims])


def _blank(claim: Claim) -> Reservation:
    collection_id = claim.attempt_id and related_id("col", claim.attempt_id)
    return Reservation(
        id=claim.id,
        merchant_id=claim.merchant_id,
        collection_id=collection_id,
        settles_to=claim.settles_to,
        currency=CURRENCY,
    )


async def _reserve_refunds(tx: Tx, claims: list[Claim]) -> dict[str, pb.Reservation]:
    merchant_ids, put_off = {claim.merchant_id for claim in claims}, {}
    async with _till(tx, claims, merchant_ids) as till:
        balances = await store.read_balances(tx, merchant_ids)
        available = {each: -balances[each]["merchant_available"] for each in merchant_ids}
        asked: Counter[str] = Counter()
        for claim in claims:
            asked[claim.merchant_id] += claim.amount_cents
        short = {each for each in merchant_ids if asked[each] > available[each]}
        collections = till.journal.collections.values()
        leeway = await store.unpaid_fees(tx, [c for c in collections if c.merchant_id in short])
        for claim in (each for each in claims if each.id not in till.reservations):
            blank = _blank(claim)
            collection = till.journal.collections.get(blank.collection_id)
            if not collection or not collection.confirmed_at:
                put_off[claim.id] = "FROZEN"
            elif claim.amount_cents > collection.refundable_cents:
                till.reservations[claim.id] = replace(blank, reason="NOT_REFUNDABLE")
            else:
                wanted = replace(blank, amount_cents=claim.amount_cents)
                _, after = with_refund(collection, wanted, replace(wanted, state="HELD"))
                drawn = needs_funds(collection, after)
                funds = available[claim.merchant_id] + leeway.get(collection.id, 0)
                if drawn is not None and drawn > funds:
                    put_off[claim.id] = "NO_FUNDS"
                else:
                    available[claim.merchant_id] -= drawn or 0
                    till.move(wanted, "payment.reserved")
    return _answers(till) | {
        key: pb.Reservation(id=key, reason=why) for key, why in put_off.items()
    }


async def _reserve_payouts(
    tx: Tx, claims: list[Claim], waiting: set[str]
) -> dict[str, pb.Reservation]:
    merchant_ids, funded = {claim.merchant_id for claim in claims}, []
    async with _till(tx, claims, merchant_ids) as till:
        balances = await store.read_balances(tx, merchant_ids)
        for claim in (each for each in claims if each.id not in till.reservations):
            own, blank = balances[claim.merchant_id], _blank(claim)
            if claim.merchant_id in waiting or claim.refund_waits:
                till.reservations[claim.id] = replace(blank, reason="REFUND_WAITING")
            elif (cents := -own["merchant_available"]) < max(claim.minimum_cents, 1):
                reason = "BELOW_MINIMUM" if cents > 0 else "NOTHING_AVAILABLE"
                till.reservations[claim.id] = replace(blank, reason=reason)
            else:
                own["merchant_available"] = 0
                funded.append(replace(blank, amount_cents=cents))
                till.move(funded[-1], "payment.reserved")
        carried = await store.allocate(tx, funded)
        traces = {claim.id: claim.traceparent for claim in claims}
        for each in funded:
            net_cents, posted_cents, traced = carried.get(each.id, store.Carried())
            if net_cents != each.amount_cents:
                raise AssertionError("a merchant's allocations do not sum to its available balance")
            till.reservations[each.id] = replace(
                till.reservations[each.id], posted_cents=posted_cents
            )
            _link(tx, each, traces[each.id], dict(traced))
    return _answers(till)


def _link(tx: Tx, payout: Reservation, traceparent: str, bills: dict[str, str]) -> None:
    """Joins the payout's trace to those of its sampled bills, both ways."""
    about = partial(Event, merchant_id=payout.merchant_id)
    own = about(subject_id=payout.id, traceparent=traceparent)
    allocated = tx.trace.record("allocate", own, list(bills.values())[:_LINKS_MAX])
    for bill_id, its_trace in bills.items():
        bill = about(subject_id=bill_id, traceparent=its_trace)
        tx.trace.record("allocated to payout", bill, [allocated], payout_id=payout.id)


async def note_reserved(tx: Tx, events: list[Event]) -> None:
    """Only a restore makes `payouts` know of a reservation that the ledger does not."""
    told = [(event, data_of(event, Ending)) for event in events]
    known = await RESERVATIONS.by_id(tx, (each.id for _, each in told))
    claims = [
        Claim(
            id=each.id,
            merchant_id=event.merchant_id,
            attempt_id=each.attempt_id,
            amount_cents=each.amount_cents,
            settles_to=each.settles_to,
        )
        for event, each in told
        if each.id not in known
    ]
    await reserve_again(tx, claims)


async def reserve_again(tx: Tx, claims: list[Claim]) -> None:
    """Reserves what was once promised, whatever is available now.

    The two differ if a posting has been lost. The difference is carried to the next payout.
    """
    for claim in claims:
        async with _till(tx, [claim], {claim.merchant_id}) as till:
            if claim.id in till.reservations:
                continue
            wanted = replace(_blank(claim), amount_cents=claim.amount_cents)
            till.move(wanted, "payment.reserved")
            if not claim.attempt_id:
                net_cents, *_ = (await store.allocate(tx, [wanted])).get(claim.id, (0,))
                if cents := claim.amount_cents - net_cents:
                    carried = partial(
                        Allocation, kind="carried", merchant_id=claim.merchant_id, currency=CURRENCY
                    )
                    till.journal.allocations += (
                        carried(payout_id=claim.id, gross_cents=cents),
                        carried(gross_cents=-cents),
                    )


def _answers(till: _Till) -> dict[str, pb.Reservation]:
    return {key: to_message(pb.Reservation, each) for key, each in till.reservations.items()}


async def book_endings(tx: Tx, events: list[Event]) -> None:
    endings, released = [data_of(event, Ending) for event in events], []
    async with _till(tx, endings, {event.merchant_id for event in events}) as till:
        for event, ending in zip(events, endings, strict=True):
            before = till.reservations.get(ending.id) or Reservation(
                id=ending.id, merchant_id=event.merchant_id, reason="WITHDRAWN", currency=CURRENCY
            )
            till.move(before, event.type)
            if ending.kind == "payout" and till.reservations[ending.id].state == "RELEASED":
                released.append(ending.id)
    await store.allocate_again(tx, released)
