"""The platform's own bank account, and the provider's sweeps into it."""

from datetime import date, datetime
from functools import partial
from typing import Annotated, Final

import msgspec
import sqlalchemy as sa
from starlette.requests import Request
from starlette.responses import Response

from sparelane.ids import new_id
from sparelane.money import CURRENCY
from sparelane.rows import Row, replace
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.tables import Table, constant
from sparelane.statements.writing import LAYOUTS, BankEntry, Statement
from sparelane_sandbox import faults, store, terms
from sparelane_sandbox.http import error, json
from sparelane_sandbox.records import OWN_WIRE, Controls, Line


class Sweeping(Row):
    provider: str
    due_at: datetime


SWEEPS: Final = Table("sweeps", Sweeping, key=("provider",))
_ENTRIES: Final = Table("bank_entries", BankEntry, key=("number",), serial=True)

_Words = Annotated[str, msgspec.Meta(max_length=140, pattern=r"^[^\x00-\x1f]*\Z")]


class _Posted(msgspec.Struct, forbid_unknown_fields=True):
    amount_cents: Annotated[int, msgspec.Meta(ge=-(10**12), le=10**12)]
    reference: _Words = ""
    text: _Words = ""


class _Period(msgspec.Struct, forbid_unknown_fields=True):
    first: date = msgspec.field(default=date.min, name="from")
    last: date = msgspec.field(default=date.max, name="to")


async def follow_controls(tx: Tx, controls: Controls) -> None:
    if controls.sweep_percent:
        first = Sweeping(provider=OWN_WIRE, due_at=terms.sweep_at(tx.now))
        await SWEEPS.insert(tx, [first], on_conflict="DO NOTHING")
    else:
        await SWEEPS.delete(tx, [OWN_WIRE])


async def sweep(tx: Tx, due: list[Sweeping]) -> None:
    (sweeping,), controls = due, await store.load_controls(tx)
    at, c = sweeping.due_at, store.REPORT.c
    await SWEEPS.update(tx, [replace(sweeping, due_at=terms.sweep_at(at))])
    await store.lock_report(tx)
    own = c.provider == sweeping.provider
    last = await tx.db.scalar(
        sa.select(sa.func.max(c.sequence)).where(own, c.kind == constant("sweep"))
    )
    sums = sa.select(sa.func.sum(c.net_cents), sa.func.sum(c.fee_cents))
    net, fees = (await tx.db.execute(sums.where(own, c.sequence > (last or 0)))).one()

    day = terms.sydney_date(at)
    overcharge = faults.ERROR_CENTS * (controls.statement_faults.get(day) == "wrong_fee")
    if (cents := int(net or 0) * controls.sweep_percent // 100 - overcharge) <= 0:
        return
    line = Line(
        provider=sweeping.provider,
        kind="sweep",
        status="succeeded",
        id=new_id("swp"),
        payment_id="",
        merchant_id="",
        amount_cents=cents,
        fee_cents=overcharge,
        net_cents=-cents - overcharge,
        currency=CURRENCY,
        booked_at=at,
        swept_gross_cents=int(net + fees),
        swept_fee_cents=int(fees) + overcharge,
    )
    await store.append_lines(tx, [line])
    entry = BankEntry(day=day, amount_cents=cents, reference=line.id, text="SANDBOX PROVIDER")
    await _ENTRIES.insert(tx, faults.as_stated(entry, controls))


async def post_entry(database: Database, request: Request) -> Response:
    """A deposit, a fee, or anything else that the bank books today."""
    posted = msgspec.structs.asdict(msgspec.json.decode(await request.body(), type=_Posted))
    await database.transact(
        lambda tx: _ENTRIES.insert(tx, [BankEntry(day=terms.sydney_date(tx.now), **posted)])
    )
    return json(posted)


async def download(database: Database, request: Request) -> Response:
    if not (layout := LAYOUTS.get(request.path_params["format"])):
        return error(404, "not_found")
    period = msgspec.convert(dict(request.query_params), _Period)
    media_type, write = layout
    statement = await database.transact(partial(_read, period))
    return Response("".join(write(statement)), media_type=media_type)


async def _read(period: _Period, tx: Tx) -> Statement:
    c, last = _ENTRIES.c, min(period.last, terms.sydney_date(tx.now))
    opening = await tx.db.scalar(sa.select(sa.func.sum(c.amount_cents)).where(c.day < period.first))
    entries = await _ENTRIES.select(tx, c.day.between(period.first, last))
    closing = int(opening or 0) + sum(entry.amount_cents for entry in entries)
    first = entries[0].day if entries else last
    return Statement(first, last, int(opening or 0), closing, entries)
