from functools import partial

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Environment
from sparelane_bills import cover, customers, intake, leases
from sparelane_bills.store import BILLS, HISTORY
from sparelane_bills.views import Views, find_changes, list_changes


class BillsSettings(Environment):
    public_url: str


def build(service: Service) -> None:
    client = service.client
    views = Views(BillsSettings().public_url, service.secret("payer links"))
    service.history.append(HISTORY)

    gateway = service.consume("gateway", {("merchant.created",): customers.note_merchants})
    service.write(
        pb.CreateCustomerRequest,
        customers.create_customers,
        batch=pb.BatchCreateCustomersRequest,
        prepare=partial(customers.await_merchants, service.database, gateway),
    )
    service.write(
        pb.CreateBillRequest,
        partial(intake.submit_bills, views),
        batch=pb.BatchCreateBillsRequest,
        prepare=partial(intake.prepare, client),
    )
    service.write(
        pb.CancelBillRequest, partial(intake.cancel_bills, views), batch=pb.BatchCancelBillsRequest
    )
    service.read(pb.FindCustomersRequest, customers.find_customers)
    service.read(pb.GetBillRequest, views.get_bill)
    service.read(pb.GetPayerBillRequest, views.get_payer_bill)
    service.read(pb.ListBillsRequest, views.list_bills)
    service.read(pb.ListBillChangesRequest, list_changes)
    service.read(pb.FindBillChangesRequest, find_changes)

    service.timer(BILLS, "check_at", cover.apply_covers, prepare=partial(cover.recheck, client))
    service.timer(BILLS, "lease_at", leases.issue_leases)
    service.consume(
        "attempts",
        {
            ("mandate.created", "mandate.revoked"): cover.note_mandate_changes,
            ("lease.answered", "lease.corrected"): leases.apply_answers,
        },
    )
