"""The page behind a bill's `payer_url`."""

from typing import Final
from zoneinfo import ZoneInfo

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse

from sparelane.bills.v1.bills_pb2 import Bill, GetPayerBillRequest
from sparelane.gateway.v1.gateway_pb2 import GetMerchantRequest, Merchant
from sparelane.messages import optional_instant
from sparelane.money import dollars
from sparelane.runtime.client import Client

_TEMPLATES: Final = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
# The link is the only credential, so it must not leak by referrer or cache.
_HEADERS: Final = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
}


async def show_bill(client: Client, request: Request) -> HTMLResponse:
    bill = await client.call(GetPayerBillRequest(token=request.path_params["token"]), Bill)
    merchant = await client.call(GetMerchantRequest(merchant_id=bill.merchant_id), Merchant)
    collect_at = optional_instant(bill, "collect_at")
    page = _TEMPLATES.get_template("bill.html").render(
        bill=bill,
        merchant=merchant,
        state=Bill.State.Name(bill.state),
        amount=dollars(bill.amount_cents),
        collect_date=collect_at and collect_at.astimezone(ZoneInfo(merchant.time_zone)).date(),
    )
    return HTMLResponse(page, headers=_HEADERS)
