"""Books what people post: adjustments, top-ups and the platform's funding."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from sparelane.core.v1.core_pb2 import Event
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.messages import timestamp
from sparelane.refusal import Refusal
from sparelane.runtime.database import Tx
from sparelane.runtime.writes import Command
from sparelane_ledger import books, entries, manual_rules
from sparelane_ledger.accounts import Key, Posting
from sparelane_ledger.entries import POSTINGS, Posted
from sparelane_ledger.manual_rules import MANUAL, Tally
from sparelane_ledger.roster import Roster
from sparelane_ledger.store import Allocation

Draft = Posting | Refusal


def draft_adjustment(command: Command[pb.CreatePostingRequest]) -> Draft:
    request, _, caller = command
    # A repeated field has no iterator of its own, and a slice is faster than the fallback.
    legs: list[Any] = [((g.merchant_id, g.account), g.amount_cents) for g in request.legs[:]]
    return manual_rules.adjustment(request.id, request.reason, legs, caller.person)


def draft_deposit(command: Command[Any]) -> Draft:
    request, _, caller = command
    merchant_id, reference = getattr(request, "merchant_id", ""), request.bank_reference
    return manual_rules.deposit(merchant_id, request.amount_cents, reference, caller.person)


async def check_merchants(roster: Roster, drafts: list[Draft]) -> list[Draft]:
    named = {key[0] for each in drafts if isinstance(each, Posting) for key in each.other_legs}
    if strangers := await roster.strangers(named):
        for place, each in enumerate(drafts):
            keys = each.other_legs if isinstance(each, Posting) else {}
            if unknown := [merchant_id for merchant_id, _ in keys if merchant_id in strangers]:
                detail = f"merchant_id: there is no merchant {unknown[0][:200]!r}."
                drafts[place] = Refusal("INVALID_ARGUMENT", "UNKNOWN_MERCHANT", detail)
    return drafts


async def book(tx: Tx, drafts: list[Draft]) -> list[pb.Posting | Refusal]:
    """An id books once. Asking again gives the first receipt, unless the content differs."""
    valid = [each for each in drafts if isinstance(each, Posting)]
    touched = set[Key]().union(*[each.other_legs for each in valid])
    locked = await books.lock(tx, [merchant_id for merchant_id, _ in touched])
    firsts: dict[str, Posted | Posting] = {**await POSTINGS.by_id(tx, [each.id for each in valid])}
    tally = Tally(locked.cents, await _rolling(tx, locked, touched), touched, len(valid))

    fresh: list[Posting] = []
    refusals: dict[int, Refusal] = {}
    for place, each in enumerate(drafts):
        if isinstance(each, Refusal):
            refusals[place] = each
        elif first := firsts.get(each.id):
            if first.digest != each.digest:
                refusals[place] = manual_rules.reused(each)
        elif refusal := tally.admit(each.other_legs):
            refusals[place] = refusal
        else:
            firsts[each.id] = each
            fresh.append(each)
    paid_out = any(account == "merchant_available" for _, account in touched)
    now = await books.post(tx, fresh, _allocations(fresh) if paid_out else (), locked=locked)
    if any(account == "bank" for _, account in touched):
        _tell_of_bank(tx, fresh)

    def receipt(posting: Any) -> pb.Posting:
        first = firsts[posting.id]
        at = first.posted_at if isinstance(first, Posted) else now
        answer = pb.Posting.FromString(_signed(at, first.posted_by, first is not posting))
        answer.id = posting.id
        return answer

    return [refusals.get(place) or receipt(each) for place, each in enumerate(drafts)]


def _tell_of_bank(tx: Tx, postings: Sequence[Posting]) -> None:
    told = pb.BankPostings()
    for each in postings:
        if cents := sum(c for (_, account), c in each.other_legs.items() if account == "bank"):
            told.postings.add(
                id=each.id, kind=each.kind, reference=each.subject_id, amount_cents=cents
            )
    if told.postings:
        tx.emit("bank.posted", told, Event(subject_id="bank"))


@lru_cache(64)
def _signed(at: datetime, person: str, repeated: bool) -> bytes:
    """What a batch's receipts share. Parsing it is cheaper than building each."""
    return pb.Posting(
        posted_at=timestamp(at), posted_by=person, repeated=repeated
    ).SerializeToString()


async def _rolling(tx: Tx, locked: entries.Locked, touched: set[Key]) -> dict[Key, int]:
    reserves = {k: locked.ids.get(k, 0) for k in touched if k[1] == "merchant_reserve"}
    added = await entries.sum_postings(tx, reserves.values(), MANUAL) if reserves else {}
    return {key: locked.cents.get(key, 0) - added.get(row, 0) for key, row in reserves.items()}


def _allocations(postings: Sequence[Posting]) -> list[Allocation]:
    """So that a payout which carries the money still traces to its cause."""
    return [
        Allocation(
            kind=posting.kind,
            merchant_id=merchant_id,
            external_id=posting.subject_id,
            gross_cents=-cents,
            currency=posting.currency,
        )
        for posting in postings
        for (merchant_id, account), cents in posting.other_legs.items()
        if account == "merchant_available"
    ]
