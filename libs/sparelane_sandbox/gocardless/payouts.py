"""GoCardless's payouts: this wire's lines, swept to the bank once a banking day."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any, Final

import sqlalchemy as sa
from msgspec import Meta
from starlette.requests import Request
from starlette.responses import Response

from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Condition
from sparelane_sandbox import store, terms
from sparelane_sandbox.gocardless import protocol as api
from sparelane_sandbox.gocardless.objects import Json
from sparelane_sandbox.gocardless.store import NAME, PAYOUTS, Payout, make_id
from sparelane_sandbox.http import json
from sparelane_sandbox.records import Line
from sparelane_sandbox.store import REPORT

_ITEMS_KEPT: Final = timedelta(days=183)
_TYPES: Final = {
    ("charge", "succeeded"): "payment_paid_out",
    ("charge", "returned"): "payment_failed",
    ("charge", "disputed"): "payment_charged_back",
    ("refund", "succeeded"): "payment_refunded",
    ("refund", "returned"): "refund_funds_returned",
}


class _Filters(api.DatedQuery, kw_only=True):
    currency: api.Words = "AUD"
    status: api.Words = ""


class _ItemFilters(api.Query, kw_only=True):
    payout: api.Words
    # A line's number, and the item's among those of that line.
    after: Annotated[str, Meta(pattern=r"^([0-9]{1,18}-[01])?$")] = ""


def _items(line: Line) -> Iterator[tuple[str, int]]:
    """Each one's type, and its amount in tenths of a cent."""
    if moved_cents := line.net_cents + line.fee_cents:
        won = line.dispute_state == "won"
        yield "payment_paid_out" if won else _TYPES[line.kind, line.status], moved_cents * 10
    fee_tenths = line.fee_cents * 10
    is_settlement = (line.kind, line.status) == ("charge", "succeeded")
    if is_settlement and line.fee_cents == line.amount_cents // 100:
        # The books keep the whole cents of 1%. The payout's own line gathers the rest.
        fee_tenths = line.amount_cents // 10
    if fee_tenths:
        yield "gocardless_fee" if is_settlement else "surcharge_fee", -fee_tenths


def _carried(*where: Condition) -> sa.Select[Any]:
    return REPORT.query(REPORT.c.provider == NAME, REPORT.c.kind != "sweep", *where)


def _sweep(payout: Payout, tx: Tx, *, fee_cents: int = 0) -> Line:
    paid = payout.status == "paid"
    return Line(
        provider=NAME,
        kind="sweep",
        status="succeeded" if paid else "returned",
        id=payout.id,
        payment_id="",
        merchant_id="",
        amount_cents=payout.amount_cents,
        fee_cents=fee_cents,
        net_cents=(-payout.amount_cents if paid else payout.amount_cents) - fee_cents,
        currency="AUD",
        booked_at=tx.now,
    )


async def _pay_out(tx: Tx) -> None:
    """Made when first asked for, which saves the clock a step a day. A debt waits for credits."""
    await tx.lock([NAME])
    latest = sa.select(PAYOUTS.sql).order_by(PAYOUTS.c.first_line.desc()).limit(1)
    last, today = next(iter(await PAYOUTS.fetch(tx, latest)), None), terms.sydney_date(tx.now)
    if not terms.is_banking_day(today) or (last and terms.sydney_date(last.created_at) == today):
        return
    lines = await REPORT.fetch(tx, _carried(REPORT.c.sequence > (last.last_line if last else 0)))
    cents = (sum(tenths for line in lines for _, tenths in _items(line)) + 5) // 10
    if cents <= 0:
        return
    rounding_cents = sum(line.net_cents for line in lines) - cents
    payout = Payout(
        id=make_id("PO"),
        amount_cents=cents,
        fee_cents=sum(line.fee_cents for line in lines) + rounding_cents,
        created_at=tx.now.replace(microsecond=0),
        first_line=lines[0].sequence,
        last_line=lines[-1].sequence,
    )
    await PAYOUTS.insert(tx, [payout])
    await store.append_lines(tx, [_sweep(payout, tx, fee_cents=rounding_cents)])


async def turn(status: str, payout_id: str, tx: Tx) -> None:
    """Bounces a payout, or pays it again."""
    payout = api.only(await PAYOUTS.lock(tx, PAYOUTS.c.id == payout_id))
    if payout.status == status:
        raise api.wrong_state(f"payout_already_{status}")
    await PAYOUTS.update(tx, [payout := replace(payout, status=status)])
    await store.append_lines(tx, [_sweep(payout, tx)])


def _object(payout: Payout) -> Json:
    return {
        "id": payout.id,
        "amount": payout.amount_cents,
        "deducted_fees": payout.fee_cents,
        "currency": "AUD",
        "status": payout.status,
        "payout_type": "merchant",
        "reference": f"SANDBOX-{payout.id[-8:]}",
        "created_at": api.timestamp(payout.created_at),
        "arrival_date": terms.sydney_date(payout.created_at),
    }


async def get_payout(request: Request, tx: Tx) -> Response:
    found = await PAYOUTS.select(tx, PAYOUTS.c.id == request.path_params["id"])
    return json({"payouts": _object(api.only(found))})


async def list_payouts(request: Request, tx: Tx) -> Response:
    asked = api.read_query(request, _Filters)
    await _pay_out(tx)
    query = sa.select(PAYOUTS.sql).where(*asked.conditions(PAYOUTS.sql, status=asked.status))
    query = query.order_by(PAYOUTS.c.id.desc()).limit(asked.limit + 1)
    rows = await PAYOUTS.fetch(tx, query) if asked.currency == "AUD" else []
    return api.page("payouts", rows, asked.limit, lambda p: p.id, [_object(p) for p in rows])


async def list_items(request: Request, tx: Tx) -> Response:
    asked = api.read_query(request, _ItemFilters)
    payout = api.only(await PAYOUTS.select(tx, PAYOUTS.c.id == asked.payout))
    if tx.now - payout.created_at > _ITEMS_KEPT:
        raise api.misuse("payout_items_archived", 410)
    after = tuple(map(int, asked.after.split("-"))) if asked.after else (0, 0)
    within = REPORT.c.sequence.between(max(payout.first_line, after[0]), payout.last_line)
    items = [
        (f"{line.sequence}-{number}", _item_object(line, *item))
        for line in await REPORT.fetch(tx, _carried(within).limit(asked.limit + 2))
        for number, item in enumerate(_items(line))
        if (line.sequence, number) > after
    ]
    shown = [item for _, item in items]
    return api.page("payout_items", items, asked.limit, lambda item: item[0], shown)


def _item_object(line: Line, kind: str, tenths: int) -> Json:
    whole, tenth = divmod(abs(tenths), 10)
    return {
        "type": kind,
        "amount": f"{'-' if tenths < 0 else ''}{whole}.{tenth}",
        "taxes": [],
        "links": {"payment" if line.kind == "charge" else "refund": line.id},
    }
