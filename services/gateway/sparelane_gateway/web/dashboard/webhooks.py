"""Webhook endpoints, and each try at a delivery."""

from functools import partial
from typing import Any, Final

from starlette.responses import Response

from sparelane.notifier.v1 import webhooks_pb2 as pb
from sparelane_gateway.web.dashboard.frame import at, pages
from sparelane_gateway.web.forms import Field, Form
from sparelane_gateway.web.visit import Visit

_FIELDS: Final = (
    Field("url", "URL", "url"),
    Field("description", "Description", required=False),
    Field("event_types", "Events", hint="Such as bill.collected, payout.* or * for all."),
)
# By verb: the request, and what it does.
_MOVES: Final[dict[str, tuple[Any, str]]] = {
    "disable": (pb.DisableWebhookEndpointRequest, "Nothing is sent to it until it is enabled."),
    "enable": (pb.EnableWebhookEndpointRequest, "It is sent the events from now on."),
    "delete": (pb.DeleteWebhookEndpointRequest, "Its secrets go too. Its deliveries stay listed."),
}


@pages.get("/webhooks")
async def webhooks(visit: Visit) -> Response:
    outcome = visit.choice("outcome", pb.WebhookDelivery.Outcome)
    asked = pb.ListWebhookDeliveriesRequest(outcome=outcome, newest_first=True)
    deliveries = await visit.page(asked, pb.ListWebhookDeliveriesResponse)
    endpoints = pb.ListWebhookEndpointsResponse()
    if visit.may("ADMIN"):
        endpoints = await visit.call(pb.ListWebhookEndpointsRequest(), type(endpoints))
    return visit.render(
        "dashboard/webhooks.html",
        deliveries=deliveries,
        endpoints=endpoints,
        urls={each.id: each.url for each in endpoints.data},
    )


@pages.post("/webhooks/{id}/resend/{event_id}")
async def resend(visit: Visit) -> Response:
    asked = pb.ResendEventRequest(endpoint_id=visit.path["id"], event_id=visit.path["event_id"])
    await visit.call(asked, pb.Resend)
    return visit.redirect(at(visit, "/webhooks"), "The event is being sent again.")


@pages.form("/webhooks/new")
async def new_endpoint(visit: Visit) -> Form:
    return Form(
        title="New endpoint",
        request=pb.CreateWebhookEndpointRequest(event_types=["*"]),
        fields=_FIELDS,
        submit="Add endpoint",
        back=at(visit, "/webhooks"),
        done=partial(_show_secret, visit),
    )


@pages.form("/webhooks/{id}/edit")
async def edit_endpoint(visit: Visit) -> Form:
    shown = await _endpoint(visit)
    kept = {each.name: getattr(shown, each.name) for each in _FIELDS}
    return Form(
        title="Edit endpoint",
        request=pb.UpdateWebhookEndpointRequest(id=shown.id, **kept),
        fields=_FIELDS,
        submit="Save",
        back=at(visit, "/webhooks"),
        done="The endpoint has been saved.",
    )


@pages.form("/webhooks/{id}/rotate")
async def rotate_secret(visit: Visit) -> Form:
    shown = await _endpoint(visit)
    return Form(
        title="Rotate the signing secret",
        facts={"Endpoint": shown.url},
        request=pb.RotateWebhookSecretRequest(id=shown.id, overlap_hours=24),
        fields=[Field("overlap_hours", "Hours for which the old secret signs too", "number")],
        submit="Rotate secret",
        back=at(visit, "/webhooks"),
        done=partial(_show_secret, visit),
    )


@pages.form("/webhooks/{id}/{verb}")
async def move_endpoint(visit: Visit) -> Form:
    verb, request, consequence = visit.verb(_MOVES)
    shown = await _endpoint(visit)
    return Form(
        title=f"{verb} this endpoint",
        intro=consequence,
        facts={"Endpoint": shown.url},
        request=request(id=shown.id),
        submit=f"{verb} endpoint",
        danger=verb == "Delete",
        back=at(visit, "/webhooks"),
        done=f"The endpoint has been {verb.lower()}d.",
    )


async def _endpoint(visit: Visit) -> pb.WebhookEndpoint:
    return await visit.call(pb.GetWebhookEndpointRequest(id=visit.path["id"]), pb.WebhookEndpoint)


def _show_secret(visit: Visit, endpoint: pb.WebhookEndpoint) -> Response:
    back, what = at(visit, "/webhooks"), "signing secret"
    return visit.render("dashboard/secret.html", what=what, secret=endpoint.secret, back=back)
