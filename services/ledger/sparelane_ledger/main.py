from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.runtime.service import Service
from sparelane_ledger import audit, money_in, money_out, views
from sparelane_ledger.store import COLLECTIONS, ENTRIES


def build(service: Service) -> None:
    service.history.append(ENTRIES)
    service.audits.append(audit.check_books)

    service.consume("attempts", {tuple(money_in.TRIGGERS): money_in.book_attempts})
    service.consume("reconciler", {("report.line_unmatched",): money_in.book_unmatched})
    service.timer(COLLECTIONS, "release_at", money_in.release)

    service.read(pb.ReserveRequest, money_out.reserve)
    ends = ("payout.completed", "payout.failed", "payout.returned")
    service.consume("payouts", {ends: money_out.book_payouts})

    service.read(pb.GetBalanceRequest, views.get_balance)
    service.read(pb.GetTrialBalanceRequest, views.get_trial_balance)
    service.read(pb.ListCollectionsRequest, views.list_collections)
    service.read(pb.ListAllocationsRequest, views.list_allocations)
