"""Billing requests, the page at which a payer fulfils one, and changes to mandates."""

import secrets
from datetime import timedelta
from typing import Annotated, Final, Literal

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane_sandbox.behaviours import token_name
from sparelane_sandbox.gocardless import protocol as api
from sparelane_sandbox.gocardless.objects import Json, event_object
from sparelane_sandbox.gocardless.protocol import Strict
from sparelane_sandbox.gocardless.store import (
    BILLING_REQUESTS,
    FLOWS,
    KEY_LIFETIME,
    MANDATES,
    NAME,
    BillingRequest,
    Flow,
    Mandate,
    make_id,
)
from sparelane_sandbox.http import json
from sparelane_sandbox.records import Webhook
from sparelane_sandbox.store import WEBHOOKS

PAGES: Final = "/billing/static/flow"
_FLOW_LIFETIME: Final = timedelta(days=7)
_Uri = Annotated[str, msgspec.Meta(max_length=2000, pattern=r"^https?://[!-~]+$")]


class _Constraints(Strict):
    max_amount_per_payment: api.Cents


class _MandateRequest(Strict, kw_only=True):
    scheme: Literal["becs", "pay_to"] = "becs"
    currency: Literal["AUD"] = "AUD"
    constraints: _Constraints | None = None


class NewRequest(Strict, kw_only=True):
    mandate_request: _MandateRequest
    metadata: api.Metadata = msgspec.field(default_factory=dict)


class _RequestLink(Strict):
    billing_request: api.Words


class NewFlow(Strict, kw_only=True):
    links: _RequestLink
    redirect_uri: _Uri = ""
    exit_uri: _Uri = ""


def _request_response(found: BillingRequest, status: int = 200) -> Response:
    shown: Json = {
        "id": found.id,
        "created_at": api.timestamp(found.created_at),
        "status": found.status,
        "mandate_request": {"scheme": found.scheme, "currency": "AUD"},
        "links": {},
        "resources": {},
    }
    if found.mandate_id:
        shown["links"]["mandate_request_mandate"] = found.mandate_id
        shown["resources"]["customer_bank_account"] = {"account_number_ending": "56"}
    return json({"billing_requests": shown}, status)


async def create_request(asked: NewRequest, request: Request, tx: Tx) -> Response:
    key, terms, c = api.read_key(request), asked.mandate_request, BILLING_REQUESTS.c
    await tx.lock([key])
    if used := await BILLING_REQUESTS.select(
        tx, c.key == key, c.created_at > tx.now - KEY_LIFETIME
    ):
        raise api.conflict(used[0].id)
    if (terms.scheme == "pay_to") != (terms.constraints is not None):
        raise api.invalid("constraints", "invalid_value", "are for PayTo, which needs them")
    made = BillingRequest(id=make_id("BRQ"), key=key, scheme=terms.scheme, created_at=tx.now)
    await BILLING_REQUESTS.insert(tx, [made])
    return _request_response(made, 201)


async def _lock_request(tx: Tx, wanted: str) -> BillingRequest:
    return api.only(await BILLING_REQUESTS.lock(tx, BILLING_REQUESTS.c.id == wanted))


async def _lock_pending(tx: Tx, wanted: str) -> BillingRequest:
    if (found := await _lock_request(tx, wanted)).status != "pending":
        raise api.wrong_state(f"billing_request_{found.status}")
    return found


async def get_request(request: Request, tx: Tx) -> Response:
    return _request_response(await _lock_request(tx, request.path_params["id"]))


async def cancel_request(request: Request, tx: Tx) -> Response:
    cancelled = replace(await _lock_pending(tx, request.path_params["id"]), status="cancelled")
    await BILLING_REQUESTS.update(tx, [cancelled])
    return _request_response(cancelled)


async def create_flow(own_url: str, asked: NewFlow, request: Request, tx: Tx) -> Response:
    flow = Flow(
        id=f"BRF{secrets.token_hex(16).upper()}",
        billing_request_id=(await _lock_pending(tx, asked.links.billing_request)).id,
        redirect_uri=asked.redirect_uri,
        expires_at=tx.now + _FLOW_LIFETIME,
    )
    await FLOWS.insert(tx, [flow])
    shown = {
        "id": flow.id,
        "authorisation_url": f"{own_url}{PAGES}/{flow.id}",
        "expires_at": api.timestamp(flow.expires_at),
        "links": {"billing_request": flow.billing_request_id},
    }
    return json({"billing_request_flows": shown}, 201)


async def open_flow(flow_id: str, tx: Tx) -> tuple[Flow, BillingRequest] | None:
    for flow in await FLOWS.select(tx, FLOWS.c.id == flow_id, FLOWS.c.expires_at > tx.now):
        if (found := await _lock_request(tx, flow.billing_request_id)).status == "pending":
            return flow, found
    return None


async def fulfil(tx: Tx, found: BillingRequest, token: str) -> None:
    await BILLING_REQUESTS.update(tx, [replace(found, status="fulfilled", mandate_id=token)])
    await _keep(tx, Mandate(id=token, scheme=found.scheme))
    await _announce(tx, "billing_request", found.id, "fulfilled")


async def change_mandate(token: str, status: str, action: str, tx: Tx) -> Response:
    if token_name(token) == "invalid_token":
        raise api.misuse("resource_not_found", 404)
    before = (await MANDATES.by_id(tx, [token], lock=True)).get(token, Mandate(id=token))
    if before.status == status:
        raise api.wrong_state(f"mandate_already_{status}")
    await _keep(tx, replace(before, status=status))
    await _announce(tx, "mandate", token, action)
    return json({"mandates": {"id": token, "status": status, "scheme": before.scheme or None}})


async def _keep(tx: Tx, mandate: Mandate) -> None:
    latest = "(id) DO UPDATE SET scheme = excluded.scheme, status = excluded.status"
    await MANDATES.insert(tx, [mandate], on_conflict=latest)


async def _announce(tx: Tx, link: str, linked: str, action: str) -> None:
    event = event_object(make_id("EV"), link, linked, action, tx.now)
    body = msgspec.json.encode(event)
    webhook = Webhook(
        provider=NAME, event_id=event["id"], subject_id=linked, body=body, due_at=tx.now
    )
    await WEBHOOKS.insert(tx, [webhook])
