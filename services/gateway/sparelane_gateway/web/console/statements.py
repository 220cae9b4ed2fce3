"""Bank statements, and the lines that did not match by themselves."""

from collections.abc import AsyncIterator
from typing import Final

from starlette.datastructures import UploadFile
from starlette.responses import Response

from sparelane.money import dollars
from sparelane.reconciler.v1 import statements_pb2 as pb
from sparelane.reconciler.v1.cases_pb2 import Case, GetCaseRequest
from sparelane.refusal import not_found
from sparelane.runtime.validation import invalid
from sparelane_gateway.upload_route import PART_BYTES, send_in_parts
from sparelane_gateway.web.console.frame import page_of, pages
from sparelane_gateway.web.forms import Field, Form, fill
from sparelane_gateway.web.templating import words
from sparelane_gateway.web.visit import Visit

# A form's file waits on the gateway's disk. The command line streams larger ones.
_FILE_MEGABYTES_MAX: Final = 100
_OPTIONS: Final = (
    Field("account", "Account", hint="Our name for it, if the file does not say.", required=False),
    Field("new_account", "Nothing has been imported for this account yet", "checkbox"),
    Field(
        "override_reason",
        "Reason to import it even if its totals do not agree",
        hint="It is kept with your name.",
        required=False,
    ),
)
_ACCOUNTS: Final = {
    "": "Choose",
    **{
        name: words(name) for name in ("bank_fees", "interest", "provider_fees", "platform_funding")
    },
    "suspense": "Suspense, as it is still unknown",
}
_EXPLANATION: Final = (
    Field(
        "account",
        "Book it to",
        "select",
        "For a merchant's money, record a top-up.",
        True,
        _ACCOUNTS,
    ),
    Field("reason", "Reason"),
)


@pages.get("/statements")
async def statements(visit: Visit) -> Response:
    listed = await visit.page(
        pb.ListStatementsRequest(newest_first=True), pb.ListStatementsResponse
    )
    return visit.render("console/statements.html", statements=listed)


@pages.get("/statements/upload")
async def choose_file(visit: Visit) -> Response:
    return visit.render("console/upload.html", options=_OPTIONS, megabytes=_FILE_MEGABYTES_MAX)


@pages.post("/statements/upload", again=choose_file, bytes_max=_FILE_MEGABYTES_MAX * 2**20)
async def upload(visit: Visit) -> Response:
    if not (isinstance(file := visit.form.get("file"), UploadFile) and file.size):
        raise invalid(["file: choose a file that is not empty"])
    fill(visit, first := pb.UploadStatementRequest(), _OPTIONS)
    made = await send_in_parts(first, _chunks(file), lambda part: visit.call(part, pb.Statement))
    return visit.redirect(page_of(made.id))


async def _chunks(file: UploadFile) -> AsyncIterator[bytes]:
    while chunk := await file.read(PART_BYTES):
        yield chunk


@pages.get("/statements/{id}")
async def statement(visit: Visit) -> Response:
    found = await visit.call(pb.GetStatementRequest(id=visit.path["id"]), pb.Statement)
    asked = pb.ListStatementLinesRequest(
        statement_id=found.id, state=visit.choice("state", pb.StatementLine.State)
    )
    lines = await visit.page(asked, pb.ListStatementLinesResponse)
    return visit.render("console/statement.html", statement=found, lines=lines)


@pages.get("/lines")
async def lines(visit: Visit) -> Response:
    if visit.query.get("state") == "EXPECTED":
        return visit.render("console/lines.html", expected=await _open_items(visit))
    state = visit.choice("state", pb.StatementLine.State) or pb.StatementLine.UNMATCHED
    listed = await visit.page(
        pb.ListStatementLinesRequest(state=state), pb.ListStatementLinesResponse
    )
    return visit.render("console/lines.html", lines=listed)


async def _open_items(visit: Visit) -> pb.ListExpectedResponse:
    return await visit.page(pb.ListExpectedRequest(state=pb.Expected.OPEN), pb.ListExpectedResponse)


async def _line(visit: Visit) -> pb.StatementLine:
    asked = pb.ListStatementLinesRequest(id=visit.path["id"])
    for found in (await visit.call(asked, pb.ListStatementLinesResponse)).data:
        return found
    raise not_found("line", asked.id)


@pages.get("/lines/{id}")
async def line(visit: Visit) -> Response:
    found, expected = await _line(visit), None
    if found.suggested_id:
        asked = pb.ListExpectedRequest(id=found.suggested_id)
        expected = await visit.call(asked, pb.ListExpectedResponse)
    elif found.state == pb.StatementLine.UNMATCHED:
        expected = await _open_items(visit)
    return visit.render("console/line.html", line=found, expected=expected)


def _facts(of: pb.StatementLine) -> dict[str, str]:
    return {"Line": of.text, "Left over": dollars(of.rest_cents)}


@pages.form("/lines/{id}/match")
async def match(visit: Visit) -> Form:
    found = await _line(visit)
    return Form(
        title="Match this line",
        intro="The lines and the expected movements must come to the same amount.",
        facts=_facts(found),
        request=pb.MatchLinesRequest(line_ids=[found.id], expected_ids=visit.query.getlist("to")),
        fields=[
            Field("line_ids", "Lines", "long", "Their ids, one to a line."),
            Field("expected_ids", "Expected movements", "long", "Likewise.", required=False),
            Field("reason", "Reason"),
        ],
        submit="Match",
        back=page_of(found.id),
        done="The match is recorded.",
    )


def _explanation(line_id: str, facts: dict[str, str], back: str) -> Form:
    return Form(
        title="Explain this line",
        intro="This books it. Booking it to suspense turns down a suggestion, or undoes this.",
        facts=facts,
        request=pb.ExplainLineRequest(id=line_id),
        fields=_EXPLANATION,
        submit="Book it",
        back=back,
        done="The line is booked.",
    )


@pages.form("/lines/{id}/explain")
async def explain(visit: Visit) -> Form:
    found = await _line(visit)
    return _explanation(found.id, _facts(found), page_of(found.id))


@pages.form("/cases/{id}/explain")
async def explain_report_line(visit: Visit) -> Form:
    """A line of a provider's report is known only by its case."""
    case = await visit.call(GetCaseRequest(id=visit.path["id"]), Case)
    facts = {"Line": case.about_id, "Amount": dollars(case.amount_cents)}
    return _explanation(case.about_id, facts, page_of(case.id))
