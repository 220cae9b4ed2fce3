"""The routes, and what Stripe does around each: its key, rate limit and idempotency."""

import hashlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final
from urllib.parse import parse_qsl

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sparelane.ids import new_id
from sparelane.rows import replace
from sparelane.runtime.database import Database
from sparelane_sandbox.controls import Panel
from sparelane_sandbox.handlers import Provider
from sparelane_sandbox.http import JSON, Dropped, has_key, json
from sparelane_sandbox.stripe import checkout, intents, lists, money_out
from sparelane_sandbox.stripe.asking import Asked, Json, Lost, Params, Problem, broken, read_params
from sparelane_sandbox.stripe.records import KEYS, Key, Shelf

_Handler = Callable[[Asked, Any], Awaitable[Json]]

_ENDPOINTS: Final[dict[str, tuple[_Handler, type[Params]]]] = {
    "POST payment_intents": (intents.create, intents.Create),
    "GET payment_intents/{id}": (intents.get, Params),
    "POST payment_intents/{id}/confirm": (intents.confirm, intents.Confirm),
    "POST payment_intents/{id}/cancel": (intents.cancel, intents.Cancel),
    "GET disputes/{id}": (intents.get_dispute, Params),
    "POST disputes/{id}": (intents.contest_dispute, intents.Contest),
    "POST disputes/{id}/close": (intents.close_dispute, Params),
    "POST refunds": (money_out.create_refund, money_out.CreateRefund),
    "GET refunds": (money_out.list_refunds, money_out.ListRefunds),
    "POST transfers": (money_out.create_transfer, money_out.CreateTransfer),
    "GET transfers": (money_out.list_transfers, money_out.ListTransfers),
    "GET transfers/{id}": (money_out.get_transfer, Params),
    "POST transfers/{id}/reversals": (money_out.reverse_transfer, money_out.Labelled),
    "POST payouts": (money_out.create_payout, money_out.CreatePayout),
    "GET payouts": (money_out.list_payouts, money_out.ListPayouts),
    "GET balance_transactions": (lists.list_entries, lists.ListEntries),
    "GET balance_transactions/{id}": (lists.get_entry, Params),
    "POST customers": (checkout.create_customer, money_out.Labelled),
    "POST checkout/sessions": (checkout.create_session, checkout.CreateSession),
    "GET checkout/sessions/{id}": (checkout.get_session, Params),
    "GET mandates/{id}": (checkout.get_mandate, Params),
    "POST payment_methods/{id}/detach": (checkout.detach, Params),
}


def routes(database: Database, provider: Provider, panel: Panel, key: str, url: str) -> list[Route]:
    api = _Api(database, provider, panel, f"sk_test_{key}", f"{url.rstrip('/')}/stripe")
    page = partial(checkout.serve_page, database)
    found = [Route("/stripe/checkout/{id}", page, methods=["GET", "POST"])]
    for endpoint in _ENDPOINTS:
        method, path = endpoint.split()
        found.append(Route(f"/stripe/v1/{path}", partial(api.serve, endpoint), methods=[method]))
    return found


class _Api:
    def __init__(
        self, database: Database, provider: Provider, panel: Panel, key: str, url: str
    ) -> None:
        self._database = database
        self._panel = panel
        self._key = key
        self._shelf = Shelf(database)
        self._ask = partial(Asked, database, self._shelf, provider, url)
        # The sandbox is one process.
        self._running: set[str] = set()

    async def serve(self, endpoint: str, request: Request) -> Response:
        try:
            return await self._serve(endpoint, request)
        except Problem as problem:
            return json(problem.body, problem.status)
        except Lost:
            return Dropped()

    async def _serve(self, endpoint: str, request: Request) -> Response:
        if self._panel.controls.outage:
            raise Problem(503, None, "Stripe is down.")
        if not has_key(request, self._key):
            raise Problem(401, None, "Invalid API key.")
        if not self._panel.admit_call(endpoint):
            raise Problem(429, "rate_limit", "Too many requests.")
        handler, kind = _ENDPOINTS[endpoint]
        thing_id, account = request.path_params.get("id", ""), request.headers.get("stripe-account")
        key = request.headers.get("idempotency-key") or new_id("key")
        if len(key) > 255 or not f"{key}{thing_id}{account}".isprintable():
            raise Problem(400, None, "A key is at most 255 characters. Keys and ids are printable.")
        ask = partial(self._ask, thing_id, account or "")
        if request.method != "POST":
            params = read_params(kind, request.query_params.multi_items())
            return json(await handler(ask(), params))

        fields = parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True)
        params = read_params(kind, fields)
        digest = hashlib.sha256(msgspec.json.encode([request.url.path, sorted(fields)])).digest()
        if (key := f"{account or ''}/{key}") in self._running:
            raise Problem(409, "idempotency_key_in_use", "The key's first request is running.")
        self._running.add(key)
        try:
            stored = await self._shelf.use_key((key, digest))
            if stored.digest != digest:
                message = "A key can be used again only with the same parameters."
                raise Problem(400, None, message, type="idempotency_error")
            if stored.status:
                return Response(stored.body, stored.status, {"Idempotent-Replayed": "true"}, JSON)
            asked = ask(stored.serial)
            response = await self._run(stored, request.url.path, partial(handler, asked, params))
        finally:
            self._running.remove(key)
        return Dropped() if asked.is_dropped else response

    async def _run(self, key: Key, path: str, work: Callable[[], Awaitable[Json]]) -> Response:
        """Keeps the answer under its key, unless the request was refused and did nothing."""

        def fail_at(ending: str) -> None:
            if ending and path.endswith(ending):
                raise broken()

        try:
            fail_at(self._panel.controls.stripe_500_before)
            response = json(await work())
            fail_at(self._panel.controls.stripe_500_after)
        except Problem as problem:
            response = json(problem.body, problem.status)
        if response.status_code in (400, 404):
            await self._database.transact(lambda tx: KEYS.delete(tx, [key.key]))
        else:
            answered = replace(key, status=response.status_code, body=bytes(response.body))
            await self._shelf.keep_answer(answered)
        return response
