"""The adapter for the sandbox provider."""

import hashlib
import re
from collections.abc import Mapping
from datetime import datetime, time, timedelta
from functools import cached_property
from typing import Annotated, Any, Final, Literal
from urllib.parse import quote

import aiohttp
import msgspec
from pydantic import Field, SecretStr, field_validator
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from sparelane.messages import time_fields
from sparelane.payments.v1.payments_pb2 import DisputeNews, Observation, Swept
from sparelane.provider.adapter import (
    Charging,
    Contesting,
    HostingSetups,
    PayingOut,
    Report,
    Reporting,
    Response,
    Setup,
    SetupOrder,
)
from sparelane.provider.payment import Action, Kind, Payment
from sparelane.provider.profiles import Profile, Secret
from sparelane.refusal import Refusal
from sparelane.runtime.service import Service

CALL_TIMEOUT_SECONDS: Final = 30
_REPORT_LINES: Final = 1000
_STATUSES: Final = ("pending", "succeeded", "declined", "cancelled", "returned", "disputed", "fee")
# Any other decline is soft.
_DECLINES: Final = {
    "stolen_card": "hard",
    "account_closed": "hard",
    "invalid_token": "hard",
    "authentication_required": "authentication",
    "authentication_timed_out": "authentication",
}


class Options(Profile):
    url: Annotated[str, Field(pattern=r"^https?://[^/\s]+/?$")]
    api_key: Secret
    webhook_secret: Secret

    @field_validator("webhook_secret")
    @classmethod
    def _is_base64(cls, secret: SecretStr) -> SecretStr:
        if not re.fullmatch(r"whsec_[A-Za-z0-9+/]{8,}=*", secret.get_secret_value()):
            raise ValueError("it is whsec_ and then base64")
        return secret


_Cents = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class _Dispute(msgspec.Struct):
    reference: str = msgspec.field(name="id")
    state: str
    amount_cents: _Cents
    reason: str = ""
    evidence_due_at: datetime | None = None


class _Payment(msgspec.Struct):
    kind: Literal[Kind, "setup", "mandate"]
    status: str
    id: str = ""
    code: str = ""
    revivable: bool = False
    network: str = ""
    network_code: str = ""
    advice_code: str = ""
    return_code: str = ""
    authenticate_url: str = ""
    payment_id: str = ""
    merchant_id: str = ""
    payer_id: str = ""
    token: str = ""
    amount_cents: _Cents | None = None
    currency: str = ""
    updated_at: datetime | None = None
    dispute: _Dispute | None = None


class _Event(msgspec.Struct):
    data: _Payment


class _Swept(msgspec.Struct):
    gross_cents: _Cents
    fee_cents: _Cents


class _Line(_Payment, kw_only=True):
    kind: Literal[Kind, "sweep"]  # type: ignore[assignment]
    swept: _Swept | None = None
    sequence: int
    fee_cents: int
    net_cents: int
    booked_at: datetime


class _Lines(msgspec.Struct):
    data: list[_Line]


def connect(name: str, options: Options, service: Service) -> "SandboxAdapter":
    return SandboxAdapter(name, options)


