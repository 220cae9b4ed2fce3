"""Gives an owner of payments the operator's calls on bank files, and their timers."""

from functools import partial

import sqlalchemy as sa

from sparelane.messages import to_message
from sparelane.payments.v1 import bank_files_pb2 as pb
from sparelane.provider import pauses
from sparelane.provider.aba import moves, queue, repeats, sightings, writing
from sparelane.provider.aba.adapter import BankFiles
from sparelane.provider.aba.erasure import erase_accounts
from sparelane.provider.aba.file import Direction
from sparelane.provider.aba.issuing import Issuer
from sparelane.provider.aba.returns import Returns
from sparelane.provider.aba.store import FILES, LINES, RETURNS, Contents
from sparelane.provider.authority import hear_objections
from sparelane.provider.desk import Owner
from sparelane.provider.payment import P
from sparelane.provider.profiles import Providers
from sparelane.provider.settings import ProviderCallSettings
from sparelane.refusal import Refusal
from sparelane.runtime import audit_log, contracts, validation
from sparelane.runtime.audit import check_guards
from sparelane.runtime.auth import Caller
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, page
from sparelane.runtime.service import Service


def serve_bank_files(
    service: Service, owner: Owner[P], providers: Providers, direction: Direction
) -> None:
    banks = [each for each in providers.by_name.values() if isinstance(each, BankFiles)]
    issuer, returns = Issuer(service, owner, direction, banks), Returns(service, owner, direction)
    recorder = moves.Recorder(owner, ProviderCallSettings().correction_approval_above_cents)
    service.history.append(RETURNS)
    service.audits.append(partial(check_guards, ["parts_are_kept", "parts_keep_their_records"]))
    service.erasers.append(partial(erase_accounts, owner.table, Contents(service)))
    service.write(pb.IssueBankFileRequest, issuer.issue, prepare=partial(hear_objections, service))
    service.write(pb.LodgeBankFileRequest, partial(recorder.change_files, "lodge"))
    service.write(pb.ConfirmBankFileRequest, partial(recorder.change_files, "confirm"))
    service.write(pb.CancelBankFileRequest, partial(recorder.change_files, "cancel"))
    service.write(pb.ImportReturnsRequest, returns.import_files)
    service.write(pb.ReturnLineRequest, returns.return_lines)
    service.read(pb.GetBankFileRequest, _get_file)
    service.read(pb.ListBankFilesRequest, _list_files)
    service.read(pb.ListBankLinesRequest, _list_lines)
    service.timer(FILES, "work_at", issuer.work)
    service.timer(FILES, "overdue_at", moves.note_overdue)
    service.timer(LINES, "overdue_at", partial(queue.note_overdue, direction))
    shown = partial(sightings.note_sightings, owner, returns)
    service.consume("reconciler", {("statement.showed",): shown})
    _serve_downloads(service)


def _serve_downloads(service: Service) -> None:
    """A read that is logged as a write is. As a write, it would store each copy for replay."""
    rpc, contents = contracts.find(pb.DownloadBankFileRequest, service.name), Contents(service)

    async def download(caller: Caller, asked: pb.DownloadBankFileRequest) -> pb.BankFileContent:
        if refusal := validation.check(asked):
            raise refusal

        async def read(tx: Tx) -> pb.BankFileContent:
            file = await get(tx, FILES, "bank_file", asked.id, "")
            if file.state not in ("ISSUED", "LODGED", "CONFIRMED"):
                raise moves.wrong_state(file)
            if file.repeats:
                raise repeats.refusal(file)
            # The last moment before the bank has it.
            theirs = sa.select(LINES.c.merchant_id).where(LINES.c.file_id == file.id).distinct()
            if file.state == "ISSUED" and await pauses.paused(tx, set(await tx.db.scalars(theirs))):
                raise pauses.refusal()
            if not writing.is_whole(content := await contents.read(tx, file.id)):
                detail = "A restore has lost its content. If the bank does not have it, cancel it."
                raise Refusal("FAILED_PRECONDITION", "BANK_FILE_LOST", detail)
            shown = moves.file_message(file)
            entries = audit_log.entries(caller, rpc.descriptor.name, [(asked, shown)], now=tx.now)
            await audit_log.AUDIT_LOG.insert(tx, list(entries))
            return pb.BankFileContent(file=shown, content=content)

        return await service.database.transact(read)

    service.handlers[rpc] = download


async def _get_file(tx: Tx, request: pb.GetBankFileRequest) -> pb.BankFile:
    return moves.file_message(await get(tx, FILES, "bank_file", request.id, ""))


async def _list_files(tx: Tx, request: pb.ListBankFilesRequest) -> pb.ListBankFilesResponse:
    files, cursor = await page(tx, FILES, request)
    return pb.ListBankFilesResponse(data=map(moves.file_message, files), next_cursor=cursor)


async def _list_lines(tx: Tx, request: pb.ListBankLinesRequest) -> pb.ListBankLinesResponse:
    lines, cursor = await page(tx, LINES, request)
    data = [to_message(pb.BankLine, line) for line in lines]
    return pb.ListBankLinesResponse(data=data, next_cursor=cursor)
