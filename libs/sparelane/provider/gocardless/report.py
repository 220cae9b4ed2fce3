"""GoCardless's payouts as the report: each one's items, page by page, and then the payout."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Final

import msgspec

from sparelane.calendar import SYDNEY, at_hour
from sparelane.money import CURRENCY
from sparelane.payments.v1.payments_pb2 import DisputeNews, Observation
from sparelane.provider.adapter import Report
from sparelane.provider.gocardless.api import Api, Fault, Page, timestamp
from sparelane.provider.gocardless.objects import Event, Payout, PayoutItem
from sparelane.provider.gocardless.options import Options
from sparelane.provider.gocardless.readings import digest

# By an item's type and whether it is a credit: the kind and state of its line.
_MOVEMENTS: Final[Mapping[tuple[str, bool], tuple[str, str]]] = {
    ("payment_paid_out", True): ("charge", "succeeded"),
    ("payment_failed", False): ("charge", "returned"),
    ("payment_charged_back", False): ("charge", "disputed"),
    ("payment_charged_back", True): ("charge", "disputed"),
    ("payment_refunded", False): ("refund", "succeeded"),
    ("refund_funds_returned", True): ("refund", "bounced"),
}
_FEES: Final = ("gocardless_fee", "app_fee", "surcharge_fee")


class _Reading(msgspec.Struct):
    """How far a payout's items have been read. They have no ids, so their places name them."""

    payout: Payout
    after: str = ""
    count: int = 0
    # What the items come to, and what their lines do in whole cents.
    exact_cents: Decimal = Decimal(0)
    booked_cents: int = 0


class _Cursor(msgspec.Struct):
    # When the first and the last payout that were read were made, and those read of that instant.
    first_at: datetime | None = None
    since: datetime | None = None
    done: list[str] = []
    reading: _Reading | None = None
    # The later payouts that have been listed, newest first.
    unread: list[str] = []
    # Until their money is back: payments whose chargeback was cancelled, and refunds that failed.
    won: set[str] = set()
    failed: set[str] = set()
    last_failed_at: datetime | None = None
    # Those last seen bounced, which GoCardless may send again, and how often any has turned.
    bounced: list[str] = []
    turns: int = 0


async def read_report(api: Api, name: str, options: Options, position: str) -> Report:
    cursor = _Cursor(since=options.payouts_from)
    if position:
        cursor = msgspec.json.decode(position, type=_Cursor)
    reading = cursor.reading or await _next_payout(api, cursor)
    told = await (_read_on(api, cursor, reading) if reading else _follow_bounces(api, cursor))
    for payout, line in told:
        line.provider, line.source, line.currency = name, "statement", payout.currency
        line.digest = digest(line.SerializeToString(deterministic=True))
        line.effective_at.FromDatetime(payout.created_at)
        # Merchants are paid from the bank account, so the money has to be there first.
        if payout.arrival_date:
            line.eligible_at.FromDatetime(at_hour(payout.arrival_date, 0, SYDNEY))
        if options.settles_to == "merchant":
            (line.merchant_id,), line.payout_reference = options.merchants, payout.id
    lines = [line for _, line in told]
    return Report(
        lines, msgspec.json.encode(cursor, order="deterministic").decode(), is_last=reading is None
    )


async def _next_payout(api: Api, cursor: _Cursor) -> _Reading | None:
    if not cursor.unread:
        query = {"currency": CURRENCY, **_from(cursor.since)}
        listed = [(p.created_at, p.id) async for p in api.each("payouts", query, Payout)]
        cursor.unread = [name for _, name in sorted(listed)[::-1] if name not in cursor.done]
    if not cursor.unread:
        return None
    oldest = await api.get("payouts", cursor.unread[-1], Payout)
    if oldest.status == "pending":
        return None
    if oldest.status not in ("paid", "bounced"):
        raise Fault(200, f"payout {oldest.id} has the unknown status {oldest.status[:40]!r}")
    cursor.unread.pop()
    query = {
        "resource_type": "payments",
        "action": "chargeback_cancelled",
        "created_at[lte]": timestamp(oldest.created_at),
        **_from(cursor.first_at and cursor.since),
    }
    cursor.won |= {each.links.payment or "" async for each in api.each("events", query, Event)}
    return _Reading(oldest)


def _from(at: datetime | None) -> dict[str, str]:
    return {"created_at[gte]": timestamp(at)} if at else {}


async def _note_failed_refunds(api: Api, cursor: _Cursor) -> None:
    """A refund's item says only that its money was deducted, which is so even if it bounced."""
    query = {"resource_type": "refunds", "action": "failed", **_from(cursor.last_failed_at)}
    events = [each async for each in api.each("events", query, Event)]
    cursor.failed |= {each.links.refund or "" for each in events}
    cursor.last_failed_at = max((e.created_at for e in events), default=cursor.last_failed_at)


