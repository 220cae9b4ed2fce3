"""Gathers one transaction's moves of collections, and books the difference that each makes."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.messages import to_message
from sparelane.money import dollars
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane_ledger import books
from sparelane_ledger.accounts import Posting, legs_between
from sparelane_ledger.collection import MOVES, Collection, position, shares_between, withheld_after
from sparelane_ledger.store import COLLECTIONS, Allocation


class Journal:
    def __init__(self, tx: Tx, locked: Iterable[Collection]) -> None:
        self.collections = {collection.id: collection for collection in locked}
        self.postings: list[Posting] = []
        self.allocations: list[Allocation] = []
        self._tx = tx

    def move(
        self,
        before: Collection,
        trigger: str,
        after: Collection,
        reason: str = "",
        person: str = "",
    ) -> Collection:
        """`after` has the new facts, and the move gives it its state."""
        target, event = MOVES[before.state, trigger]
        self.collections[after.id] = after = replace(
            after,
            state=target,
            revision=before.revision + 1,
            withheld_cents=withheld_after(before, after),
        )
        legs = legs_between(position(before), position(after))
        name = f"{after.id}/{after.revision}"
        self.postings.append(
            Posting(
                name, event, after.bill_id, after.merchant_id, after.currency, legs, reason, person
            )
        )
        self.allocations += (
            Allocation(
                merchant_id=after.merchant_id,
                collection_id=after.id,
                bill_id=after.bill_id,
                external_id=after.external_id,
                currency=after.currency,
                sampled_trace=self._tx.trace.sampled(after),
                **share._asdict(),
            )
            for share in shares_between(before, after)
        )
        self._tx.emit(event, message := to_message(pb.Collection, after), after)
        if before.excess_cents or after.excess_cents or before.refunds_cents:
            self._tell_of_payer(before, after, message)
        return after

    def _tell_of_payer(self, before: Collection, after: Collection, message: pb.Collection) -> None:
        tx, about_id = self._tx, after.attempt_id
        if after.set_aside_cents != before.set_aside_cents:
            tx.emit("collection.set_aside", message, after)
        if after.held_cents and after.duplicate_cents > before.duplicate_cents:
            tx.emit("collection.taken_twice", message, after)

        if (held := after.held_cents) and held != before.held_cents:
            step = "Refund it, or keep it." if after.keepable_cents else "It has to be refunded."
            detail = f"{dollars(held)} more was taken than the bill owes. {step}"
            tx.raise_case("EXCESS_HELD", about_id, after, detail, held)
        elif before.held_cents and not held:
            tx.clear_case("EXCESS_HELD", about_id, after)

        if (twice := _repaid_twice_cents(after)) and twice != _repaid_twice_cents(before):
            detail = (
                f"Refunds and the payer's bank have repaid {dollars(twice)} more than was taken."
            )
            tx.raise_case("REPAID_TWICE", about_id, after, detail, twice)
        elif _repaid_twice_cents(before) and not twice:
            tx.clear_case("REPAID_TWICE", about_id, after)


def _repaid_twice_cents(c: Collection) -> int:
    return max(c.refunded_cents - max(c.amount_cents - c.taken_back_cents, 0), 0)


@asynccontextmanager
async def journal_of(tx: Tx, locked: Iterable[Collection]) -> AsyncIterator[Journal]:
    journal = Journal(tx, locked)
    loaded = dict(journal.collections)
    yield journal
    await COLLECTIONS.save(tx, journal.collections, loaded=loaded)
    await books.post(tx, journal.postings, journal.allocations)


async def lock_collections(tx: Tx, ids: Iterable[str]) -> Iterable[Collection]:
    return (await COLLECTIONS.by_id(tx, ids, lock=True)).values()
