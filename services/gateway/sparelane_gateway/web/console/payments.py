"""A payment's evidence side by side, corrections to it, and finding one."""

import asyncio
from typing import Any, Final

from starlette.responses import Response

from sparelane.attempts.v1.attempts_pb2 import ResolveAttemptRequest
from sparelane.bills.v1.bills_pb2 import Bill, GetBillRequest
from sparelane.money import dollars
from sparelane.payments.v1 import corrections_pb2 as pb
from sparelane.payments.v1.payments_pb2 import ListEvidenceRequest, ListEvidenceResponse
from sparelane.payouts.v1.payouts_pb2 import ResolvePayoutRequest, ResolveRefundRequest
from sparelane.reconciler.v1 import cases_pb2
from sparelane.reconciler.v1.reconciler_pb2 import TraceRequest, TraceResponse
from sparelane.refusal import Refusal, not_found
from sparelane_gateway.web.console.frame import page_of, pages
from sparelane_gateway.web.forms import Field, Form
from sparelane_gateway.web.templating import words
from sparelane_gateway.web.visit import Visit

OUTCOMES: Final = {"SUCCEEDED": "The money moved", "FAILED": "No money moved"}
# Strongest first.
_SOURCES: Final = {
    "statement": "Provider's report",
    "provider_query": "Look-up",
    "adapter": "Answer to our call",
    "provider_webhook": "Webhook",
    "operator": "Operator",
}
_OWNERS: Final = {"att": "attempts", "po": "payouts", "ref": "payouts"}
_RESOLVE: Final[dict[str, Any]] = {
    "charge": ResolveAttemptRequest,
    "payout": ResolvePayoutRequest,
    "refund": ResolveRefundRequest,
}
_LINKS_SHOWN: Final = 200
_WARNING: Final = (
    "Do this only when evidence has run out. The books and the bill follow it, and a payment that"
    " is written off may be made again."
)


def is_payment(some_id: str) -> bool:
    return some_id.partition("_")[0] in _OWNERS


def _owner(payment_id: str) -> str:
    if not is_payment(payment_id):
        raise not_found("payment", payment_id[:200])
    return _OWNERS[payment_id.partition("_")[0]]


async def _evidence(visit: Visit, limit: int = 1, cursor: str = "") -> ListEvidenceResponse:
    payment_id = visit.path["id"]
    asked = ListEvidenceRequest(
        payment_id=payment_id, newest_first=True, limit=limit, cursor=cursor
    )
    evidence = await visit.call(asked, ListEvidenceResponse, to=_owner(payment_id))
    if not evidence.HasField("payment"):
        raise not_found("payment", payment_id)
    return evidence


async def _corrections(visit: Visit) -> pb.ListCorrectionsResponse:
    asked = pb.ListCorrectionsRequest(payment_id=visit.path["id"], newest_first=True)
    return await visit.call(asked, pb.ListCorrectionsResponse, to=_owner(asked.payment_id))


@pages.get("/payments/{id}")
async def payment(visit: Visit) -> Response:
    evidence = await _evidence(visit, _LINKS_SHOWN, visit.query.get("cursor", ""))
    latest = {link.source: link for link in reversed(evidence.data)}
    theirs = cases_pb2.ListCasesRequest(about_id=evidence.payment.id)
    return visit.render(
        "console/payment.html",
        payment=evidence.payment,
        evidence=evidence,
        sources=_SOURCES,
        latest=[latest[source] for source in _SOURCES if source in latest],
        corrections=await _corrections(visit),
        cases=await visit.part(theirs, cases_pb2.ListCasesResponse),
    )


def _form(
    visit: Visit, of: ListEvidenceResponse.Record, facts: dict[str, str], **rest: Any
) -> Form:
    def done(correction: pb.Correction) -> Response:
        state = pb.Correction.State.Name(correction.state).lower()
        said = "waiting for a second person" if state == "waiting" else state
        return visit.redirect(page_of(of.id), f"The correction is {said}.")

    own = {words(of.kind): of.id, "Amount": dollars(of.amount_cents), "Now": words(of.status)}
    return Form(facts=own | facts, to=_owner(of.id), back=page_of(of.id), done=done, **rest)


