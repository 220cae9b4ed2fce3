"""The sandbox's own wire format: the routes under /v1, and its webhooks."""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Final

import msgspec
import standardwebhooks
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sparelane.runtime.database import Database
from sparelane_sandbox import store
from sparelane_sandbox.controls import Panel
from sparelane_sandbox.disputes import Reply
from sparelane_sandbox.handlers import Answer, Provider
from sparelane_sandbox.http import Dropped, Endpoint, error, has_key, json
from sparelane_sandbox.objects import dispute_object, event_object, line_object, payment_object
from sparelane_sandbox.records import OWN_WIRE, Announcement, Kind, Order, Webhook
from sparelane_sandbox.wire import Wire

_KINDS: Final[tuple[Kind, ...]] = ("charge", "payout", "refund")
_ORDER: Final = msgspec.json.Decoder(Order)
_ERRORS: Final = {
    "not_found": (404, "not_found"),
    "key_reused": (422, "idempotency_key_reused"),
    "failed": (500, "internal"),
}


class _Page(msgspec.Struct):
    after: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] = 0
    limit: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1000


class _Evidence(msgspec.Struct):
    evidence: Annotated[str, msgspec.Meta(min_length=1, max_length=50_000, pattern=r"^[^\x00]*$")]


class OwnWire(Wire):
    name = OWN_WIRE

    def __init__(self, secret: str) -> None:
        self._signer = standardwebhooks.Webhook(secret)

    def webhook_body(self, event_id: str, news: Announcement) -> bytes:
        return msgspec.json.encode(event_object(news.payment, news.dispute))

    def sign(self, webhook: Webhook) -> dict[str, str]:
        now = datetime.now(UTC)
        return {
            "webhook-id": webhook.event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(webhook.event_id, now, webhook.body),
        }


def routes(database: Database, provider: Provider, panel: Panel, key: str) -> list[Route]:
    async def create(kind: Kind, request: Request) -> Response:
        order = _ORDER.decode(await request.body())
        return _respond(await provider.call(kind, key_of(request), order))

    async def look_up(kind: Kind, request: Request) -> Response:
        return _respond(await provider.call(kind, key_of(request), "look_up"))

    async def cancel(kind: Kind, request: Request) -> Response:
        return _respond(await provider.call(kind, key_of(request), "cancel"))

    async def dispute(reply: Reply, request: Request) -> Response:
        evidence = ""
        if reply == "submit":
            evidence = msgspec.json.decode(await request.body(), type=_Evidence).evidence
        found = await provider.answer_dispute(key_of(request), reply, evidence)
        return json(dispute_object(*found)) if found else error(404, "not_found")

    async def report(request: Request) -> Response:
        page = msgspec.convert(dict(request.query_params), _Page, strict=False)
        read = partial(store.list_lines, provider=OWN_WIRE, after=page.after, limit=page.limit)
        return json({"data": list(map(line_object, await database.transact(read)))})

    route = partial(guarded_route, panel, key)
    return [
        *(route("POST", f"/v1/{kind}s", partial(create, kind)) for kind in _KINDS),
        *(route("GET", f"/v1/{kind}s/{{key:path}}", partial(look_up, kind)) for kind in _KINDS),
        *(route("POST", f"/v1/{k}s/{{key:path}}/cancel", partial(cancel, k)) for k in _KINDS),
        route("GET", "/v1/disputes/{key}", partial(dispute, "look_up")),
        route("POST", "/v1/disputes/{key}/accept", partial(dispute, "accept")),
        route("POST", "/v1/disputes/{key}/submit", partial(dispute, "submit")),
        route("GET", "/v1/report", report),
    ]


def guarded_route(panel: Panel, key: str, method: str, path: str, endpoint: Endpoint) -> Route:
    async def guarded(request: Request) -> Response:
        if panel.controls.outage:
            return error(503, "unavailable")
        if not has_key(request, key):
            return error(401, "unauthenticated")
        if not panel.admit_call():
            return error(429, "rate_limited")
        return await endpoint(request)

    return Route(path, guarded, methods=[method])


def key_of(request: Request) -> str:
    key: str = request.path_params.get("key") or request.headers.get("idempotency-key", "")
    if not (0 < len(key) <= 255 and key.isprintable()):
        raise msgspec.ValidationError("An Idempotency-Key is 1 to 255 printable characters")
    return key


def _respond(answer: Answer) -> Response:
    if answer.payment:
        return json(payment_object(answer.payment))
    return Dropped() if answer.outcome == "dropped" else error(*_ERRORS[answer.outcome])
