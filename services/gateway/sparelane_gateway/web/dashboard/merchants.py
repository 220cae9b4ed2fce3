"""Where /dashboard leads: a merchant's own, or for an operator a list of them all."""

from typing import Final

from starlette.responses import Response

from sparelane.calendar import SYDNEY
from sparelane.core.v1.core_pb2 import MERCHANT, OPERATOR
from sparelane.gateway.v1 import gateway_pb2 as pb
from sparelane_gateway.web.console import frame as console
from sparelane_gateway.web.forms import Field, Form
from sparelane_gateway.web.section import Section
from sparelane_gateway.web.visit import Visit


async def _enter(visit: Visit) -> None:
    if visit.is_operator:
        await console.enter(visit)


pages: Final = Section("/dashboard", roles=[MERCHANT, OPERATOR], enter=_enter)


@pages.get("")
async def merchants(visit: Visit) -> Response:
    if visit.caller and visit.caller.merchant_id:
        return visit.redirect(f"/dashboard/{visit.caller.merchant_id}")
    listed = await visit.page(pb.ListMerchantsRequest(), pb.ListMerchantsResponse)
    return visit.render("dashboard/merchants.html", merchants=listed)


@pages.form("/new")
async def add_merchant(visit: Visit) -> Form:
    return Form(
        title="Add a merchant",
        request=pb.CreateMerchantRequest(time_zone=SYDNEY.key),
        fields=[
            Field("name", "Name", hint="As its payers know it."),
            Field(
                "time_zone", "Time zone", hint="Due dates are in this zone. It cannot be changed."
            ),
            Field("person", "First admin", hint="Who will hold its first key.", required=False),
        ],
        submit="Add merchant",
        back="/dashboard",
        done=lambda made: visit.render(
            "dashboard/secret.html",
            what="API key",
            secret=made.api_key,
            back=f"/dashboard/{made.id}",
        ),
    )
