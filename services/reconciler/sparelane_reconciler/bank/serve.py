"""The wiring of statements, and their lists."""

from functools import partial

from sparelane.messages import to_message
from sparelane.provider.settings import ProviderCallSettings
from sparelane.reconciler.v1 import statements_pb2 as pb
from sparelane.runtime.catalogue import types_of
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, page
from sparelane.runtime.service import Service
from sparelane.runtime.tables import constant
from sparelane_reconciler.bank import decisions, expecting, imports, store
from sparelane_reconciler.bank.store import ACCOUNTS, EXPECTED, LINES, STATEMENTS


def serve_statements(service: Service) -> None:
    files = types_of("bank_file", "bank_lines")
    service.consume("ledger", {("bank.posted",): expecting.note_postings})
    service.consume("attempts", {files: partial(expecting.note_bank_files, "debit")})
    service.consume(
        "payouts",
        {
            files: partial(expecting.note_bank_files, "credit"),
            ("correction.applied",): expecting.note_corrections,
        },
    )
    service.timer(STATEMENTS, "work_at", imports.work)
    service.write(pb.UploadStatementRequest, imports.upload)
    above_cents = ProviderCallSettings().correction_approval_above_cents
    service.write(pb.MatchLinesRequest, partial(decisions.match_lines, above_cents))
    service.write(pb.ExplainLineRequest, decisions.explain_lines)
    service.read(pb.GetStatementRequest, _get_statement)
    service.read(pb.ListStatementsRequest, _list_statements)
    service.read(pb.ListStatementLinesRequest, _list_lines)
    service.read(pb.ListExpectedRequest, _list_expected)
    service.read(pb.GetBankPositionRequest, _get_position)


async def _get_statement(tx: Tx, request: pb.GetStatementRequest) -> pb.Statement:
    return to_message(pb.Statement, await get(tx, STATEMENTS, "statement", request.id, ""))


async def _list_statements(tx: Tx, request: pb.ListStatementsRequest) -> pb.ListStatementsResponse:
    rows, cursor = await page(tx, STATEMENTS, request)
    data = [to_message(pb.Statement, row) for row in rows]
    return pb.ListStatementsResponse(data=data, next_cursor=cursor)


async def _list_lines(
    tx: Tx, request: pb.ListStatementLinesRequest
) -> pb.ListStatementLinesResponse:
    rows, cursor = await page(
        tx,
        LINES,
        request,
        statement_id=store.of_statement,
        state=lambda s: LINES.c.state == constant(s),
    )
    data = [to_message(pb.StatementLine, row) for row in rows]
    return pb.ListStatementLinesResponse(data=data, next_cursor=cursor)


async def _list_expected(tx: Tx, request: pb.ListExpectedRequest) -> pb.ListExpectedResponse:
    rows, cursor = await page(
        tx, EXPECTED, request, state=lambda s: EXPECTED.c.state == constant(s)
    )
    data = [to_message(pb.Expected, row) for row in rows]
    return pb.ListExpectedResponse(data=data, next_cursor=cursor)


async def _get_position(tx: Tx, request: pb.GetBankPositionRequest) -> pb.BankPosition:
    accounts = [to_message(pb.BankPosition.Account, each) for each in await ACCOUNTS.select(tx)]
    return pb.BankPosition(accounts=accounts, **(await store.sum_position(tx) if accounts else {}))
