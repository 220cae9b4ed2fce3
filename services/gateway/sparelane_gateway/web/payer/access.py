"""What every page behind a link shares: the account, the expired link, and asking for the code."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, Final
from zoneinfo import ZoneInfo

from starlette.responses import Response

from sparelane.attempts.v1.payers_pb2 import GetPayerAccountRequest, PayerAccount
from sparelane.bills.v1 import payer_access_pb2 as pb
from sparelane.gateway.v1.gateway_pb2 import GetSettingsRequest, MerchantSettings
from sparelane.messages import M
from sparelane.refusal import Refusal
from sparelane_gateway.web.payer import wording
from sparelane_gateway.web.section import Handler, Section
from sparelane_gateway.web.visit import Visit

pages: Final = Section("/pay/{link}")

_PROOF: Final = "payer"
# A form's other fields go through the step for the code, and are sent again with it.
_NOT_CARRIED: Final = ("csrf", "once", "code", "again")


class _AskForCode(Exception):
    def __init__(self, purpose: str, button: str) -> None:
        self.purpose = purpose
        self.button = button


def payer_of(visit: Visit) -> pb.Payer:
    return pb.Payer(link=visit.path["link"], proof=visit.cookie(_PROOF))


async def read_account(visit: Visit) -> PayerAccount:
    request = GetPayerAccountRequest(payer=payer_of(visit), check_setup="back" in visit.query)
    return await visit.call(request, PayerAccount)


async def wear_brand(visit: Visit, merchant_id: str) -> None:
    merchant = await visit.call(GetSettingsRequest(merchant_id=merchant_id), MerchantSettings)
    visit.zone = ZoneInfo(merchant.time_zone)
    visit.values |= {
        "layout": "payer/layout.html",
        "merchant": merchant.brand.sender_name or merchant.name,
        "contact": merchant.brand.contact,
        "wording": wording,
    }


def with_account(show: Callable[[Visit, PayerAccount], Awaitable[Response]]) -> Handler:
    @wraps(show)
    async def serve(visit: Visit) -> Response:
        try:
            account = await read_account(visit)
        except Refusal as refusal:
            return closed(visit, refusal)
        await wear_brand(visit, account.access.bill.merchant_id)
        home = f"/pay/{visit.path['link']}"
        visit.values |= {"account": account, "bill": account.access.bill, "home": home}
        try:
            return await show(visit, account)
        except _AskForCode as asked:
            # After a double click, the payer sees only that the code is used, and gets another.
            visit.continue_form()
            fields = visit.form.multi_items()
            carried = [(name, value) for name, value in fields if name not in _NOT_CARRIED]
            return visit.render("payer/code.html", asked=asked, carried=carried)

    return serve


def closed(visit: Visit, refusal: Refusal) -> Response:
    """It says nothing of the bill or the merchant."""
    visit.refusal = None
    if refusal.code == "LINK_EXPIRED":
        return visit.render("payer/expired.html", status=410, said="")
    if refusal.status in ("NOT_FOUND", "INVALID_ARGUMENT"):
        return visit.render("payer/missing.html", status=404)
    raise refusal


async def change(visit: Visit, request: Any, response: type[M], *, purpose: str, button: str) -> M:
    """Makes a call that needs a proof. Without one, the page that asks for the code is shown."""
    try:
        if "code" in visit.form and not visit.field("again"):
            code = "".join(visit.field("code").split())
            guess = pb.CheckPayerCodeRequest(payer=payer_of(visit), code=code)
            visit.cookies[_PROOF] = (await visit.call(guess, pb.CheckPayerCodeResponse)).proof
    except Refusal as refusal:
        visit.refusal = refusal
        raise _AskForCode(purpose, button) from None
    request.payer.CopyFrom(payer_of(visit))
    try:
        return await visit.call(request, response)
    except Refusal as refusal:
        if refusal.code != "CODE_REQUIRED":
            raise
    send = pb.SendPayerCodeRequest(payer=payer_of(visit), again=bool(visit.field("again")))
    try:
        await visit.call(send, pb.SendPayerCodeResponse)
    except Refusal as refusal:
        visit.refusal = refusal
    raise _AskForCode(purpose, button)


@pages.post("/new-link")
async def send_link(visit: Visit) -> Response:
    try:
        await visit.call(pb.SendPayerLinkRequest(payer=payer_of(visit)), pb.SendPayerLinkResponse)
    except Refusal as refusal:
        if refusal.status in ("NOT_FOUND", "INVALID_ARGUMENT"):
            return closed(visit, refusal)
        visit.refusal = refusal
        return visit.render("payer/expired.html", said=wording.refusal(refusal))
    return visit.redirect(f"/pay/{visit.path['link']}/new-link")


@pages.get("/new-link")
async def link_sent(visit: Visit) -> Response:
    return visit.render("payer/link_sent.html")


@pages.get("/{rest:path}")
async def back_to_bill(visit: Visit) -> Response:
    """A phone may reload a form's step as a plain address, while its owner fetches the code."""
    return visit.redirect(f"/pay/{visit.path['link']}")