@pages.form("/payments/{id}/correct")
async def correct(visit: Visit) -> Form:
    record = (await _evidence(visit)).payment
    moved = "COMPLETED" if record.kind == "payout" else "SUCCEEDED"
    outcomes = {"": "Choose", moved: OUTCOMES["SUCCEEDED"], "FAILED": OUTCOMES["FAILED"]}
    return _form(
        visit,
        record,
        {},
        title="Correct this payment",
        intro=_WARNING,
        request=_RESOLVE[record.kind](id=record.id),
        fields=[
            Field("state", "What happened", "select", options=outcomes),
            Field("reason", "Reason"),
            Field("evidence", "Evidence", "long", "Such as the provider's ticket."),
        ],
        submit="Make the correction",
        danger=True,
    )


@pages.form("/payments/{id}/proposals/{case_id}/{note_id}")
async def apply_proposal(visit: Visit) -> Form:
    record = (await _evidence(visit)).payment
    asked = cases_pb2.ListCaseNotesRequest(case_id=visit.path["case_id"], limit=1000)
    for note in (await visit.call(asked, cases_pb2.ListCaseNotesResponse)).data:
        if (note.id, note.about_id) == (visit.path["note_id"], record.id) and note.outcome:
            by = f"An agent of {note.person}" if note.agent else note.person
            facts = {"Reason": note.text, "Evidence": note.reference, "Proposed by": by}
            return _form(
                visit,
                record,
                {"Outcome": OUTCOMES[note.outcome], **facts},
                title="Apply this proposal",
                intro=f"The correction is made in your name. {_WARNING}",
                request=pb.ApplyProposalRequest(proposal_id=note.id),
                submit="Make the correction",
                danger=True,
            )
    raise not_found("proposal", visit.path["note_id"][:200])


async def _decision(visit: Visit, request: Any, **rest: Any) -> Form:
    record = (await _evidence(visit)).payment
    for each in (await _corrections(visit)).data:
        if each.id == visit.path["correction_id"]:
            facts = {"Reason": each.reason, "Evidence": each.evidence, "Asked by": each.operator}
            facts = {"Outcome": OUTCOMES[each.new_state], **facts}
            return _form(visit, record, facts, request=request(id=each.id), **rest)
    raise not_found("correction", visit.path["correction_id"][:200])


@pages.form("/payments/{id}/corrections/{correction_id}/approve")
async def approve(visit: Visit) -> Form:
    return await _decision(
        visit,
        pb.ApproveCorrectionRequest,
        title="Approve this correction",
        intro=_WARNING,
        submit="Approve",
        danger=True,
    )


@pages.form("/payments/{id}/corrections/{correction_id}/cancel")
async def cancel(visit: Visit) -> Form:
    return await _decision(
        visit,
        pb.CancelCorrectionRequest,
        title="Cancel this correction",
        intro="The payment stays as it is.",
        submit="Cancel the correction",
    )


@pages.get("/corrections")
async def corrections(visit: Visit) -> Response:
    listed = pb.ListCorrectionsResponse
    if (owner := visit.query.get("of", "")) in ("attempts", "payouts"):
        history = await visit.page(pb.ListCorrectionsRequest(newest_first=True), listed, to=owner)
        return visit.render("console/corrections.html", history=history)
    waiting = pb.ListCorrectionsRequest(state=pb.Correction.WAITING)
    charges, others = await asyncio.gather(
        *(visit.part(waiting, listed, to=each) for each in ("attempts", "payouts"))
    )
    large = cases_pb2.ListCasesRequest(owner="merchant", state="OPEN", kind="PAYOUT_NEEDS_APPROVAL")
    payouts = await visit.part(large, cases_pb2.ListCasesResponse)
    return visit.render("console/corrections.html", charges=charges, others=others, payouts=payouts)


@pages.get("/search")
async def search(visit: Visit) -> Response:
    wanted = visit.query.get("q", "").strip()
    try:
        found = await visit.call(TraceRequest(reference=wanted), TraceResponse)
    except Refusal as refusal:
        if refusal.status not in ("NOT_FOUND", "INVALID_ARGUMENT"):
            raise
        found = TraceResponse()
    # A merchant's own reference may look like one of our ids.
    if (own := page_of(wanted)) and not any(t.external_id == wanted for t in found.timelines):
        return visit.redirect(own)
    subjects = [timeline.subject_id for timeline in found.timelines]
    bills = (visit.call(GetBillRequest(id=s), Bill) for s in subjects if not is_payment(s))
    return visit.render(
        "console/search.html",
        bills=await asyncio.gather(*bills),
        payout_ids=list(filter(is_payment, subjects)),
        truncated=found.truncated,
    )
