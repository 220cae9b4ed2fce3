"""The exception queue, its incidents, and what an operator does with a case."""

from collections.abc import Sequence
from typing import Any, Final

from google.protobuf.message import Message
from starlette.responses import Response

from sparelane.money import dollars
from sparelane.reconciler.v1 import cases_pb2 as pb
from sparelane_gateway.web.console.frame import page_of, pages
from sparelane_gateway.web.console.payments import OUTCOMES, is_payment
from sparelane_gateway.web.forms import Field, Form
from sparelane_gateway.web.templating import words
from sparelane_gateway.web.visit import Visit

_INCIDENTS_SHOWN: Final = 5
_NOTES_SHOWN: Final = 200
_VIEWS: Final[dict[str, dict[str, Any]]] = {
    "escalated": {"escalated": True},
    **{owner: {"owner": owner} for owner in ("operator", "reconciler", "security", "merchant")},
    "resolved": {"state": "RESOLVED", "newest_first": True},
}


def _person(visit: Visit) -> str:
    return visit.caller.person if visit.caller else ""


async def _cases(visit: Visit, **always: str) -> pb.ListCasesResponse:
    """The oldest comes first."""
    views = _VIEWS | {"mine": {"assignee": _person(visit)}}
    filters = {"state": "OPEN", **always, **views.get(visit.query.get("view", ""), {})}
    return await visit.page(pb.ListCasesRequest(**filters), pb.ListCasesResponse)


@pages.get("")
async def queue(visit: Visit) -> Response:
    oldest = pb.ListIncidentsRequest(state=pb.Incident.OPEN, limit=_INCIDENTS_SHOWN)
    incidents = await visit.call(oldest, pb.ListIncidentsResponse)
    return visit.render("console/queue.html", incidents=incidents, cases=await _cases(visit))


@pages.get("/incidents")
async def incidents(visit: Visit) -> Response:
    state = visit.choice("state", pb.Incident.State) or pb.Incident.OPEN
    request = pb.ListIncidentsRequest(state=state, newest_first=state != pb.Incident.OPEN)
    listed = await visit.page(request, pb.ListIncidentsResponse)
    return visit.render("console/incidents.html", incidents=listed)


@pages.get("/incidents/{id}")
async def incident(visit: Visit) -> Response:
    found = await visit.call(pb.GetIncidentRequest(id=visit.path["id"]), pb.Incident)
    cases = await _cases(visit, incident_id=found.id)
    return visit.render("console/incident.html", incident=found, cases=cases)


async def _case(visit: Visit) -> pb.Case:
    return await visit.call(pb.GetCaseRequest(id=visit.path["id"]), pb.Case)


@pages.get("/cases/{id}")
async def case(visit: Visit) -> Response:
    found = await _case(visit)
    cursor = visit.query.get("cursor", "")
    asked = pb.ListCaseNotesRequest(case_id=found.id, limit=_NOTES_SHOWN, cursor=cursor)
    notes = await visit.call(asked, pb.ListCaseNotesResponse)
    return visit.render(
        "console/case.html", case=found, notes=notes, is_payment=is_payment(found.about_id)
    )


@pages.post("/cases/{id}/comment", again=case)
async def comment(visit: Visit) -> Response:
    request = pb.CommentOnCaseRequest(id=visit.path["id"], text=visit.field("text"))
    return visit.redirect(page_of((await visit.call(request, pb.Note)).case_id), "Comment added.")


@pages.post("/cases/{id}/look-up", again=case)
async def look_up(visit: Visit) -> Response:
    asked = await visit.call(pb.LookUpCaseRequest(id=visit.path["id"]), pb.Case)
    said = "The provider is being asked. Its answer will be in the payment's evidence."
    return visit.redirect(page_of(asked.id), said)


def _form(of: pb.Case, request: Message, fields: Sequence[Field], **rest: Any) -> Form:
    amount = dollars(of.amount_cents) if of.amount_cents else ""
    facts = {"Case": words(of.kind), "About": of.about_id, "Amount": amount}
    return Form(facts=facts, request=request, fields=fields, back=page_of(of.id), **rest)


@pages.form("/cases/{id}/assign")
async def assign(visit: Visit) -> Form:
    found = await _case(visit)
    return _form(
        found,
        pb.AssignCaseRequest(id=found.id, assignee=found.assignee or _person(visit)),
        [Field("assignee", "Assignee", hint="Leave it empty to unassign.", required=False)],
        title="Assign this case",
        submit="Assign",
        done="The assignment is saved.",
    )


@pages.form("/cases/{id}/evidence")
async def attach(visit: Visit) -> Form:
    found = await _case(visit)
    return _form(
        found,
        pb.AttachCaseEvidenceRequest(id=found.id),
        [
            Field("text", "Evidence", "long", "Give this, a document, or both.", required=False),
            Field("reference", "Where the document is kept", required=False),
            Field("digest", "Its SHA-256", hint="In hex. A document needs it.", required=False),
        ],
        title="Attach evidence",
        intro="It is for people to weigh, and changes no payment.",
        submit="Attach",
        done="The evidence is attached.",
    )


@pages.form("/cases/{id}/propose")
async def propose(visit: Visit) -> Form:
    found = await _case(visit)
    outcome = [
        Field("outcome", "Outcome", "select", required=False, options={"": "None"} | OUTCOMES),
        Field("evidence", "Evidence", "long", "What the outcome rests on.", required=False),
    ]
    return _form(
        found,
        pb.ProposeResolutionRequest(id=found.id),
        [Field("reason", "What should be done", "long"), *outcome * is_payment(found.about_id)],
        title="Propose a resolution",
        intro="It changes nothing until someone applies it.",
        submit="Propose",
        done="The proposal is recorded.",
    )


@pages.form("/cases/{id}/resolve")
async def resolve(visit: Visit) -> Form:
    found = await _case(visit)
    return _form(
        found,
        pb.ResolveCaseRequest(id=found.id),
        [Field("reason", "Reason", "long")],
        title="Resolve this case",
        intro="It changes no payment and moves no money. If the cause comes again, so does a case.",
        submit="Resolve",
        done="The case is resolved.",
    )
