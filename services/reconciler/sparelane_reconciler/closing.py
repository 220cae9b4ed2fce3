"""Closes a period in three steps, each safe to repeat: freeze, bar the ledger, seal."""

from datetime import datetime, timedelta
from functools import partial
from typing import Final

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.ledger.v1 import period_books_pb2 as ledger
from sparelane.messages import optional_instant, timestamp
from sparelane.reconciler.v1 import periods_pb2 as pb
from sparelane.refusal import Refusal
from sparelane.runtime import contracts
from sparelane.runtime.audit import check_guards
from sparelane.runtime.auth import Caller
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import page
from sparelane.runtime.service import Service
from sparelane.runtime.writes import Command
from sparelane_reconciler import period_rules as rules
from sparelane_reconciler import period_store as store
from sparelane_reconciler import treatments
from sparelane_reconciler.period_store import LINES, PERIODS, TREATMENTS, Line, Period
from sparelane_reconciler.unreconciled import importing

# The caller's own request has had its time by then.
FINISH_AFTER: Final = timedelta(minutes=1)

_Asked = tuple[Command[pb.ClosePeriodRequest], datetime | None]
_Books = dict[str, ledger.PeriodBooks]


def serve_closing(service: Service) -> None:
    closer, rpc = _Closer(service), contracts.find(pb.ClosePeriodRequest)
    service.history += [LINES, TREATMENTS]
    service.audits.append(check_reports)
    service.answer(pb.ListPeriodsRequest, closer.list_periods)
    service.answer(pb.GetPeriodReportRequest, closer.get_report)
    service.read(pb.ListUncertainPaymentsRequest, treatments.list_uncertain)
    service.write(pb.TreatPaymentsRequest, treatments.treat)
    service.read(pb.ListTreatmentsRequest, treatments.list_decisions)

    # The freeze is the write. What follows it needs the network, and so comes after its commit.
    service.write(pb.ClosePeriodRequest, _freeze_all, prepare=closer.catch_up)
    freeze = service.handlers[rpc]

    async def close(caller: Caller, request: pb.ClosePeriodRequest) -> pb.PeriodReport:
        await freeze(caller, request)
        return await closer.finish(request.period)

    service.handlers[rpc] = close
    service.timer(PERIODS, "finish_at", _seal, prepare=closer.bar_ledger)


class _Closer:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._transact = service.database.transact
        self._call = partial(service.client.call, wait_for_ready=True)

    async def _first_entry_at(self) -> datetime | None:
        first = await self._call(ledger.GetFirstEntryRequest(), ledger.FirstEntry)
        return optional_instant(first, "posted_at")

    async def list_periods(self, request: pb.ListPeriodsRequest) -> pb.ListPeriodsResponse:
        first_entry_at = await self._first_entry_at()

        async def read(tx: Tx) -> pb.ListPeriodsResponse:
            periods, cursor = await page(tx, PERIODS, request)
            _, turn = await store.read_turn(tx, first_entry_at)
            data = map(_frozen_report, periods)
            return pb.ListPeriodsResponse(data=data, next_cursor=cursor, next_to_close=turn)

        return await self._transact(read)

    async def get_report(self, request: pb.GetPeriodReportRequest) -> pb.PeriodReport:
        period = request.period

        async def read(tx: Tx) -> pb.PeriodReport:
            treatments.check_begun(tx, period)
            if frozen := (await PERIODS.by_id(tx, [period])).get(period):
                return _frozen_report(frozen)
            return await store.draft_report(tx, period, await store.read_uncertain(tx, period))

        if not (report := await self._transact(read)).digest:
            asked = ledger.GetPeriodBooksRequest(period=period)
            _add_books(report, await self._call(asked, ledger.PeriodBooks))
        return report

    async def catch_up(self, commands: list[Command[pb.ClosePeriodRequest]]) -> list[_Asked]:
        """A report must miss nothing that is known elsewhere, so a silent service refuses it."""
        consumers = {each.producer: each for each in self._service.consumers}
        # Its own log last: the others' events raise cases there.
        for producer in "attempts", "payouts", "ledger", "reconciler":
            await consumers[producer].catch_up()
        first_entry_at = await self._first_entry_at()
        return [(command, first_entry_at) for command in commands]

    async def bar_ledger(self, periods: list[Period]) -> _Books:
        requests = (
            ledger.ClosePeriodBooksRequest(period=p.period) for p in periods if not p.digest
        )
        return {each.period: await self._call(each, ledger.PeriodBooks) for each in requests}

    async def finish(self, period: str) -> pb.PeriodReport:
        frozen = await self._transact(lambda tx: PERIODS.select(tx, PERIODS.c.period == period))
        books = await self.bar_ledger(frozen)
        await self._transact(lambda tx: _seal(tx, books))
        return await self.get_report(pb.GetPeriodReportRequest(period=period))


