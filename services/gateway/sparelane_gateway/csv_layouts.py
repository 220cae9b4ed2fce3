"""Each report's pages as the rows of a spreadsheet."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any, Final, NamedTuple

from google.protobuf.message import Message

from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.ledger.v1.period_books_pb2 import ListLatePostingsRequest, ListLatePostingsResponse
from sparelane.messages import name_of
from sparelane.reconciler.v1 import periods_pb2 as periods
from sparelane.refusal import Refusal

# Text is guarded on its way out. Only a Decimal is written as it is.
Cells = Sequence[str | Decimal]
Rows = AsyncIterator[list[Cells]]

# Xero imports 300 lines from one file, and does not say whether the heading is one of them.
XERO_LINES_MAX: Final = 299


def _dollars(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)


def _sides(cents: int) -> Cells:
    return _dollars(max(cents, 0)), _dollars(max(-cents, 0))


async def _remittance(pages: AsyncIterator[pb.Remittance]) -> Rows:
    totals = [0, 0, 0, 0]
    async for page in pages:
        payout = page.bank_reference, page.payout_id, page.banking_date, page.state
        amounts = [(a.gross_cents, a.fee_cents, a.gst_cents, a.net_cents) for a in page.data]
        totals = [sum(column) for column in zip(totals, *amounts, strict=True)]
        rows: list[Cells] = [
            (line.kind, line.bill_id, line.external_id, *map(_dollars, cents), *payout)
            for line, cents in zip(page.data, amounts, strict=True)
        ]
        if not page.next_cursor:
            rows.append(("total", "", "", *map(_dollars, totals), *payout))
        yield rows


def _owed(a: pb.MerchantStatement.Amounts) -> Cells:
    parts = a.pending_cents, a.available_cents, a.reserve_cents, a.in_transit_cents
    return list(map(_dollars, parts))


async def _statement(pages: AsyncIterator[pb.MerchantStatement]) -> Rows:
    def balance(day: str, kind: str, owed: pb.MerchantStatement.Amounts) -> Cells:
        return day, kind, "", "", "", _dollars(owed.total_cents), *_owed(owed), "", "", ""

    opened = False
    async for page in pages:
        rows = [] if opened else [balance(page.from_date, "opening_balance", page.opening)]
        opened = True
        for line in page.data:
            what = line.date, line.kind, line.subject_id, line.external_id
            totals = _dollars(line.change.total_cents), _dollars(line.balance_cents)
            fees = _dollars(line.platform_fee_cents), _dollars(line.gst_cents)
            rows.append((*what, *totals, *_owed(line.change), line.posting_id, *fees))
        if not page.next_cursor:
            rows.append(balance(page.to_date, "closing_balance", page.closing))
        yield rows


async def _trial_balance(pages: AsyncIterator[pb.TrialBalance]) -> Rows:
    async for page in pages:
        balances = [each.balance_cents for each in page.accounts]
        debits, credits = sum(c for c in balances if c > 0), -sum(c for c in balances if c < 0)
        rows: list[Cells] = [(each.name, *_sides(each.balance_cents)) for each in page.accounts]
        yield [*rows, ("total", _dollars(debits), _dollars(credits))]


async def _entries(pages: AsyncIterator[pb.ListEntriesResponse]) -> Rows:
    async for page in pages:
        yield [
            (
                *(e.posted_at.ToJsonString(), e.merchant_id, e.account, e.kind, e.subject_id),
                *(*_sides(e.amount_cents), _dollars(e.balance_cents)),
                *(e.reason, e.posted_by, e.posting_id, e.undoes_period, e.undoes_posting_id),
            )
            for e in page.data
        ]


async def _xero(pages: AsyncIterator[pb.Journal]) -> Rows:
    """All at once, so that Xero is never handed part of a period."""
    rows: list[Cells] = []
    async for page in pages:
        for line in page.data:
            if len(rows) == XERO_LINES_MAX:
                detail = f"to_date: Xero imports 300 lines at most. End before {line.date}."
                raise Refusal("INVALID_ARGUMENT", "JOURNAL_TOO_LONG", detail)
            # Xero makes one journal of the lines that share a narration and a date.
            journal = f"Sparelane {line.date}", f"{date.fromisoformat(line.date):%d/%m/%Y}"
            coded = line.account, line.code, line.tax_rate, _dollars(line.amount_cents)
            rows.append((*journal, *coded, "", "", "", ""))
    yield rows


def _treatment(number: int) -> str:
    return name_of(periods.Treatment, number) if number else ""


async def _period_report(pages: AsyncIterator[periods.PeriodReport]) -> Rows:
    async for r in pages:
        rows: list[Cells] = [
            ("trial_balance", a.name, "", "", "", *_sides(a.balance_cents), "")
            for a in r.trial_balance
        ]
        for e in r.exposures:
            cents, how = e.amount_cents, (_treatment(e.treatment), "", Decimal(e.payments))
            for account, leg in (e.debit_account, cents), (e.credit_account, -cents):
                rows.append(("uncertain", account, *how, *_sides(leg), ""))
        for u in r.unreconciled:
            what = u.kind, "", u.provider, Decimal(u.cases)
            rows.append(("unreconciled", *what, "", "", _dollars(u.amount_cents)))
        rows.append(("late_postings", "", "", "", Decimal(r.late_postings), "", "", ""))
        rows = [(*row, "", "") for row in rows]
        rows += (
            ("statements", s.account, *[""] * 6, s.first_day, s.last_day) for s in r.statements
        )
        yield [(*row, r.period, name_of(r.State, r.state), r.digest) for row in rows]


async def _uncertain(pages: AsyncIterator[periods.ListUncertainPaymentsResponse]) -> Rows:
    async for page in pages:
        yield [
            (
                *(p.payment_id, p.kind, _dollars(p.amount_cents), p.currency),
                *(p.payer_id, p.merchant_id, p.provider, p.uncertain_since_at.ToJsonString()),
                *(Decimal(p.age_seconds // 3600), p.state_at_end, p.state_now),
                *(p.effect_if, p.debit_account, p.credit_account),
                *(_treatment(p.treatment), p.treatment_reason, p.treated_by),
                p.treated_at.ToJsonString() if p.treatment else "",
            )
            for p in page.data
        ]


async def _late_postings(pages: AsyncIterator[ListLatePostingsResponse]) -> Rows:
    async for page in pages:
        yield [
            (
                *(p.posted_at.ToJsonString(), p.merchant_id, p.kind, p.subject_id),
                *(_dollars(p.amount_cents), p.posting_id, p.undoes_period, p.undoes_posting_id),
            )
            for p in page.data
        ]


class Layout(NamedTuple):
    rows: Callable[[AsyncIterator[Any]], Rows]
    heading: str
    # Without a byte order mark, Excel does not read UTF-8.
    mark: str = "\ufeff"


LAYOUTS: Final[Mapping[type[Message], Layout]] = {
    pb.GetRemittanceRequest: Layout(
        _remittance,
        "kind,bill_id,external_id,gross,fee,gst_in_fee,net,"
        "bank_reference,payout_id,banking_date,payout_state",
    ),
    pb.GetMerchantStatementRequest: Layout(
        _statement,
        "date,kind,subject_id,external_id,amount,balance,"
        "pending,available,reserve,in_transit,posting_id,platform_fee,gst",
    ),
    pb.GetTrialBalanceRequest: Layout(_trial_balance, "account,debit,credit"),
    pb.ListEntriesRequest: Layout(
        _entries,
        "posted_at,merchant_id,account,kind,subject_id,debit,credit,balance,"
        "reason,posted_by,posting_id,undoes_period,undoes_posting_id",
    ),
    periods.GetPeriodReportRequest: Layout(
        _period_report,
        "section,name,treatment,provider,count,debit,credit,amount,first_day,last_day,period,state,digest",
    ),
    periods.ListUncertainPaymentsRequest: Layout(
        _uncertain,
        "payment_id,kind,amount,currency,payer_id,merchant_id,provider,uncertain_since,"
        "age_hours,state_at_end,state_now,effect_if,debit_account,credit_account,"
        "treatment,treatment_reason,treated_by,treated_at",
    ),
    ListLatePostingsRequest: Layout(
        _late_postings,
        "posted_at,merchant_id,kind,subject_id,amount,posting_id,undoes_period,undoes_posting_id",
    ),
    pb.GetJournalRequest: Layout(
        _xero,
        "*Narration,*Date,Description,*AccountCode,*TaxRate,*Amount,"
        "TrackingName1,TrackingOption1,TrackingName2,TrackingOption2",
        mark="",
    ),
}
