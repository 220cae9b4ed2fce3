"""The payer's mandates: setting one up, ordering its methods, and revoking it."""

import hashlib
from typing import Final

from starlette.responses import Response

from sparelane.attempts.v1 import payers_pb2 as pb
from sparelane.attempts.v1.mandates_pb2 import Mandate
from sparelane.attempts.v1.setups_pb2 import Setup
from sparelane.files.amounts import AMOUNT_CENTS_MAX
from sparelane.money import dollars
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.validation import invalid
from sparelane_gateway.web.forms import Field, fill
from sparelane_gateway.web.payer import wording
from sparelane_gateway.web.payer.access import change, pages, with_account
from sparelane_gateway.web.visit import Visit

# The limit that is suggested is the next multiple of this above the bill.
_LIMIT_STEP_CENTS: Final = 10_000
_ORDER: Final = (Field("version", "", "number"), Field("digests", ""))


def _mandate(account: pb.PayerAccount, mandate_id: str) -> Mandate:
    for mandate in account.mandates:
        if mandate.id == mandate_id:
            return mandate
    raise not_found("mandate", mandate_id[:200])


@pages.get("/methods")
@with_account
async def show(visit: Visit, account: pb.PayerAccount) -> Response:
    return visit.render("payer/methods.html")


@pages.post("/methods/{mandate_id}", again=show)
@with_account
async def order(visit: Visit, account: pb.PayerAccount) -> Response:
    request = pb.OrderPayerMethodsRequest(mandate_id=visit.path["mandate_id"])
    fill(visit, request, _ORDER)
    await change(visit, request, Mandate, purpose="to change your payment methods", button="Save")
    return visit.redirect(f"{visit.values['home']}/methods", "Your payment methods are saved.")


@pages.get("/methods/{mandate_id}/cancel")
@with_account
async def confirm_revocation(visit: Visit, account: pb.PayerAccount) -> Response:
    return visit.render("payer/revoke.html", mandate=_mandate(account, visit.path["mandate_id"]))


@pages.post("/methods/{mandate_id}/cancel", again=show)
@with_account
async def revoke(visit: Visit, account: pb.PayerAccount) -> Response:
    request = pb.RevokePayerMandateRequest(mandate_id=visit.path["mandate_id"])
    purpose = "to cancel your automatic payments"
    await change(visit, request, Mandate, purpose=purpose, button="Cancel automatic payments")
    return visit.redirect(f"{visit.values['home']}/methods", "That authority is cancelled.")


@pages.get("/set-up")
@with_account
async def choose(visit: Visit, account: pb.PayerAccount) -> Response:
    mandate_id = visit.query.get("mandate") or visit.field("mandate_id")
    steps = account.access.bill.amount_cents // _LIMIT_STEP_CENTS + 1
    return visit.render(
        "payer/set_up.html",
        mandate=_mandate(account, mandate_id) if mandate_id else None,
        suggested=dollars(min(steps * _LIMIT_STEP_CENTS, AMOUNT_CENTS_MAX)).removeprefix("$"),
    )


def _chosen(visit: Visit, account: pb.PayerAccount) -> pb.CreatePayerSetupRequest:
    request = pb.CreatePayerSetupRequest(
        mandate_id=visit.field("mandate_id"),
        primary=bool(visit.field("primary")),
        return_url=f"{visit.site.url}{visit.values['home']}/methods?back=1",
    )
    fill(visit, request, [Field("rail", "", "select", options=dict.fromkeys(account.rails, ""))])
    if request.mandate_id:
        cents = _mandate(account, request.mandate_id).max_amount_cents
        place = "primary" if request.primary else "backup"
    else:
        fill(visit, request, [Field("max_amount_cents", "", "money")])
        cents, place = request.max_amount_cents, ""
        if not 0 < cents <= AMOUNT_CENTS_MAX:
            raise invalid([f"max_amount_cents: give from $0.01 to {dollars(AMOUNT_CENTS_MAX)}"])
    merchant = visit.values["merchant"]
    request.wording = wording.consent(merchant, request.rail, limit_cents=cents, place=place)
    return request


def _digest(request: pb.CreatePayerSetupRequest) -> str:
    return hashlib.sha256(request.wording.encode()).hexdigest()


@pages.post("/set-up", again=choose)
@with_account
async def review(visit: Visit, account: pb.PayerAccount) -> Response:
    request = _chosen(visit, account)
    return visit.render("payer/agree.html", request=request, shown=_digest(request))


@pages.post("/set-up/agree", again=choose)
@with_account
async def agree(visit: Visit, account: pb.PayerAccount) -> Response:
    request = _chosen(visit, account)
    if visit.field("shown") != _digest(request):
        raise Refusal("ABORTED", "TERMS_CHANGED", "")
    setup = await change(
        visit, request, Setup, purpose="to confirm that you agree", button="Continue"
    )
    if not setup.url:
        return visit.redirect(f"{visit.values['home']}/methods")
    return visit.leave(setup.url, "the payment provider's secure page")
