"""Books what attempts take, from acceptance until the money may be paid out."""

from collections.abc import Mapping
from typing import Final

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.core.v1.core_pb2 import Event
from sparelane.ids import related_id
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.messages import data_of, optional_instant, to_message
from sparelane.money import CURRENCY
from sparelane.reconciler.v1.reconciler_pb2 import UnmatchedLine
from sparelane.runtime.database import Tx
from sparelane_ledger import books
from sparelane_ledger.accounts import Posting, legs_between
from sparelane_ledger.collection import (
    Collection,
    Report,
    Trigger,
    advance,
    is_news,
    payable_cents,
    position,
)
from sparelane_ledger.store import COLLECTIONS, Allocation

TRIGGERS: Final[Mapping[str, Trigger]] = {
    "attempt.pending": "accept",
    "attempt.declined": "fail",
    "attempt.failed": "fail",
    "attempt.succeeded": "confirm",
    "attempt.settled": "settle",
    "attempt.returned": "return",
    "attempt.charged_back": "dispute",
    "attempt.excess_changed": "hold",
}


class _Journal:
    def __init__(self, tx: Tx, loaded: dict[str, Collection]) -> None:
        self.collections = dict(loaded)
        self._tx = tx
        self._loaded = loaded
        self._postings: list[Posting] = []
        self._allocations: list[Allocation] = []

    def move(self, before: Collection, trigger: Trigger, report: Report | None = None) -> None:
        after, move = advance(before, trigger, report)
        self.collections[after.id] = after
        cause = f"hold_{after.revision}" if trigger == "hold" else trigger
        legs = legs_between(position(before), position(after))
        self._postings.append(
            Posting(f"{after.id}/{cause}", after.merchant_id, after.currency, legs)
        )
        (gross, fee), (gross_before, fee_before) = payable_cents(after), payable_cents(before)
        if (gross, fee) != (gross_before, fee_before):
            self._allocations.append(
                Allocation(
                    kind=move.allocation,
                    merchant_id=after.merchant_id,
                    collection_id=after.id,
                    bill_id=after.bill_id,
                    external_id=after.external_id,
                    gross_cents=gross - gross_before,
                    fee_cents=fee - fee_before,
                    currency=after.currency,
                )
            )
        self._tx.emit(move.event, to_message(pb.Collection, after), after)
        if after.release_at and after.release_at <= self._tx.now:
            self.move(after, "release")

    async def write(self) -> None:
        await COLLECTIONS.save(self._tx, self.collections, loaded=self._loaded)
        await books.post(self._tx, self._postings, self._allocations)


async def book_attempts(tx: Tx, events: list[Event]) -> None:
    attempts = [data_of(event, Attempt) for event in events]
    ids = [related_id("col", attempt.id) for attempt in attempts]
    journal = _Journal(tx, await COLLECTIONS.by_id(tx, ids, lock=True))
    for event, attempt, collection_id in zip(events, attempts, ids, strict=True):
        collection = journal.collections.get(collection_id) or Collection(
            id=collection_id,
            merchant_id=attempt.merchant_id,
            bill_id=attempt.bill_id,
            external_id=attempt.external_id,
            attempt_id=attempt.id,
            amount_cents=attempt.amount_cents,
            currency=attempt.currency,
            traceparent=event.traceparent,
        )
        eligible_at = optional_instant(attempt, "eligible_at")
        report = Report(attempt.excess_cents, attempt.fee_cents, eligible_at)
        if (trigger := TRIGGERS.get(event.type)) and is_news(collection, trigger, report):
            journal.move(collection, trigger, report)
    await journal.write()


async def release(tx: Tx, due: list[Collection]) -> None:
    journal = _Journal(tx, {collection.id: collection for collection in due})
    for collection in due:
        journal.move(collection, "release")
    await journal.write()


async def book_unmatched(tx: Tx, events: list[Event]) -> None:
    postings = [
        Posting(line.id, "", CURRENCY, {"provider_balance": cents, "suspense": -cents})
        for line in (data_of(event, UnmatchedLine) for event in events)
        if (cents := line.amount_cents)
    ]
    await books.post(tx, postings)
