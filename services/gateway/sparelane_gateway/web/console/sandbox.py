"""The sandbox's clock, its mailbox and its provider's faults."""

import re
from datetime import datetime, timedelta
from typing import Final

from starlette.responses import Response

from sparelane.gateway.v1 import gateway_pb2 as pb
from sparelane.runtime.validation import invalid
from sparelane_gateway.web.console.frame import sandbox_pages as pages
from sparelane_gateway.web.forms import Field, Form
from sparelane_gateway.web.visit import Visit

_STEPS: Final = {
    "10 minutes": timedelta(minutes=10),
    "1 hour": timedelta(hours=1),
    "1 day": timedelta(days=1),
    "1 week": timedelta(weeks=1),
}
# The clock never goes back, so a mistyped year would spoil the sandbox.
_STEP_MAX: Final = timedelta(days=366)
_PATIENCE_SECONDS: Final = 240
_TROUBLES: Final = {
    "ok": "Arrive",
    "fail": "Fail",
    "return": "Arrive, and then come back",
    "drop_answer": "Arrive, and the answer is lost",
    "unknown_forever": "Stay unknown for ever",
}


@pages.get("/clock")
async def clock(visit: Visit) -> Response:
    # Each button names a time and not a span, so a form that is sent twice moves the clock once.
    steps = {label: (visit.values["now"] + span).isoformat() for label, span in _STEPS.items()}
    return visit.render("console/clock.html", steps=steps)


@pages.post("/clock", again=clock)
async def advance(visit: Visit) -> Response:
    try:
        to = datetime.fromisoformat(visit.field("to"))
    except ValueError:
        raise invalid(["to: give a date and a time"]) from None
    to = to if to.tzinfo else to.replace(tzinfo=visit.zone)
    if not timedelta(0) <= to - visit.values["now"] <= _STEP_MAX:
        raise invalid(["to: give a time within the next year"])
    request = pb.AdvanceClockRequest(to=to)
    await visit.call(request, pb.SandboxClock, timeout_seconds=_PATIENCE_SECONDS)
    return visit.redirect("/console/clock", "The clock has moved, and all that fell due is done.")


@pages.get("/mailbox")
async def mailbox(visit: Visit) -> Response:
    visit.require("BILLING")
    mail = await visit.page(pb.ListMailRequest(), pb.ListMailResponse)
    links = re.compile(rf"{re.escape(visit.site.url)}/(?:pay|approve)/[\w.]+").findall
    return visit.render("console/mailbox.html", mail=mail, links=links)


@pages.form("/faults")
async def faults(visit: Visit) -> Form:
    unnamed = {"unknown_reference": "Arrive, and the webhook does not name them"}
    verdicts = {"win": "Are won", "lose": "Are lost"}
    return Form(
        title="Provider faults",
        intro="How the provider behaves from now on. A method's token picks its own faults.",
        request=pb.SetFaultsRequest(faults=await visit.call(pb.GetFaultsRequest(), pb.Faults)),
        fields=[
            Field(
                "faults.outage", "Outage", "checkbox", "Every call fails. Webhooks still go out."
            ),
            Field("faults.rate_limit_per_second", "Calls a second", "number", "0 is no limit."),
            Field("faults.settlement_delay_days", "Extra banking days to settle", "number"),
            Field("faults.payouts", "Payouts", "select", options=_TROUBLES),
            Field("faults.refunds", "Refunds", "select", options=_TROUBLES | unnamed),
            Field("faults.disputes", "Contested disputes", "select", options=verdicts),
        ],
        submit="Save",
        back="/console",
        done=lambda _: visit.redirect("/console/faults", "The provider's faults are set."),
    )
