"""The trial balance, and closing a period."""

from datetime import date, timedelta

from google.protobuf.message import Message
from starlette.responses import Response

from sparelane.calendar import DAY, SYDNEY, at_hour
from sparelane.ledger.v1.ledger_pb2 import GetTrialBalanceRequest, TrialBalance
from sparelane.ledger.v1.period_books_pb2 import ListLatePostingsRequest
from sparelane.money import dollars
from sparelane.reconciler.v1 import periods_pb2 as pb
from sparelane.runtime.validation import invalid
from sparelane.words import count
from sparelane_gateway.web.console.frame import pages
from sparelane_gateway.web.forms import Field, Form
from sparelane_gateway.web.visit import Visit


@pages.get("/trial-balance")
async def trial_balance(visit: Visit) -> Response:
    request = GetTrialBalanceRequest()
    if day := visit.query.get("day", ""):
        try:
            next_day = at_hour(date.fromisoformat(day) + DAY, 0, SYDNEY)
            request.as_of.FromDatetime(next_day - timedelta(microseconds=1))
        except (ValueError, OverflowError):
            raise invalid(["day: give a date, such as 2027-03-31"]) from None
    trial = await visit.call(request, TrialBalance)
    return visit.render("console/trial_balance.html", accounts=trial.accounts, day=day)


def month(period: str) -> str:
    return f"{date.fromisoformat(f'{period}-01'):%B %Y}"


@pages.get("/periods")
async def periods(visit: Visit) -> Response:
    listed = await visit.page(pb.ListPeriodsRequest(newest_first=True), pb.ListPeriodsResponse)
    return visit.render("console/periods.html", periods=listed, month=month)


async def _report(visit: Visit) -> pb.PeriodReport:
    return await visit.call(pb.GetPeriodReportRequest(period=visit.path["period"]), pb.PeriodReport)


@pages.get("/periods/{period}")
async def period(visit: Visit) -> Response:
    report = await _report(visit)
    asked = pb.ListUncertainPaymentsRequest(period=report.period)
    return visit.render(
        "console/period.html",
        report=report,
        title=month(report.period),
        is_over=report.ends_at.seconds <= visit.values["now"].timestamp(),
        payments=await visit.page(asked, pb.ListUncertainPaymentsResponse),
    )


def _download(name: str, request: type[Message]) -> None:
    @pages.get(f"/periods/{{period}}/{name}.csv")
    async def download(visit: Visit) -> Response:
        return await visit.download(request, f"{visit.path['period']}-{name}.csv")


_download("report", pb.GetPeriodReportRequest)
_download("uncertain-payments", pb.ListUncertainPaymentsRequest)
_download("late-postings", ListLatePostingsRequest)


@pages.form("/periods/{period}/treat")
async def treat(visit: Visit) -> Form:
    report, payment_id = await _report(visit), visit.query.get("payment", "")
    which = payment_id or f"All without a treatment: {count(report.untreated_payments, 'payment')}"
    treatments = {
        "": "Choose",
        "ACCRUE": "Accrue: count it in this month's accounts",
        "HOLD": "Hold: leave it out until evidence settles it",
        "DISCLOSE": "Disclose: leave it out, with a note",
    }
    return Form(
        title="Treat uncertain payments",
        intro="This records finance's decision. It changes no payment and posts nothing.",
        facts={"Period": month(report.period), "Payments": which},
        request=pb.TreatPaymentsRequest(
            period=report.period,
            payment_ids=[payment_id] if payment_id else [],
            all_untreated=not payment_id,
        ),
        fields=[
            Field("treatment", "Treatment", "select", options=treatments),
            Field("reason", "Reason", hint="It is kept for good, so name no payer."),
        ],
        submit="Record",
        back=f"/console/periods/{report.period}",
        done="The treatment is recorded.",
    )


@pages.form("/periods/{period}/close")
async def close(visit: Visit) -> Form:
    report = await _report(visit)
    return Form(
        title=f"Close {month(report.period)}",
        intro="Its report is frozen, and nothing more can be booked in it. Nothing reopens it.",
        facts={
            "Uncertain payments": f"{report.uncertain_payments:,}",
            "Unreconciled cases": f"{sum(each.cases for each in report.unreconciled):,}",
            "In suspense": dollars(-report.suspense_cents),
        },
        request=pb.ClosePeriodRequest(period=report.period),
        submit="Close for good",
        danger=True,
        back=f"/console/periods/{report.period}",
        done=f"{month(report.period)} is closed.",
    )
