"""The routes. They are at the root, as GoCardless's SDK drops any path in its base URL."""

from collections.abc import Awaitable, Callable
from email.utils import formatdate
from functools import partial
from time import time
from typing import Any, Final

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sparelane.runtime.database import Database, Tx
from sparelane_sandbox.controls import Panel
from sparelane_sandbox.gocardless import mandates, page, payouts
from sparelane_sandbox.gocardless import protocol as api
from sparelane_sandbox.gocardless.payments import Payments, find, find_one
from sparelane_sandbox.gocardless.store import NAME
from sparelane_sandbox.handlers import Provider
from sparelane_sandbox.http import Endpoint, has_key, json
from sparelane_sandbox.store import PAYMENTS

_VERSION: Final = "2015-07-06"
# By the name of the simulator: a mandate's new status, and the event's action.
_MANDATE_SCENARIOS: Final = {
    "mandate_suspended_by_payer": ("suspended_by_payer", "suspended_by_payer"),
    "mandate_activated": ("active", "active"),
    "mandate_expired": ("expired", "expired"),
    "mandate_failed": ("failed", "failed"),
}
_PAYOUT_SCENARIOS: Final = {"payout_bounced": "bounced", "payout_retried": "paid"}


class _Resource(api.Strict):
    resource: api.Words


class _Scenario(api.Strict):
    links: _Resource


def routes(database: Database, provider: Provider, panel: Panel, key: str, url: str) -> list[Route]:
    payments, transact = Payments(database, provider), database.transact

    def within(handle: Callable[[Request, Tx], Awaitable[Response]]) -> Endpoint:
        return lambda request: transact(partial(handle, request))

    def creating(name: str, shape: type[Any], handle: Callable[..., Any]) -> Route:
        async def create(request: Request) -> Response:
            asked = await api.read_body(request, name, shape)
            return await within(partial(handle, asked))(request)

        return route("POST", f"/{name}", create)

    async def cancel_mandate(request: Request) -> Response:
        token, c = request.path_params["id"], PAYMENTS.c
        answer = await transact(partial(mandates.change_mandate, token, "cancelled", "cancelled"))
        unfinished = (c.token == token, c.kind == "charge", c.status == "pending")
        for charge in await transact(lambda tx: find(tx, *unfinished)):
            await payments.withdraw(charge)
        return answer

    async def simulate(request: Request) -> Response:
        name = request.path_params["id"]
        wanted = (await api.read_body(request, "data", _Scenario)).links.resource
        if name in _MANDATE_SCENARIOS:
            await transact(partial(mandates.change_mandate, wanted, *_MANDATE_SCENARIOS[name]))
        elif name in _PAYOUT_SCENARIOS:
            await transact(partial(payouts.turn, _PAYOUT_SCENARIOS[name], wanted))
        elif name == "payment_chargeback_cancelled":
            # The books decide it as a dispute that has been contested.
            dispute_id = (await transact(partial(find_one, "charge", wanted))).dispute_id
            found = await provider.answer_dispute(dispute_id, "submit", name, wire=NAME)
            if not found or found[1].state != "under_review":
                raise api.wrong_state("no_open_chargeback")
        else:
            raise api.misuse("resource_not_found", 404)
        return json({"scenario_simulators": {"id": name}})

    def route(method: str, path: str, endpoint: Endpoint) -> Route:
        async def guarded(request: Request) -> Response:
            try:
                _admit(request, panel, key)
                response = await endpoint(request)
            except api.ApiError as error:
                response = error.respond()
            if limit := panel.controls.rate_limit_per_second:
                response.headers["ratelimit-limit"] = str(limit)
                response.headers["ratelimit-remaining"] = str(panel.calls_left)
                response.headers["ratelimit-reset"] = formatdate(time() + 1, usegmt=True)
            return response

        return Route(path, guarded, methods=[method])

    return [
        route("POST", "/payments", payments.create_payment),
        route("GET", "/payments", partial(payments.list_all, "charge")),
        route("GET", "/payments/{id}", partial(payments.get, "charge")),
        route("POST", "/payments/{id}/actions/cancel", payments.cancel),
        route("POST", "/refunds", payments.create_refund),
        route("GET", "/refunds", partial(payments.list_all, "refund")),
        route("GET", "/refunds/{id}", partial(payments.get, "refund")),
        route("GET", "/events", payments.list_events),
        route("GET", "/payouts", within(payouts.list_payouts)),
        route("GET", "/payouts/{id}", within(payouts.get_payout)),
        route("GET", "/payout_items", within(payouts.list_items)),
        creating("billing_requests", mandates.NewRequest, mandates.create_request),
        route("GET", "/billing_requests/{id}", within(mandates.get_request)),
        route("POST", "/billing_requests/{id}/actions/cancel", within(mandates.cancel_request)),
        creating("billing_request_flows", mandates.NewFlow, partial(mandates.create_flow, url)),
        route("POST", "/mandates/{id}/actions/cancel", cancel_mandate),
        route("POST", "/scenario_simulators/{id}/actions/run", simulate),
        Route(f"{mandates.PAGES}/{{id}}", partial(page.serve, database), methods=["GET", "POST"]),
    ]


def _admit(request: Request, panel: Panel, key: str) -> None:
    if panel.controls.outage:
        raise api.ApiError(503, "gocardless", "service_unavailable")
    if not has_key(request, key):
        raise api.misuse("access_token_not_found", 401)
    if (version := request.headers.get("gocardless-version")) != _VERSION:
        raise api.misuse("version_not_found" if version else "missing_version_header")
    if not panel.admit_call():
        raise api.misuse("rate_limit_exceeded", 429)
    if "\0" in request.path_params.get("id", ""):
        raise api.misuse("resource_not_found", 404)
