"""The first page, the search, and the cases."""

import asyncio
import re
from datetime import timedelta
from typing import Any, Final

from starlette.responses import Response

from sparelane.attempts.v1.attempts_pb2 import ListAttemptsRequest, ListAttemptsResponse
from sparelane.attempts.v1.disputes_pb2 import ListDisputesRequest, ListDisputesResponse
from sparelane.bills.v1 import bills_pb2, customers_pb2
from sparelane.calendar import DAY
from sparelane.ledger.v1.ledger_pb2 import Balance, GetBalanceRequest
from sparelane.payouts.v1 import payouts_pb2
from sparelane.reconciler.v1 import cases_pb2
from sparelane_gateway.web.dashboard.chart import SPAN, chart_of
from sparelane_gateway.web.dashboard.frame import at, customer_names, pages, today
from sparelane_gateway.web.visit import PAGE_ROWS, Visit

# A bill comes about ten days before it is due, so the chart looks that far ahead and a little more.
_AHEAD: Final = timedelta(days=13)
_ROWS: Final = 5
_TEXT_MAX: Final = 200
_PAGES: Final = {
    "bill": "bills",
    "cus": "customers",
    "man": "mandates",
    "po": "payouts",
    "ref": "refunds",
    "dsp": "disputes",
}
_ID: Final = re.compile(rf"({'|'.join(_PAGES)})_[0-9a-f]{{24,32}}")


@pages.get("")
async def overview(visit: Visit) -> Response:
    now = await today(visit)
    wanted = visit.query.get("back", "")
    back = int(wanted) if re.fullmatch(r"-?[0-9]{1,2}", wanted) else 0
    last = now + _AHEAD - SPAN * back
    first = last - SPAN + DAY
    totals, paid, balance, stuck, cases, payouts = await asyncio.gather(
        visit.part(
            bills_pb2.ListDailyTotalsRequest(due_from=str(first), due_to=str(last)),
            bills_pb2.ListDailyTotalsResponse,
        ),
        _paid_out(visit, str(first), str(last)),
        visit.part(GetBalanceRequest(), Balance),
        _stuck_bills(visit),
        visit.part(
            cases_pb2.ListCasesRequest(state="OPEN", owner="merchant", limit=_ROWS),
            cases_pb2.ListCasesResponse,
        ),
        visit.part(
            payouts_pb2.ListPayoutsRequest(newest_first=True, limit=_ROWS),
            payouts_pb2.ListPayoutsResponse,
        ),
    )
    return visit.render(
        "dashboard/overview.html",
        chart=chart_of(first, totals.data, paid) if totals and paid is not None else None,
        first=first,
        last=last,
        today=now,
        back=back,
        balance=balance,
        stuck=stuck,
        cases=cases,
        payouts=payouts,
    )


async def _stuck_bills(visit: Visit) -> list[bills_pb2.Bill] | None:
    """The newest of those that nothing will collect until someone acts."""
    bills: list[bills_pb2.Bill] = []
    for state in "FAILED", "EXCEPTION", "VALIDATED", "RECEIVED":
        asked = bills_pb2.ListBillsRequest(state=state, newest_first=True, limit=_ROWS)
        if not (page := await visit.part(asked, bills_pb2.ListBillsResponse)):
            return None
        bills += page.data
    return sorted(bills, key=lambda bill: bill.id, reverse=True)[:_ROWS]


async def _paid_out(visit: Visit, first: str, last: str) -> list[payouts_pb2.Payout] | None:
    asked = payouts_pb2.ListPayoutsRequest(
        state="COMPLETED", from_date=first, to_date=last, limit=1000
    )
    payouts: list[payouts_pb2.Payout] = []
    while page := await visit.part(asked, payouts_pb2.ListPayoutsResponse):
        payouts += page.data
        if not page.next_cursor:
            return payouts
        asked.cursor = page.next_cursor
    return None


@pages.get("/search")
async def search(visit: Visit) -> Response:
    """Every question is a look-up in an index. One that is not answered is never "no match"."""
    text = visit.query.get("q", "").strip()[:_TEXT_MAX]
    if not text:
        return visit.redirect(at(visit))
    if is_id := _ID.fullmatch(text):
        return visit.redirect(at(visit, f"/{_PAGES[is_id[1]]}/{text}"))

    async def find(request: Any, response: Any, field: str, *values: str) -> list[Any]:
        asked = (request(limit=PAGE_ROWS, **{field: value}) for value in dict.fromkeys(values))
        found = await asyncio.gather(*(visit.call(each, response) for each in asked))
        return [row for page in found for row in page.data]

    bills = bills_pb2.ListBillsRequest, bills_pb2.ListBillsResponse
    theirs = "provider_reference"
    customers, found, attempts, disputes, refunds, payouts = await asyncio.gather(
        visit.call(
            customers_pb2.SearchCustomersRequest(text=text), customers_pb2.SearchCustomersResponse
        ),
        find(*bills, "external_id", text, text.upper()[:_TEXT_MAX]),
        find(
            ListAttemptsRequest, ListAttemptsResponse, "id" if text[:4] == "att_" else theirs, text
        ),
        find(ListDisputesRequest, ListDisputesResponse, theirs, text),
        find(payouts_pb2.ListRefundsRequest, payouts_pb2.ListRefundsResponse, theirs, text),
        find(payouts_pb2.ListPayoutsRequest, payouts_pb2.ListPayoutsResponse, theirs, text),
    )
    found += await find(*bills, "id", *(each.bill_id for each in attempts))
    return visit.render(
        "dashboard/search.html",
        wanted=text,
        bills=found,
        names=await customer_names(visit, found),
        customers=customers,
        disputes=disputes,
        refunds=refunds,
        payouts=payouts,
    )


@pages.get("/cases")
async def cases(visit: Visit) -> Response:
    state = visit.choice("state", cases_pb2.Case.State) or cases_pb2.Case.OPEN
    asked = cases_pb2.ListCasesRequest(state=state, newest_first=True)
    listed = await visit.page(asked, cases_pb2.ListCasesResponse)
    return visit.render("dashboard/cases.html", cases=listed)
