"""Adds, changes and reads merchants' endpoints."""

from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any, Final

from sparelane.ids import new_id
from sparelane.messages import to_message
from sparelane.notifier.v1 import webhooks_pb2 as pb
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import SETTINGS
from sparelane.runtime.reads import get, is_owned, page
from sparelane.runtime.writes import Command
from sparelane_notifier.webhooks.catalogue import EVERYTHING, check_filters
from sparelane_notifier.webhooks.signing import Keyring
from sparelane_notifier.webhooks.store import ENDPOINTS, Endpoint
from sparelane_notifier.webhooks.targets import check_url

ENDPOINTS_MAX: Final = 10
OVERLAP_HOURS: Final = 24

# The endpoint as it now is, and its secret if that is new.
Changed = tuple[Endpoint, str | None]
Results = list[pb.WebhookEndpoint | Refusal]


def _message(endpoint: Endpoint, secret: str | None = None) -> pb.WebhookEndpoint:
    return to_message(pb.WebhookEndpoint, endpoint, secret=secret)


class Endpoints:
    def __init__(self, keyring: Keyring, *, sandbox: bool) -> None:
        self._keyring = keyring
        self._sandbox = sandbox

    async def create(self, tx: Tx, requests: list[pb.CreateWebhookEndpointRequest]) -> Results:
        # The lock makes rivals take turns at counting.
        merchants = await SETTINGS.by_id(tx, (each.merchant_id for each in requests), lock=True)
        theirs = await ENDPOINTS.having(tx, "merchant_id", merchants)
        counts = Counter(endpoint.merchant_id for endpoint in theirs)
        added = []

        def add(request: pb.CreateWebhookEndpointRequest) -> pb.WebhookEndpoint | Refusal:
            if request.merchant_id not in merchants:
                detail = f"merchant_id: there is no merchant {request.merchant_id!r}."
                return Refusal("INVALID_ARGUMENT", "UNKNOWN_MERCHANT", detail)
            if refusal := self._check(request):
                return refusal
            if counts[request.merchant_id] >= ENDPOINTS_MAX:
                detail = f"A merchant may have {ENDPOINTS_MAX} endpoints. Delete one first."
                return Refusal("FAILED_PRECONDITION", "TOO_MANY_ENDPOINTS", detail)
            counts[request.merchant_id] += 1
            secret, sealed = self._keyring.new_secret()
            endpoint = Endpoint(
                id=new_id("whe"),
                merchant_id=request.merchant_id,
                url=request.url,
                description=request.description,
                event_types=tuple(request.event_types) or (EVERYTHING,),
                sealed_secret=sealed,
                created_at=tx.now,
            )
            added.append(endpoint)
            return _message(endpoint, secret)

        results = list(map(add, requests))
        await ENDPOINTS.insert(tx, added)
        return results

    def update(
        self, endpoint: Endpoint, request: pb.UpdateWebhookEndpointRequest, now: datetime
    ) -> Changed | Refusal:
        described = request if request.HasField("description") else endpoint
        updated = replace(
            endpoint,
            url=request.url or endpoint.url,
            description=described.description,
            event_types=tuple(request.event_types) or endpoint.event_types,
        )
        return self._check(request) or (updated, None)

    def rotate(
        self, endpoint: Endpoint, request: pb.RotateWebhookSecretRequest, now: datetime
    ) -> Changed:
        hours = request.overlap_hours if request.HasField("overlap_hours") else OVERLAP_HOURS
        secret, sealed = self._keyring.new_secret()
        rotated = replace(
            endpoint,
            sealed_secret=sealed,
            sealed_old_secret=endpoint.sealed_secret,
            old_secret_expires_at=now + timedelta(hours=hours),
        )
        return rotated, secret

    def _check(
        self, request: pb.CreateWebhookEndpointRequest | pb.UpdateWebhookEndpointRequest
    ) -> Refusal | None:
        bad_url = check_url(request.url, sandbox=self._sandbox) if request.url else None
        return bad_url or check_filters("event_types", request.event_types)


def disable(endpoint: Endpoint, request: object, now: datetime) -> Changed:
    return replace(endpoint, state="DISABLED", reason="DISABLED_BY_MERCHANT"), None


def enable(endpoint: Endpoint, request: object, now: datetime) -> Changed:
    return replace(endpoint, state="ENABLED", reason=""), None


def delete(endpoint: Endpoint, request: object, now: datetime) -> Changed:
    return replace(endpoint, state="DELETED", reason=""), None


async def apply(
    decide: Callable[[Endpoint, Any, datetime], Changed | Refusal],
    tx: Tx,
    commands: list[Command[Any]],
) -> Results:
    loaded = await ENDPOINTS.by_id(tx, (each.request.id for each in commands), lock=True)
    endpoints = dict(loaded)

    def change(request: Any) -> pb.WebhookEndpoint | Refusal:
        endpoint = endpoints.get(request.id)
        if not is_owned(endpoint, request.merchant_id):
            return not_found("endpoint", request.id)
        if isinstance(changed := decide(endpoint, request, tx.now), Refusal):
            return changed
        endpoints[request.id] = changed[0]
        if changed[0].state == "DELETED":
            del endpoints[request.id]
        return _message(*changed)

    results = [change(command.request) for command in commands]
    await ENDPOINTS.save(tx, endpoints, loaded=loaded)
    return results


async def get_endpoint(tx: Tx, request: pb.GetWebhookEndpointRequest) -> pb.WebhookEndpoint:
    return _message(await get(tx, ENDPOINTS, "endpoint", request.id, request.merchant_id))


async def list_endpoints(
    tx: Tx, request: pb.ListWebhookEndpointsRequest
) -> pb.ListWebhookEndpointsResponse:
    endpoints, cursor = await page(tx, ENDPOINTS, request)
    return pb.ListWebhookEndpointsResponse(data=map(_message, endpoints), next_cursor=cursor)
