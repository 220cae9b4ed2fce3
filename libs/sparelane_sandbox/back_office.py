"""The routes for tests and audits: the books as they really are, and the controls."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from ipaddress import ip_address
from typing import Final, get_args

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from sparelane.rows import fields_of
from sparelane.runtime.database import Database, Tx
from sparelane_sandbox import bank, store
from sparelane_sandbox.controls import Panel
from sparelane_sandbox.http import JSON, Endpoint, error, has_key, json
from sparelane_sandbox.records import Dispute, Kind, Payment, Text

_PAGE_SIZE: Final = 1000

# A book's entries by id, and what gives those after an id that pass some filters.
_Page = dict[str, dict[str, object]]
_Reader = Callable[[dict[str, str], str, Tx], Awaitable[_Page]]


def routes(database: Database, panel: Panel, wires: Iterable[str], key: str) -> list[Route]:
    async def book(read: _Reader, request: Request) -> Response:
        filters = _filters(request, "merchant_id", "bill_id")
        return StreamingResponse(_stream(database, read, filters), media_type=JSON)

    async def report(request: Request) -> Response:
        return StreamingResponse(_stream(database, _read_lines, {}), media_type=JSON)

    async def providers(request: Request) -> Response:
        return json({"data": list(wires)})

    async def balance(request: Request) -> Response:
        read = partial(store.sum_balance_cents, filters=_filters(request, "provider"))
        return json({"balance_cents": await database.transact(read)})

    async def controls(request: Request) -> Response:
        if request.method == "POST":
            await panel.change(msgspec.json.decode(await request.body(), type=dict[str, object]))
        return json(panel.controls)

    def route(path: str, endpoint: Endpoint, *methods: str) -> Route:
        async def guarded(request: Request) -> Response:
            local = request.client and ip_address(request.client.host).is_loopback
            if local or has_key(request, key):
                return await endpoint(request)
            return error(401, "unauthenticated")

        return Route(path, guarded, methods=methods)

    return [
        *(
            route(f"/books/{kind}s", partial(book, partial(_read_payments, kind)), "GET")
            for kind in get_args(Kind)
        ),
        route("/books/disputes", partial(book, _read_disputes), "GET"),
        route("/books/report", report, "GET"),
        route("/books/providers", providers, "GET"),
        route("/books/balance", balance, "GET"),
        route("/bank/statement.{format}", partial(bank.download, database), "GET"),
        route("/bank/entries", partial(bank.post_entry, database), "POST"),
        route("/controls", controls, "GET", "POST"),
    ]


def _filters(request: Request, *names: str) -> dict[str, str]:
    given = {name: value for name, value in request.query_params.items() if name in names}
    return msgspec.convert(given, dict[str, Text])


async def _stream(
    database: Database, read: _Reader, filters: dict[str, str]
) -> AsyncIterator[bytes]:
    """A transaction a page, so that a slow reader holds no connection."""
    after_id = ""
    yield b'{"data":['
    while page := await database.transact(partial(read, filters, after_id)):
        yield (b"," if after_id else b"") + msgspec.json.encode(list(page.values()))[1:-1]
        after_id = next(reversed(page))
    yield b"]}"


async def _read_payments(kind: Kind, filters: dict[str, str], after_id: str, tx: Tx) -> _Page:
    page = await store.list_payments(
        tx, kind=kind, filters=filters, after_id=after_id, limit=_PAGE_SIZE
    )
    disputes = await store.DISPUTES.by_id(tx, (p.dispute_id for p in page if p.dispute_id))
    return {each.id: _entry(each, disputes.get(each.dispute_id)) for each in page}


async def _read_disputes(filters: dict[str, str], after_id: str, tx: Tx) -> _Page:
    page = await store.list_disputes(tx, filters=filters, after_id=after_id, limit=_PAGE_SIZE)
    charges = await store.find_charges(tx, [each.charge_id for each in page])
    return {each.id: _dispute_entry(each, charges[each.charge_id]) for each in page}


async def _read_lines(filters: dict[str, str], after_id: str, tx: Tx) -> _Page:
    after = store.REPORT.c.sequence > int(after_id or 0)
    page = await store.REPORT.fetch(tx, store.REPORT.query(after).limit(_PAGE_SIZE))
    return {str(line.sequence): fields_of(line) for line in page}


def _dispute_entry(dispute: Dispute, charge: Payment) -> dict[str, object]:
    entry = fields_of(dispute)
    del entry["verdict"], entry["due_at"]
    return entry | {"payment_id": charge.payment_id, "provider": charge.provider}


def _entry(payment: Payment, dispute: Dispute | None) -> dict[str, object]:
    taken_cents = dispute.amount_cents if dispute and dispute.state != "won" else 0
    is_reversed = payment.status == "returned" or taken_cents >= payment.amount_cents
    return {
        "id": payment.reference,
        "payment_id": payment.payment_id,
        "merchant_id": payment.merchant_id,
        "bill_id": payment.bill_id,
        "amount_cents": payment.amount_cents,
        "fee_cents": payment.fee_cents,
        "rail": payment.rail,
        "token": payment.token,
        "provider": payment.provider,
        "status": "reversed" if is_reversed else payment.status,
        "created_at": payment.created_at,
        "updated_at": payment.updated_at,
        "settled_at": payment.settled_at,
        **({"charge_id": payment.charge_reference} if payment.kind == "refund" else {}),
    }
