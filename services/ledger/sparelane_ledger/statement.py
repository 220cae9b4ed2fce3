"""A merchant's statement: what it was owed, each posting that changed that, and what it is owed."""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import date
from itertools import groupby
from operator import attrgetter
from typing import Any, Final
from zoneinfo import ZoneInfo

from sparelane.calendar import DAY, at_hour
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.messages import timestamp
from sparelane.money import CURRENCY
from sparelane.refusal import not_found
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.merchants import settings_of
from sparelane.runtime.reads import DEFAULT_LIMIT, cursor_after, resumed_at
from sparelane.runtime.validation import invalid
from sparelane_ledger import entries, store
from sparelane_ledger.entries import POSTINGS, Mark, PackedMark
from sparelane_ledger.roster import Roster

Statement = pb.MerchantStatement

_OWED: Final = ("merchant_pending", "merchant_available", "merchant_reserve", "merchant_in_transit")
_CHARGED: Final = {"fee_revenue": "platform_fee_cents", "gst_payable": "gst_cents"}


def period_of(request: Any) -> tuple[date, date]:
    if request.to_date < request.from_date:
        raise invalid(["to_date: must not be before from_date"])
    return date.fromisoformat(request.from_date), date.fromisoformat(request.to_date)


def start_of(day: date, zone: ZoneInfo) -> Mark:
    """After all that was posted on earlier days, and before anything on this one."""
    return Mark(at_hour(day, 0, zone), 0)


async def serve(
    database: Database, roster: Roster, request: pb.GetMerchantStatementRequest
) -> Statement:
    if await roster.strangers({request.merchant_id}):
        raise not_found("merchant", request.merchant_id)
    return await database.transact(lambda tx: _read(tx, request))


async def _read(tx: Tx, request: pb.GetMerchantStatementRequest) -> Statement:
    async def owed_at(mark: Mark) -> Statement.Amounts:
        rows = await entries.balances_at(tx, merchant_id, _OWED, mark)
        return _amounts((account, cents) for _, account, cents in rows)

    async def charged_at(mark: Mark) -> Counter[str]:
        rows = await entries.balances_at(tx, merchant_id, list(_CHARGED), mark)
        return Counter({account: -cents for _, account, cents in rows})

    merchant_id, limit = request.merchant_id, request.limit or DEFAULT_LIMIT
    zone = ZoneInfo((await settings_of(tx, [merchant_id]))[merchant_id].time_zone)
    if request.cursor:
        packed = resumed_at(request, tuple[PackedMark, PackedMark, PackedMark])
        opens, after, closes = map(Mark.unpack, packed)
    else:
        opens, closes = await _bounds(tx, request, zone)
        after = opens
    before, until = await charged_at(opens), await charged_at(closes)
    statement = Statement(
        merchant_id=merchant_id,
        from_date=request.from_date,
        to_date=request.to_date,
        currency=CURRENCY,
        opening=await owed_at(opens),
        closing=await owed_at(closes),
        platform_fee_cents=until["fee_revenue"] - before["fee_revenue"],
        gst_cents=until["gst_payable"] - before["gst_payable"],
    )
    rows = await entries.between(tx, merchant_id, [*_OWED, *_CHARGED], after, closes, limit + 1)
    groups = [list(legs) for _, legs in groupby(rows, attrgetter("number"))]
    if len(groups) > limit:
        marks = opens, groups[limit - 1][0].mark, closes
        statement.next_cursor = cursor_after(request, json.dumps([each.pack() for each in marks]))
        del groups[limit:]

    postings = await POSTINGS.by_id(tx, (legs[0].posting_id for legs in groups))
    bill_ids = {each.subject_id for each in postings.values() if not each.digest}
    external_ids = await store.external_ids(tx, bill_ids)
    balance_cents = (await owed_at(after)).total_cents
    for legs in groups:
        posting = postings[legs[0].posting_id]
        change = _amounts((leg.account, leg.amount_cents) for leg in legs if leg.account in _OWED)
        balance_cents += change.total_cents
        # No reason is shown: an operator's words may be about another merchant too.
        statement.data.add(
            posting_id=posting.id,
            posted_at=timestamp(posting.posted_at),
            date=posting.posted_at.astimezone(zone).date().isoformat(),
            kind=posting.kind,
            subject_id=posting.subject_id,
            external_id=external_ids.get(posting.subject_id, ""),
            change=change,
            balance_cents=balance_cents,
            **{_CHARGED[g.account]: -g.amount_cents for g in legs if g.account in _CHARGED},
        )
    return statement


async def _bounds(
    tx: Tx, request: pb.GetMerchantStatementRequest, zone: ZoneInfo
) -> tuple[Mark, Mark]:
    """Neither is past the merchant's latest posting, so later ones change no page."""
    first, last = period_of(request)
    opens, closes = start_of(first, zone), start_of(last + DAY, zone)
    latest = (await entries.read_accounts(tx, [request.merchant_id])).last
    return min(opens, latest), min(closes, latest)


def _amounts(debits: Iterable[tuple[str, int]]) -> Statement.Amounts:
    parts = {f"{account.removeprefix('merchant_')}_cents": -cents for account, cents in debits}
    return Statement.Amounts(total_cents=sum(parts.values()), **parts)
