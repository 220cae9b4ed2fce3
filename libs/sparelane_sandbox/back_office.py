"""The routes for tests and audits: the books as they really are, and the controls."""

from collections.abc import AsyncIterator
from functools import partial
from ipaddress import ip_address
from typing import Final

import msgspec
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from sparelane.runtime.database import Database
from sparelane_sandbox import store
from sparelane_sandbox.controls import Panel
from sparelane_sandbox.http import JSON, Endpoint, error, has_key, json
from sparelane_sandbox.records import Kind, Payment, Text

_PAGE_SIZE: Final = 1000
_FILTERS: Final = ("merchant_id", "bill_id")


def routes(database: Database, panel: Panel, key: str) -> list[Route]:
    async def book(kind: Kind, request: Request) -> Response:
        given = {name: value for name, value in request.query_params.items() if name in _FILTERS}
        filters = msgspec.convert(given, dict[str, Text])
        return StreamingResponse(_stream(database, kind, filters), media_type=JSON)

    async def refunds(request: Request) -> Response:
        # There is no call that refunds.
        return json({"data": []})

    async def balance(request: Request) -> Response:
        return json({"balance_cents": await database.transact(store.sum_balance_cents)})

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
        route("/books/charges", partial(book, "charge"), "GET"),
        route("/books/payouts", partial(book, "payout"), "GET"),
        route("/books/refunds", refunds, "GET"),
        route("/books/balance", balance, "GET"),
        route("/controls", controls, "GET", "POST"),
    ]


async def _stream(database: Database, kind: Kind, filters: dict[str, str]) -> AsyncIterator[bytes]:
    """A transaction a page, so that a slow reader holds no connection."""
    read = partial(store.list_payments, kind=kind, filters=filters, limit=_PAGE_SIZE)
    after_id = ""
    yield b'{"data":['
    while page := await database.transact(partial(read, after_id=after_id)):
        yield (b"," if after_id else b"") + msgspec.json.encode(list(map(_entry, page)))[1:-1]
        after_id = page[-1].id
    yield b"]}"


def _entry(payment: Payment) -> dict[str, object]:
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
        "status": "reversed" if payment.status in ("returned", "charged_back") else payment.status,
        "created_at": payment.created_at,
        "updated_at": payment.updated_at,
        "settled_at": payment.settled_at,
    }
