from functools import partial
from typing import Any

from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.runtime.consumer import Handlers
from sparelane.runtime.merchants import SETTINGS_CHANGED, follow_gateway
from sparelane.runtime.service import Service
from sparelane_ledger import (
    audit,
    closing,
    daybook,
    manual,
    money_in,
    money_out,
    remittances,
    report_lines,
    statement,
    terms,
    views,
)
from sparelane_ledger.entries import ENTRIES, POSTINGS
from sparelane_ledger.redo import REDO
from sparelane_ledger.roster import Roster
from sparelane_ledger.store import COLLECTIONS
from sparelane_ledger.witness import serve_witness


def build(service: Service) -> None:
    service.history += [POSTINGS, ENTRIES, terms.TERMS]
    service.audits.append(audit.check_books)
    service.redo = REDO

    items: Handlers = {("remittance.itemised",): remittances.keep_items}
    fees: Handlers = {("fee.charged",): report_lines.book_fees, **items}
    service.consume("gateway", {SETTINGS_CHANGED: terms.keep_terms})
    service.consume(
        "reconciler",
        {
            ("report.line_unmatched", "report.swept", "line.rebooked"): report_lines.book_lines,
            ("remittance.reported",): remittances.keep_payouts,
            **items,
        },
    )
    attempts = service.consume("attempts", {money_in.EVENTS: money_in.book_attempts, **fees})
    service.timer(COLLECTIONS, "due_at", money_in.book_due)
    service.write(pb.KeepExcessRequest, money_in.keep_excess)
    service.erasers.append(money_in.hold_erasures)

    endings = ("payment.arrived", "payment.failed", "payment.returned")
    reserved: Handlers = {("payment.reserved",): money_out.note_reserved}
    payouts = service.consume("payouts", {**reserved, endings: money_out.book_endings, **fees})
    reserve = partial(money_out.serve_reserve, service.database, [attempts, payouts])
    service.answer(pb.ReserveRequest, reserve)

    service.read(pb.GetBalanceRequest, views.get_balance)
    service.read(pb.ListCollectionsRequest, views.list_collections)
    service.read(pb.ListAllocationsRequest, views.list_allocations)
    _serve_books(service)
    serve_witness(service)
    closing.serve_closing(service)


def _serve_books(service: Service) -> None:
    roster = Roster(service.database, follow_gateway(service))
    writes: list[tuple[Any, Any, Any]] = [
        (pb.CreatePostingRequest, pb.BatchCreatePostingsRequest, manual.draft_adjustment),
        (pb.RecordTopUpRequest, None, manual.draft_deposit),
        (pb.RecordFundingRequest, None, manual.draft_deposit),
    ]
    check = partial(manual.check_merchants, roster)
    for request, batch, draft in writes:
        service.write(request, manual.book, batch=batch, draft=draft, prepare=check)

    service.read(pb.GetTrialBalanceRequest, views.get_trial_balance)
    service.read(pb.ListAccountsRequest, views.list_accounts)
    service.read(pb.ListEntriesRequest, views.list_entries)
    remittance = partial(views.get_remittance, service.database, service.client)
    service.answer(pb.GetRemittanceRequest, remittance)
    service.answer(
        pb.GetMerchantStatementRequest, partial(statement.serve, service.database, roster)
    )
    service.read(pb.GetJournalRequest, daybook.get_journal)
    service.read(pb.ListJournalAccountsRequest, daybook.list_accounts)
    service.write(pb.SetJournalAccountRequest, daybook.set_accounts)
