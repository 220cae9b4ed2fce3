"""The page behind a bill's `payer_url`: review, authenticate and pay."""

from datetime import date
from typing import Annotated, Final
from urllib.parse import parse_qsl
from zoneinfo import ZoneInfo

import jinja2
import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from sparelane.attempts.v1.attempts_pb2 import Attempt, ListAttemptsRequest, ListAttemptsResponse
from sparelane.bills.v1.bills_pb2 import Bill, GetPayerBillRequest, PayBillRequest
from sparelane.gateway.v1.gateway_pb2 import GetSettingsRequest, MerchantSettings
from sparelane.messages import optional_instant
from sparelane.money import dollars
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client
from sparelane_gateway.bodies import read_body
from sparelane_gateway.problems import problem_of

_TEMPLATES: Final = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters["dollars"] = dollars
_TEMPLATES.filters["day"] = lambda iso: f"{date.fromisoformat(iso):%-d %B %Y}"
# The link is the only credential, so it must not leak by referrer or cache. With no cookie, no
# other site can make a browser pay.
_HEADERS: Final = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
}


class _Shown(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(gt=0, lt=2**31)]
    amount_cents: Annotated[int, msgspec.Meta(gt=0, lt=2**62)]


async def serve(client: Client, request: Request) -> Response:
    token = request.path_params["token"]
    try:
        bill = await client.call(GetPayerBillRequest(token=token), Bill, wait_for_ready=True)
        if request.method != "POST":
            return await _show(client, bill)
        try:
            await _pay(client, bill, token, await read_body(request))
        except Refusal as refusal:
            return await _show(client, bill, refusal)
        # Reloading the page that follows does not pay again.
        return RedirectResponse(token, 303, _HEADERS)
    except Refusal as refusal:
        return _render("missing.html", refusal)


async def _pay(client: Client, bill: Bill, token: str, body: bytes) -> None:
    try:
        shown = msgspec.convert(dict(parse_qsl(body.decode("latin-1"))), _Shown, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal("INVALID_ARGUMENT", "INVALID_FIELD", str(error)) from None
    payment = PayBillRequest(id=bill.id, payer_token=token, **msgspec.structs.asdict(shown))
    await client.call(payment, Bill, wait_for_ready=True)


async def _show(client: Client, bill: Bill, refusal: Refusal | None = None) -> Response:
    merchant = await client.call(GetSettingsRequest(merchant_id=bill.merchant_id), MerchantSettings)
    in_flight = bill.state == Bill.COLLECTING or bill.reason == "CANCEL_IN_FLIGHT"
    attempt = await _live_attempt(client, bill) if in_flight else None
    collect_at = optional_instant(bill, "collect_at")
    return _render(
        "bill.html",
        refusal,
        bill=bill,
        merchant=merchant,
        state=Bill.State.Name(bill.state),
        collect_date=collect_at and str(collect_at.astimezone(ZoneInfo(merchant.time_zone)).date()),
        in_flight=in_flight,
        authenticate_url=attempt and attempt.authenticate_url,
        # A card answers in moments. A bank debit takes days, which nobody waits for.
        refresh=in_flight
        and (not attempt or attempt.state in (Attempt.CREATED, Attempt.SUBMITTED)),
    )


async def _live_attempt(client: Client, bill: Bill) -> Attempt | None:
    request = ListAttemptsRequest(bill_id=bill.id, limit=1000)
    attempts = (await client.call(request, ListAttemptsResponse)).data
    ended = (Attempt.SUCCEEDED, Attempt.DECLINED, Attempt.FAILED)
    return next((attempt for attempt in attempts if attempt.state not in ended), None)


def _render(template: str, refusal: Refusal | None, **values: object) -> Response:
    page = _TEMPLATES.get_template(template).render(refusal=refusal, **values)
    return HTMLResponse(page, problem_of(refusal)["status"] if refusal else 200, _HEADERS)