def _frozen_report(period: Period) -> pb.PeriodReport:
    report = pb.PeriodReport.FromString(period.report)
    report.digest = period.digest
    return report


def _add_books(report: pb.PeriodReport, books: ledger.PeriodBooks) -> None:
    report.trial_balance.extend(books.trial_balance)
    report.suspense_cents = sum(
        a.balance_cents for a in books.trial_balance if a.name == "suspense"
    )
    report.late_postings = books.late_postings


async def _freeze_all(tx: Tx, asked: list[_Asked]) -> list[pb.PeriodReport | Refusal]:
    await tx.lock([PERIODS.name])
    return [await _freeze(tx, c.request.period, c.caller.person, first_at) for c, first_at in asked]


async def _freeze(
    tx: Tx, period: str, person: str, first_entry_at: datetime | None
) -> pb.PeriodReport | Refusal:
    if frozen := (await PERIODS.by_id(tx, [period])).get(period):
        return _frozen_report(frozen)
    last, turn = await store.read_turn(tx, first_entry_at)
    too_soon = rules.not_over(period, now=tx.now)
    if refusal := too_soon or rules.out_of_turn(period, last_closed=last, turn=turn):
        return refusal
    if statement_id := await importing(tx):
        detail = f"Statement {statement_id} is still being imported. Close once it is IMPORTED."
        return Refusal("FAILED_PRECONDITION", "STATEMENT_IMPORTING", detail)
    lines = await store.read_uncertain(tx, period)
    report = await store.draft_report(tx, period, lines)
    if untreated := report.untreated_payments:
        detail = f"Uncertain payments of {period} have no treatment yet: {untreated:,} of them."
        return Refusal("FAILED_PRECONDITION", "PAYMENTS_UNTREATED", detail)

    report.state, report.closed_by = report.CLOSING, person
    report.closed_at.CopyFrom(timestamp(tx.now))
    kept = [Line(period=period, payment_id=n.payment_id, line=n.SerializeToString()) for n in lines]
    await LINES.insert(tx, kept)
    row = Period(period=period, report=report.SerializeToString(), finish_at=tx.now + FINISH_AFTER)
    await PERIODS.insert(tx, [row])
    return report


async def _seal(tx: Tx, books: _Books) -> None:
    for period, frozen in (await PERIODS.by_id(tx, books, lock=True)).items():
        if not frozen.digest:
            _add_books(report := _frozen_report(frozen), books[period])
            report.state = report.CLOSED
            digest = await store.digest_of(tx, period, sealed := report.SerializeToString())
            await PERIODS.update(tx, [Period(period=period, report=sealed, digest=digest)])


async def check_reports(tx: Tx) -> list[Violation]:
    violations = await check_guards(("closed_for_good", "periods_are_kept"), tx)
    for each in await PERIODS.select(tx, PERIODS.c.digest != ""):
        if await store.digest_of(tx, each.period, each.report) != each.digest:
            detail = "The closed period's report no longer has its digest."
            violations.append(
                Violation(promise=4, code="PERIOD_REWRITTEN", about_id=each.period, detail=detail)
            )
    return violations
