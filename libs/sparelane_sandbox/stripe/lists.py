"""Lists, newest first, and the balance transactions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import sqlalchemy as sa

from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Condition, R, Table
from sparelane_sandbox.records import Dispute, Line, Payment
from sparelane_sandbox.store import DISPUTES, PAYMENTS, REPORT
from sparelane_sandbox.stripe import shapes
from sparelane_sandbox.stripe.asking import Asked, Json, Paging, Params, Problem, missing
from sparelane_sandbox.stripe.records import NAME, TRANSFERS, Transfer

_MOVES: Final = ("transferred", "taken_back")


async def page_of(
    tx: Tx,
    table: Table[R],
    place: sa.ColumnElement[Any],
    paging: Paging,
    *where: Condition,
    place_of: Callable[[str], object] = str,
) -> tuple[list[R], bool]:
    """The rows, and whether there are more in the direction of the paging."""
    query = sa.select(table.sql).where(*where).limit(paging.limit + 1)
    if paging.ending_before and paging.starting_after:
        raise Problem(400, "parameters_exclusive", "Give starting_after or ending_before.")
    if paging.ending_before:
        newer = query.where(place > place_of(paging.ending_before)).order_by(place)
        rows = await table.fetch(tx, newer)
        return rows[: paging.limit][::-1], len(rows) > paging.limit
    if paging.starting_after:
        query = query.where(place < place_of(paging.starting_after))
    rows = await table.fetch(tx, query.order_by(place.desc()))
    return rows[: paging.limit], len(rows) > paging.limit


def listing(data: Sequence[Json], has_more: bool) -> Json:
    return {"object": "list", "data": data, "has_more": has_more}


class ListEntries(Paging, kw_only=True):
    currency: str = ""


async def list_entries(asked: Asked, params: ListEntries) -> Json:
    async def read(tx: Tx) -> Json:
        where = [_is_entry()]
        if params.currency:
            where.append(REPORT.c.currency == params.currency.upper())
        lines, has_more = await page_of(
            tx, REPORT, REPORT.c.sequence, params, *where, place_of=_sequence
        )
        return listing(await _entries(tx, lines, "data.source" in params.expand), has_more)

    return await asked.database.transact(read)


async def get_entry(asked: Asked, params: Params) -> Json:
    async def read(tx: Tx) -> list[Json]:
        lines = await REPORT.select(tx, _is_entry(), REPORT.c.sequence == _sequence(asked.id))
        return await _entries(tx, lines, "source" in params.expand)

    for entry in await asked.database.transact(read):
        return entry
    raise missing("balance transaction", asked.id)


def _is_entry() -> Condition:
    """A payout leaves the connected account's balance. The platform sees its transfer and fees."""
    c = REPORT.c
    return (c.provider == NAME) & ((c.kind != "payout") | c.status.in_(_MOVES) | (c.fee_cents != 0))


def _sequence(entry_id: str) -> int:
    digits = entry_id.removeprefix("txn_")
    if not (digits.isdecimal() and len(digits) < 18):
        raise missing("balance transaction", entry_id, 400)
    return int(digits)


async def _entries(tx: Tx, lines: Sequence[Line], expand: bool) -> list[Json]:
    ids = [line.id for line in lines]
    keys = [f"{NAME}/{line.kind}/{line.id}" for line in lines]
    payments = {each.id: each for each in (await PAYMENTS.by_id(tx, keys)).values()}
    transfers = await TRANSFERS.by_id(tx, ids)
    disputes = await DISPUTES.by_id(tx, (line.dispute_id for line in lines))
    entries = []
    for line in lines:
        kind, cents, source = _meaning(line, payments.get(line.id), transfers, disputes)
        at = shapes.seconds(line.booked_at)
        entries.append(
            {
                "id": f"txn_{line.sequence}",
                "object": "balance_transaction",
                "type": kind,
                "amount": cents,
                "fee": line.fee_cents,
                "net": cents - line.fee_cents,
                "currency": line.currency.lower(),
                # The books have a line only once its money has moved.
                "status": "available",
                "created": at,
                "available_on": at,
                "source": source if expand else source and source["id"],
            }
        )
    return entries


def _meaning(
    line: Line,
    payment: Payment | None,
    transfers: Mapping[str, Transfer],
    disputes: Mapping[str, Dispute],
) -> tuple[str, int, Json | None]:
    """Its type, amount and source."""
    cents = line.net_cents + line.fee_cents
    if line.status == "transferred":
        return "transfer", -line.amount_cents, shapes.transfer(transfers[line.id])
    if line.status == "taken_back":
        reversal = shapes.reversal(transfers[line.id], line.booked_at)
        return "transfer_refund", line.amount_cents, reversal
    if line.kind == "sweep":
        money = {"amount": -cents, "currency": line.currency.lower()}
        return "payout", cents, {"id": line.id, "object": "payout", "status": "paid", **money}
    if payment is None:
        return "adjustment", cents, None
    if line.kind == "payout":
        return "adjustment", 0, shapes.payout(payment) | {"object": "transfer"}
    if line.kind == "refund":
        kind = "refund" if payment.rail == "card" else "payment_refund"
        return "refund_failure" if cents > 0 else kind, cents, shapes.refund(payment)
    if line.status in ("returned", "disputed"):
        return "adjustment", cents, shapes.dispute(payment, disputes.get(line.dispute_id))
    kind = "charge" if payment.rail == "card" else "payment"
    # A token may have lent the line another charge's id.
    own = {"sparelane_payment": line.payment_id, "sparelane_merchant": line.merchant_id}
    charge = shapes.charge(payment) | {"metadata": own, "status": "succeeded"}
    return kind if cents else "adjustment", cents, charge
