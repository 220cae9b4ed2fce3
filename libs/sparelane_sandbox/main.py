"""Settings and wiring."""

from typing import Final

import msgspec
from pydantic import SecretStr
from starlette.applications import Starlette

from sparelane.runtime.http import serve_http
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Environment, Key
from sparelane_sandbox import (
    api,
    authenticate,
    back_office,
    bank,
    http,
    setups,
    store,
    stripe,
    webhooks,
)
from sparelane_sandbox.controls import Panel
from sparelane_sandbox.gocardless.objects import GoCardlessWire
from sparelane_sandbox.gocardless.routes import routes as gocardless_routes
from sparelane_sandbox.handlers import Provider
from sparelane_sandbox.records import OWN_WIRE
from sparelane_sandbox.wire import Wire

# Room for a dispute's evidence.
_BODY_BYTES_MAX: Final = 262_144


class SandboxSettings(Environment):
    provider_key: Key
    webhook_secret: SecretStr
    public_url: str
    # Its own address, for the links that payers follow.
    provider_url: str


def build(service: Service) -> None:
    if not service.settings.sandbox:
        raise SystemExit("The sandbox provider moves no real money: set SPARELANE_SANDBOX=true.")
    settings = SandboxSettings()
    key = settings.provider_key.get_secret_value()
    panel = Panel(service.database)
    wires: dict[str, Wire] = {
        OWN_WIRE: api.OwnWire(settings.webhook_secret.get_secret_value()),
        stripe.NAME: stripe.StripeWire(settings.webhook_secret.get_secret_value()),
        GoCardlessWire.name: GoCardlessWire(settings.webhook_secret.get_secret_value()),
    }
    own_url = settings.provider_url.rstrip("/")
    pages_url = own_url + authenticate.PATH
    provider = Provider(service, panel, wires, pages_url)
    courier = webhooks.Courier(settings.public_url, wires)

    service.history.append(store.REPORT)
    service.timer(store.PAYMENTS, "due_at", provider.catch_up)
    service.timer(bank.SWEEPS, "due_at", bank.sweep)
    service.timer(store.DISPUTES, "due_at", provider.decide_disputes)
    service.timer(store.WEBHOOKS, "due_at", webhooks.forget, prepare=courier.deliver)

    app = Starlette(
        routes=[
            *api.routes(service.database, provider, panel, key),
            *stripe.routes(service.database, provider, panel, key, settings.provider_url),
            *authenticate.routes(service.database, provider),
            *setups.routes(service.database, panel, key, settings.provider_url),
            *back_office.routes(service.database, panel, wires, key),
            *gocardless_routes(service.database, provider, panel, key, own_url),
        ],
        exception_handlers={msgspec.DecodeError: http.refuse_input, Exception: http.report_fault},
        max_body_size=_BODY_BYTES_MAX,
    )
    service.on_start.append(panel.load)
    serve_http(service, app)
    service.on_stop.append(courier.close)