class SandboxAdapter(Charging, Contesting, HostingSetups, PayingOut, Reporting):
    is_live = False
    cut_offs = {"card": None, "becs": time(12), "payto": None}  # noqa: RUF012
    pays_to = ("bank_account", "token")
    key_lifetime = timedelta.max
    fence = "A cancelled key is refused for ever, even if its request has yet to arrive."
    # The sandbox has no limit unless one is set. This is more than a process can send.
    calls_per_second = 50_000.0

    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self._settings = options
        self._webhook = Webhook(self._settings.webhook_secret.get_secret_value())

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            self._settings.url,
            # The dispatcher bounds the calls. One that is SUBMITTED must not wait in a pool.
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Authorization": f"Bearer {self._settings.api_key.get_secret_value()}"},
            timeout=aiohttp.ClientTimeout(total=CALL_TIMEOUT_SECONDS),
        )

    async def close(self) -> None:
        await self._http.close()

    async def call(self, action: Action, payment: Payment) -> Observation:
        return await self._ask(action, self._request(action, payment))

    async def respond(self, response: Response, charge: Payment) -> Observation:
        action, path = response.action, f"/v1/disputes/{quote(response.dispute_reference, safe='')}"
        if action == "look_up":
            return await self._ask(action, self._http.get(path))
        body = {"evidence": response.evidence}
        return await self._ask(action, self._http.post(f"{path}/{action}", json=body))

    async def begin_setup(self, order: SetupOrder) -> Setup:
        body, headers = {"return_url": order.return_url}, {"Idempotency-Key": order.id}
        return await _read_setup(self._http.post("/v1/setups", json=body, headers=headers))

    async def read_setup(self, reference: str) -> Setup:
        return await _read_setup(self._http.get(f"/v1/setups/{quote(reference, safe='')}"))

    async def _ask(self, action: str, request: Any) -> Observation:
        try:
            async with request as response:
                body = await response.read()
            if response.status == 200:
                return self._observation(msgspec.json.decode(body, type=_Payment), body)
        except aiohttp.ClientConnectorError:
            return Observation(state="unavailable", code="cannot_connect")
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            return Observation(state="no_answer", code=type(error).__name__)
        states = {400: "rejected", 404: "not_found" if action == "look_up" else "no_answer"}
        states |= dict.fromkeys((401, 429, 503), "unavailable")
        state = states.get(response.status, "no_answer")
        return Observation(
            state=state,
            code=f"http_{response.status}",
            digest=_digest(body),
            throttled=response.status == 429,
        )

    def _request(self, action: Action, payment: Payment) -> Any:
        kind = payment.kind
        if action == "look_up":
            return self._http.get(f"/v1/{kind}s/{payment.id}")
        if action == "cancel":
            return self._http.post(f"/v1/{kind}s/{payment.id}/cancel")
        order = {
            "payment_id": payment.id,
            "merchant_id": payment.merchant_id,
            "bill_id": payment.subject_id if kind == "charge" else "",
            "payer_id": payment.payer_id,
            "rail": payment.rail,
            "token": payment.destination,
            "amount_cents": payment.amount_cents,
            "currency": payment.currency,
            "payer_present": payment.payer_present,
            "charge_reference": payment.charge_reference,
        }
        headers = {"Idempotency-Key": payment.id, "Content-Type": "application/json"}
        return self._http.post(f"/v1/{kind}s", data=msgspec.json.encode(order), headers=headers)

    async def read_webhook(self, body: bytes, headers: Mapping[str, str]) -> list[Observation]:
        try:
            self._webhook.verify(body, dict(headers.items()), json_parse=False)
            payment = msgspec.json.decode(body, type=_Event).data
        except WebhookVerificationError as error:
            raise Refusal("UNAUTHENTICATED", "BAD_SIGNATURE", f"Bad signature: {error}.") from None
        except msgspec.DecodeError as error:
            raise Refusal("INVALID_ARGUMENT", "INVALID_WEBHOOK", str(error)) from None
        seen = self._observation(payment, body)
        seen.source, seen.event_id = "provider_webhook", headers["webhook-id"]
        return [seen]

    async def read_report(self, cursor: str) -> Report:
        query = {"after": cursor or "0", "limit": str(_REPORT_LINES)}
        try:
            async with self._http.get(
                "/v1/report", params=query, raise_for_status=True
            ) as response:
                lines = msgspec.json.decode(await response.read(), type=_Lines).data
        except (aiohttp.ClientError, TimeoutError) as error:
            detail = f"The report cannot be read: {type(error).__name__}."
            raise Refusal("UNAVAILABLE", "PROVIDER_UNAVAILABLE", detail) from None
        cursor = str(lines[-1].sequence) if lines else cursor
        return Report([self._line(line) for line in lines], cursor, len(lines) < _REPORT_LINES)

    def _line(self, line: _Line) -> Observation:
        seen = self._observation(line, msgspec.json.encode(line))
        seen.source, seen.event_id = "statement", f"line_{line.sequence}"
        seen.fee_cents, seen.net_cents = line.fee_cents, line.net_cents
        seen.effective_at.FromDatetime(line.booked_at)
        if line.swept:
            seen.swept.CopyFrom(Swept(**msgspec.structs.asdict(line.swept)))
        seen.eligible_at.CopyFrom(seen.effective_at)
        return seen

    def _observation(self, payment: _Payment, body: bytes) -> Observation:
        known = payment.status in _STATUSES or payment.kind == "mandate"
        return Observation(
            kind=payment.kind,
            payment_id=payment.payment_id,
            state="revivable" if payment.revivable else payment.status if known else "unrecognised",
            provider=self.name,
            digest=_digest(body),
            reference=payment.id,
            code=payment.code or payment.status,
            decline=_DECLINES.get(payment.code, "soft") if payment.status == "declined" else "",
            network=payment.network,
            network_code=payment.network_code,
            advice_code=payment.advice_code,
            return_code=payment.return_code,
            authenticate_url=payment.authenticate_url,
            amount_cents=payment.amount_cents,
            currency=payment.currency,
            destination=payment.token,
            payer_id=payment.payer_id,
            merchant_id=payment.merchant_id,
            effective_at=payment.updated_at and time_fields(payment.updated_at),
            dispute=DisputeNews(**msgspec.structs.asdict(payment.dispute))
            if payment.dispute
            else None,
        )


async def _read_setup(request: Any) -> Setup:
    try:
        async with request as response:
            body = await response.read()
        if response.status == 200:
            return Setup(**msgspec.json.decode(body, type=dict[str, Any]))
        cause = f"status {response.status}"
        if response.status in (400, 404):
            raise Refusal("INVALID_ARGUMENT", "SETUP_REFUSED", f"The provider gave {cause}.")
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
        cause = type(error).__name__
    raise Refusal("UNAVAILABLE", "PROVIDER_UNAVAILABLE", f"The provider cannot be asked: {cause}.")


def _digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()
