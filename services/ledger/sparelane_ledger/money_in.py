"""Books what attempts take, from acceptance until the last of the money may be paid out."""

from typing import Final

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.core.v1.core_pb2 import Event
from sparelane.core.v1.runtime_pb2 import ErasePayersRequest, ErasureHold
from sparelane.ids import related_id
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.messages import data_of, instant, to_message
from sparelane.money import dollars
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import is_owned
from sparelane.runtime.writes import Command
from sparelane_ledger import pricing
from sparelane_ledger.collection import Collection, win_trigger
from sparelane_ledger.journal import Journal, journal_of, lock_collections
from sparelane_ledger.store import COLLECTIONS
from sparelane_ledger.terms import TermsHistory, read_terms

EVENTS: Final = tuple(
    f"attempt.{name}"
    for name in (
        "pending",
        "declined",
        "failed",
        "succeeded",
        "settled",
        "returned",
        "charged_back",
        "reinstated",
        "excess_changed",
    )
)


async def book_attempts(tx: Tx, events: list[Event]) -> None:
    attempts = [data_of(event, Attempt) for event in events]
    ids = [related_id("col", attempt.id) for attempt in attempts]
    terms = await read_terms(tx, {e.merchant_id for e in events if e.type == "attempt.settled"})
    async with journal_of(tx, await lock_collections(tx, ids)) as journal:
        for event, attempt, collection_id in zip(events, attempts, ids, strict=True):
            before = journal.collections.get(collection_id) or Collection(
                id=collection_id,
                merchant_id=attempt.merchant_id,
                bill_id=attempt.bill_id,
                external_id=attempt.external_id,
                attempt_id=attempt.id,
                rail=attempt.rail,
                settles_to=attempt.settles_to,
                amount_cents=attempt.amount_cents,
                currency=attempt.currency,
                traceparent=event.traceparent,
            )
            if news := _news(before, event, attempt, terms):
                after = journal.move(before, *news)
                if after.settled and not before.settled:
                    if before.due_at is None:
                        tx.clear_case("SETTLEMENT_DELAYED", after.attempt_id, after)
                    _catch_up(tx, journal, after)


def _news(
    before: Collection, event: Event, attempt: Attempt, terms: TermsHistory
) -> tuple[str, Collection] | None:
    """The trigger, and the collection with the event's facts."""
    # An excess is told twice: with the move that caused it, and by itself.
    # `attempts` stops counting a duplicate once it is refunded, but that refund may yet come back.
    twice = min(max(attempt.duplicate_cents, before.duplicate_cents), attempt.excess_cents)
    told = replace(before, excess_cents=attempt.excess_cents, duplicate_cents=twice)
    returned_cents = before.amount_cents if before.state == "REVERSED" else 0
    # A restored `attempts` tells again what the reconciler did not hear, though the ledger did.
    match event.type.removeprefix("attempt."):
        case "pending" if not before.revision:
            return "accept", before
        case "declined" | "failed" if before.state == "PENDING" and before.revision:
            return "fail", before
        case "succeeded" if not before.confirmed_at:
            at = instant(event.occurred_at)
            return "confirm", replace(told, confirmed_at=at, due_at=pricing.overdue_at(at))
        case "settled" if not before.settled:
            agreed = terms.at(before.merchant_id, before.confirmed_at or instant(event.occurred_at))
            available_at = instant(attempt.eligible_at)
            return "settle", pricing.settle(
                before, agreed, fee_cents=attempt.fee_cents, available_at=available_at
            )
        case "returned" if not returned_cents:
            return "return", replace(
                told, taken_back_cents=before.taken_back_cents + before.amount_cents
            )
        case "charged_back":
            return "dispute", replace(
                told, taken_back_cents=returned_cents + attempt.disputed_cents
            )
        case "reinstated":
            after = replace(told, taken_back_cents=returned_cents + attempt.disputed_cents)
            return win_trigger(after), after
        case "excess_changed" if told != before:
            return "hold", told
        case _:
            return None


async def book_due(tx: Tx, due: list[Collection]) -> None:
    async with journal_of(tx, due) as journal:
        for collection in due:
            _catch_up(tx, journal, collection)


def _catch_up(tx: Tx, journal: Journal, c: Collection) -> None:
    while c.due_at and c.due_at <= tx.now:
        if not c.settled:
            c = journal.move(c, "fall_overdue", replace(c, due_at=None))
            detail = f"The provider has yet to settle {dollars(c.amount_cents)}. Only that waits."
            tx.raise_case("SETTLEMENT_DELAYED", c.attempt_id, c, detail, c.amount_cents)
        elif not c.released:
            c = journal.move(c, "release", replace(c, released=True, due_at=c.reserve_ends_at))
        else:
            c = journal.move(c, "end_reserve", replace(c, reserve_max_cents=0, due_at=None))


async def keep_excess(
    tx: Tx, commands: list[Command[pb.KeepExcessRequest]]
) -> list[pb.Collection | Refusal]:
    def keep(request: pb.KeepExcessRequest, person: str) -> pb.Collection | Refusal:
        before = journal.collections.get(request.id)
        if not is_owned(before, request.merchant_id):
            return not_found("collection", request.id)
        if (cents := before.keepable_cents) <= 0:
            detail = "Nothing is held that may be kept. Money that was taken twice is the payer's."
            return Refusal("FAILED_PRECONDITION", "NOTHING_TO_KEEP", detail)
        kept = replace(before, kept_cents=before.kept_cents + cents)
        return to_message(pb.Collection, journal.move(before, "keep", kept, request.reason, person))

    locked = await lock_collections(tx, (command.request.id for command in commands))
    async with journal_of(tx, locked) as journal:
        return [keep(command.request, command.caller.person) for command in commands]


async def hold_erasures(tx: Tx, request: ErasePayersRequest) -> list[ErasureHold]:
    """The books name no payer, but one who is owed money must be repaid while that can be done."""
    found = await COLLECTIONS.having(tx, "bill_id", request.bill_ids)
    return [ErasureHold(bill_id=c.bill_id, reason="OWED_TO_PAYER") for c in found if c.held_cents]
