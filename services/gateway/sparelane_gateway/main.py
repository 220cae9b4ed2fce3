from functools import cache, partial
from typing import Any

import msgspec
from google.protobuf.message import Message
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response

from sparelane.core.v1.runtime_pb2 import ListAuditLogRequest
from sparelane.gateway.v1 import gateway_pb2 as pb
from sparelane.gateway.v1 import keys_pb2
from sparelane.provider.adapter import Reporting
from sparelane.provider.profiles import connect_providers
from sparelane.refusal import Refusal
from sparelane.runtime import contracts
from sparelane.runtime.auth import Caller
from sparelane.runtime.http import serve_http
from sparelane.runtime.incoming import observed
from sparelane.runtime.rpc import Unary
from sparelane.runtime.service import Service
from sparelane_gateway import (
    audit_log,
    keys,
    merchants,
    openapi,
    problems,
    rest,
    sessions,
    settings,
)
from sparelane_gateway.bodies import Admission
from sparelane_gateway.clock import ClockKeeper
from sparelane_gateway.csv_route import with_csv
from sparelane_gateway.redo import REDO
from sparelane_gateway.sandbox_desk import serve_sandbox_desk
from sparelane_gateway.status import serve_status
from sparelane_gateway.upload_route import UploadRoute
from sparelane_gateway.web.routes import add_pages
from sparelane_gateway.web.site import Site
from sparelane_gateway.webhooks import Webhooks


def build(service: Service) -> None:
    service.redo = REDO
    service.write(pb.CreateMerchantRequest, merchants.create_merchants)
    service.read(pb.GetMerchantRequest, merchants.get_merchant)
    service.read(pb.ListMerchantsRequest, merchants.list_merchants)
    site = Site(service)
    _serve_people(service, site.url)
    service.read(pb.GetSettingsRequest, settings.get_settings)
    service.write(pb.UpdateSettingsRequest, settings.update_settings)
    service.write(pb.UpdateTermsRequest, settings.update_settings)
    service.write(pb.SetBankingDayRequest, settings.set_banking_days)
    service.read(pb.ListBankingDaysRequest, settings.list_banking_days)
    serve_status(service)
    if service.settings.sandbox:
        keeper = ClockKeeper(service)
        service.answer(pb.AdvanceClockRequest, keeper.advance)
        service.answer(pb.GetClockRequest, keeper.read)
        serve_sandbox_desk(service)
    serve_http(service, observed(_app(service, site)))


def _serve_people(service: Service, public_url: str) -> None:
    service.write(keys_pb2.CreateKeyRequest, keys.create_keys)
    ends: list[tuple[Any, Any]] = [
        (keys_pb2.RotateKeyRequest, keys.Ring.rotate),
        (keys_pb2.RevokeKeyRequest, keys.Ring.revoke),
    ]
    for request, end in ends:
        service.write(request, partial(keys.end_keys, end))
        rpc = contracts.find(request)
        service.handlers[rpc] = partial(_then_forget, service, service.handlers[rpc])
    service.read(keys_pb2.GetKeyRequest, keys.get_key)
    service.read(keys_pb2.ListKeysRequest, keys.list_keys)
    root = sessions.root_id(service.settings)
    service.authenticator.look_up = look_up = partial(keys.look_up, service.database, root)
    service.answer(keys_pb2.AuthenticateRequest, look_up)
    service.write(
        keys_pb2.CreateSignInLinkRequest, partial(sessions.create_links, public_url, root)
    )
    service.answer(ListAuditLogRequest, partial(audit_log.list_audit_log, service.client))


async def _then_forget(service: Service, write: Unary, caller: Caller, request: Any) -> Message:
    """The replica that ends a key refuses it from its answer on. The others hear in moments."""
    answer = await write(caller, request)
    service.authenticator.forget()
    return answer


def _app(service: Service, site: Site) -> Starlette:
    handlers = dict.fromkeys((Refusal, HTTPException, Exception), problems.respond)
    app = Starlette(exception_handlers=handlers, middleware=[Middleware(Admission)])
    for adapter in connect_providers(service).by_name.values():
        if isinstance(adapter, Reporting):
            webhooks = Webhooks(adapter, service.client)
            app.add_route(webhooks.path, webhooks.serve, ["POST"])
    # /v1/customers/batch must be tried before /v1/customers/{id}.
    routes = sorted(
        [*with_csv(service, rest.routes(service)), UploadRoute(service)],
        key=lambda route: len(route.path_fields),
    )
    for route in routes:
        app.add_route(route.path, route.serve, [route.method])

    add_pages(app, site)

    document = cache(lambda: msgspec.json.encode(openapi.describe(routes)))

    async def schema(request: Request) -> Response:
        return Response(document(), media_type="application/json")

    app.add_route("/openapi.json", schema)
    return app