async def _read_on(
    api: Api, cursor: _Cursor, reading: _Reading
) -> list[tuple[Payout, Observation]]:
    payout = reading.payout
    try:
        page = await api.page("payout_items", {"payout": payout.id}, PayoutItem, reading.after)
    except Fault as fault:
        if fault.http_status != 410:
            raise
        # Items are kept for six months. What they would have explained goes to suspense.
        page = Page([], "")
    if any(item.links.refund for item in page.rows):
        await _note_failed_refunds(api, cursor)
    lines = _item_lines(reading, page.rows, cursor)
    credited = {line.reference for line in lines if line.net_cents > 0 and line.state != "fee"}
    cursor.won -= credited
    cursor.failed -= credited
    reading.after, reading.count = page.after, reading.count + len(page.rows)
    reading.exact_cents += sum(item.amount for item in page.rows)
    reading.booked_cents += sum(line.net_cents for line in lines)
    cursor.reading = reading
    if not page.after:
        lines += _closing_lines(reading)
        same_instant = cursor.done if cursor.since == payout.created_at else []
        cursor.since, cursor.done = payout.created_at, [*same_instant, payout.id]
        cursor.first_at, cursor.reading = cursor.first_at or payout.created_at, None
        if payout.status == "bounced":
            lines.append(_turn(cursor, payout))
    return [(payout, line) for line in lines]


def _item_lines(
    reading: _Reading, items: Sequence[PayoutItem], cursor: _Cursor
) -> list[Observation]:
    """A fee loses its fraction of a cent, so that no merchant pays more than cost.

    It is folded into the line that it is for, if that is on the same page: a surcharge into the
    failure or chargeback, and any other into the settlement.
    """
    lines = [
        _item_line(f"{reading.payout.id}/{place}", item, cursor)
        for place, item in enumerate(items, reading.count)
    ]
    charges = (line for line in lines if line.kind == "charge" and line.state != "fee")
    bearers = {(line.reference, line.state != "succeeded"): line for line in charges}
    kept = []
    for line in lines:
        bearer = bearers.get((line.reference, line.code == "surcharge_fee"))
        if line.state == "fee" and bearer and line.fee_cents > 0:
            bearer.fee_cents += line.fee_cents
            bearer.net_cents += line.net_cents
        elif line.net_cents or line.state != "fee":
            kept.append(line)
    return kept


def _item_line(name: str, item: PayoutItem, cursor: _Cursor) -> Observation:
    cents, links = int(item.amount), item.links
    kind, state = _MOVEMENTS.get((item.type, cents > 0), ("", "unrecognised"))
    reference = links.refund or links.payment or name
    line = Observation(event_id=name, code=item.type, reference=reference, net_cents=cents)
    if item.type in _FEES and reference != name:
        line.kind, line.state = "refund" if links.refund else "charge", "fee"
        line.fee_cents = -cents
        return line
    if item.type == "payment_paid_out" and links.payment in cursor.won:
        state = "disputed"
    if kind == "refund" and links.refund in cursor.failed:
        state = "bounced"
    line.kind, line.state = kind, state
    if state == "disputed":
        turn = "won" if cents > 0 else "opened"
        line.dispute.CopyFrom(DisputeNews(reference=reference, state=turn, amount_cents=abs(cents)))
    else:
        line.amount_cents = abs(cents)
    return line


def _closing_lines(reading: _Reading) -> Iterator[Observation]:
    """GoCardless rounds only the total. The payout's own line bears the fractions, as its fee."""
    payout, booked_cents = reading.payout, reading.booked_cents
    gap = payout.amount - reading.exact_cents
    if abs(gap) > Decimal("0.5"):
        cents = round(gap)
        booked_cents += cents
        yield Observation(
            event_id=f"{payout.id}/rest",
            state="unrecognised",
            code="unexplained_amount",
            reference=payout.id,
            amount_cents=abs(cents),
            net_cents=cents,
        )
    line = _sweep(payout.id, payout, "succeeded", -booked_cents)
    line.fee_cents = booked_cents - payout.amount
    yield line


async def _follow_bounces(api: Api, cursor: _Cursor) -> list[tuple[Payout, Observation]]:
    """A payout can bounce days after it was read as paid, and be paid again after that."""
    if not (cursor.first_at and cursor.since):
        return []
    query = {
        "currency": CURRENCY,
        "status": "bounced",
        "created_at[gte]": timestamp(cursor.first_at),
        "created_at[lte]": timestamp(cursor.since),
    }
    bounced = {each.id: each async for each in api.each("payouts", query, Payout)}
    read = (p for p in bounced.values() if p.created_at < cursor.since or p.id in cursor.done)
    turned = [each for each in read if each.id not in cursor.bounced]
    for gone in [each for each in cursor.bounced if each not in bounced]:
        if (payout := await api.get("payouts", gone, Payout)).status == "paid":
            turned.append(payout)
    return [(payout, _turn(cursor, payout)) for payout in turned]


def _turn(cursor: _Cursor, payout: Payout) -> Observation:
    cursor.turns += 1
    name = f"{payout.id}/turn_{cursor.turns}"
    if payout.status == "bounced":
        cursor.bounced.append(payout.id)
        return _sweep(name, payout, "returned", payout.amount)
    cursor.bounced.remove(payout.id)
    return _sweep(name, payout, "succeeded", -payout.amount)


def _sweep(name: str, payout: Payout, state: str, net_cents: int) -> Observation:
    return Observation(
        kind="sweep",
        state=state,
        event_id=name,
        code="bounced" if state == "returned" else "paid",
        reference=payout.id,
        bank_reference=payout.reference or "",
        amount_cents=payout.amount,
        net_cents=net_cents,
    )
