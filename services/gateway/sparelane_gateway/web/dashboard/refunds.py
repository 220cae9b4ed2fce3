"""Money that goes back to payers: refunds and disputes."""

from starlette.responses import Response

from sparelane.attempts.v1 import disputes_pb2
from sparelane.attempts.v1.disputes_pb2 import Dispute, DisputeEvidence
from sparelane.money import dollars
from sparelane.payouts.v1 import payouts_pb2
from sparelane.payouts.v1.payouts_pb2 import Refund
from sparelane_gateway.web.dashboard.frame import at, pages
from sparelane_gateway.web.forms import Field, Form
from sparelane_gateway.web.visit import Visit


@pages.get("/refunds")
async def refunds(visit: Visit) -> Response:
    state = visit.choice("state", Refund.State)
    asked = payouts_pb2.ListRefundsRequest(state=state, newest_first=True)
    listed = await visit.page(asked, payouts_pb2.ListRefundsResponse)
    return visit.render("dashboard/refunds.html", refunds=listed)


@pages.get("/refunds/{id}")
async def refund(visit: Visit) -> Response:
    return visit.render("dashboard/refund.html", refund=await _refund(visit))


@pages.form("/refunds/{id}/cancel")
async def cancel_refund(visit: Visit) -> Form:
    shown = await _refund(visit)
    return Form(
        title="Cancel this refund",
        intro="Only what has not been sent can be withdrawn.",
        facts=_facts(shown),
        request=payouts_pb2.CancelRefundRequest(id=shown.id),
        submit="Cancel refund",
        danger=True,
        back=at(visit, f"/refunds/{shown.id}"),
        done="What had not been sent has been withdrawn.",
    )


@pages.get("/disputes")
async def disputes(visit: Visit) -> Response:
    state = visit.choice("state", Dispute.State)
    asked = disputes_pb2.ListDisputesRequest(state=state, newest_first=True)
    listed = await visit.page(asked, disputes_pb2.ListDisputesResponse)
    return visit.render("dashboard/disputes.html", disputes=listed)


@pages.get("/disputes/{id}")
async def dispute(visit: Visit) -> Response:
    shown = await _dispute(visit)
    asked = disputes_pb2.GetDisputeEvidenceRequest(id=shown.id)
    evidence = await visit.part(asked, DisputeEvidence)
    return visit.render("dashboard/dispute.html", dispute=shown, evidence=evidence)


@pages.form("/disputes/{id}/contest")
async def contest(visit: Visit) -> Form:
    shown = await _dispute(visit)
    return Form(
        title="Contest this dispute",
        intro="You can answer only once. The consent, the notices and the timeline go with it.",
        facts=_facts(shown),
        request=disputes_pb2.SubmitDisputeEvidenceRequest(id=shown.id),
        fields=[
            Field("statement", "Your statement", "long", required=False),
            Field("without_records", "Send my statement alone", "checkbox"),
        ],
        submit="Submit evidence",
        back=at(visit, f"/disputes/{shown.id}"),
        done="Your answer is on its way to the provider.",
    )


@pages.form("/disputes/{id}/accept")
async def accept(visit: Visit) -> Form:
    shown = await _dispute(visit)
    return Form(
        title="Accept this dispute",
        intro="The payer keeps the money. This cannot be undone.",
        facts=_facts(shown),
        request=disputes_pb2.AcceptDisputeRequest(id=shown.id),
        submit="Accept dispute",
        danger=True,
        back=at(visit, f"/disputes/{shown.id}"),
        done="Your answer is on its way to the provider.",
    )


async def _refund(visit: Visit) -> Refund:
    return await visit.call(payouts_pb2.GetRefundRequest(id=visit.path["id"]), Refund)


async def _dispute(visit: Visit) -> Dispute:
    return await visit.call(disputes_pb2.GetDisputeRequest(id=visit.path["id"]), Dispute)


def _facts(of: Refund | Dispute) -> dict[str, str]:
    return {"Bill": of.external_id, "Amount": dollars(of.amount_cents)}
