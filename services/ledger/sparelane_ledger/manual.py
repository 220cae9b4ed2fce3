"""Books what people post: adjustments, top-ups and the platform's funding."""

from collections.abc import Sequence
from typing import Any

from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.messages import timestamp
from sparelane.refusal import Refusal
from sparelane.runtime.database import Tx
from sparelane.runtime.writes import Command
from sparelane_ledger import books, entries, manual_rules
from sparelane_ledger.accounts import Posting
from sparelane_ledger.entries import POSTINGS, Posted
from sparelane_ledger.manual_rules import MANUAL, Tally
from sparelane_ledger.roster import Roster
from sparelane_ledger.store import Allocation

Draft = Posting | Refusal


async def draft(roster: Roster, commands: list[Command[Any]]) -> list[Draft]:
    drafts = [_draft(request, caller.person) for request, _, caller in commands]
    named = {leg[0] for each in drafts if isinstance(each, Posting) for leg in each.other_legs}
    if strangers := await roster.strangers(named):
        for place, each in enumerate(drafts):
            legs = each.other_legs if isinstance(each, Posting) else ()
            if unknown := [leg[0] for leg in legs if leg[0] in strangers]:
                detail = f"merchant_id: there is no merchant {unknown[0][:200]!r}."
                drafts[place] = Refusal("INVALID_ARGUMENT", "UNKNOWN_MERCHANT", detail)
    return drafts


def _draft(request: Any, person: str) -> Draft:
    if isinstance(request, pb.CreatePostingRequest):
        legs: list[Any] = [(leg.merchant_id, leg.account, leg.amount_cents) for leg in request.legs]
        return manual_rules.adjustment(request.id, request.reason, legs, person)
    merchant_id = getattr(request, "merchant_id", "")
    return manual_rules.deposit(merchant_id, request.amount_cents, request.bank_reference, person)


async def book(tx: Tx, drafts: list[Draft]) -> list[pb.Posting | Refusal]:
    """An id books once. Asking again gives the first receipt, unless the content differs."""
    valid = [each for each in drafts if isinstance(each, Posting)]
    touched = {leg[:2] for each in valid for leg in each.other_legs}
    locked = await books.lock(tx, (merchant_id for merchant_id, _ in touched))
    firsts: dict[str, Posted | Posting] = {**await POSTINGS.by_id(tx, [each.id for each in valid])}
    reserves = [locked[key] for key in touched if key[1] == "merchant_reserve" and key in locked]
    tally = Tally(
        {key: row.balance_cents for key, row in locked.items()}, await _rolling(tx, reserves)
    )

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
    now = timestamp(await books.post(tx, fresh, _allocations(fresh), locked=locked))

    def receipt(posting: Any) -> pb.Posting:
        if (first := firsts[posting.id]) is posting:
            return pb.Posting(id=first.id, posted_at=now, posted_by=first.posted_by)
        at = timestamp(first.posted_at) if isinstance(first, Posted) else now
        return pb.Posting(id=first.id, posted_at=at, posted_by=first.posted_by, repeated=True)

    return [refusals.get(place) or receipt(each) for place, each in enumerate(drafts)]


async def _rolling(tx: Tx, reserves: Sequence[entries.Balance]) -> dict[str, int]:
    if not reserves:
        return {}
    added = await entries.sum_postings(tx, (row.id for row in reserves), MANUAL)
    return {row.merchant_id: row.balance_cents - added.get(row.id, 0) for row in reserves}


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
        for merchant_id, account, cents in posting.other_legs
        if account == "merchant_available"
    ]
