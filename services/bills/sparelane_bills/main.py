from functools import partial
from typing import Any

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.bills.v1 import customers_pb2
from sparelane.runtime.catalogue import types_of
from sparelane.runtime.gauges import show_gauges
from sparelane.runtime.merchants import await_merchants, follow_gateway
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Environment
from sparelane_bills import (
    commands,
    cover,
    customers,
    erasures,
    external,
    intake,
    leases,
    outlook,
    proposals,
    totals,
)
from sparelane_bills.payer_access import serve_payers
from sparelane_bills.payer_rules import Signer
from sparelane_bills.redo import REDO
from sparelane_bills.store import BILLS, HISTORY
from sparelane_bills.views import Views, find_changes, list_changes


class BillsSettings(Environment):
    public_url: str


def build(service: Service) -> None:
    signer = Signer(service.secret("payer links"))
    views = Views(BillsSettings().public_url, signer)
    service.history.append(HISTORY)
    service.redo = REDO
    _serve_customers(service)
    erasures.serve_erasures(service)
    _serve_changes(service, views)
    serve_payers(service, views, signer)

    service.read(pb.GetBillRequest, views.get_bill)
    service.read(pb.GetAddresseesRequest, views.get_addressees)
    service.read(pb.CheckPaymentsRequest, proposals.check_payments)
    service.read(pb.ListBillsRequest, views.list_bills)
    service.read(pb.ListDailyTotalsRequest, totals.list_totals)
    service.read(pb.ListBillChangesRequest, list_changes)
    service.read(pb.FindBillChangesRequest, find_changes)
    service.read(pb.ListExternalPaymentsRequest, external.list_payments)

    recheck = partial(cover.recheck, service.client)
    service.timer(BILLS, "check_at", cover.apply_covers, prepare=recheck)
    pace = leases.Pace(service.database, service.client)
    service.timer(BILLS, "lease_at", leases.issue_leases, pace=pace.wait)
    read_leases = partial(service.database.transact, leases.read_gauges)
    show_gauges(service, [leases.OUT, leases.AGE], read_leases)
    service.on_start.append(partial(service.database.transact, outlook.start))
    backlogs = partial(outlook.ask_for_backlogs, service.client)
    service.timer(outlook.OUTLOOK, "check_at", outlook.look_ahead, prepare=backlogs)
    service.consume(
        "attempts",
        {
            types_of("mandate"): cover.note_mandate_changes,
            ("lease.answered", "lease.corrected"): leases.apply_answers,
            ("proposal.authorized",): proposals.lease_proposals,
        },
    )
    service.consume("payouts", {("payment.arrived", "payment.returned"): leases.note_refunds})


def _serve_customers(service: Service) -> None:
    gateway = follow_gateway(service, cover.note_settings)
    service.write(
        customers_pb2.CreateCustomerRequest,
        customers.create_customers,
        batch=customers_pb2.BatchCreateCustomersRequest,
        prepare=partial(await_merchants, service.database, gateway),
    )
    service.write(
        customers_pb2.UpdateCustomerRequest,
        customers.update_customers,
        batch=customers_pb2.BatchUpdateCustomersRequest,
    )
    service.read(customers_pb2.GetCustomerRequest, customers.get_customer)
    service.read(customers_pb2.ListCustomersRequest, customers.list_customers)
    service.read(customers_pb2.SearchCustomersRequest, customers.search_customers)
    service.read(customers_pb2.GetCustomersRequest, customers.get_customers)
    service.read(customers_pb2.FindCustomersRequest, customers.find_customers)


def _serve_changes(service: Service, views: Views) -> None:
    service.write(
        pb.CreateBillRequest,
        partial(intake.submit_bills, views),
        batch=pb.BatchCreateBillsRequest,
        result=intake.Result,
        prepare=partial(intake.prepare, service.client),
    )
    verbs: list[tuple[Any, Any, Any]] = [
        (pb.CancelBillRequest, pb.BatchCancelBillsRequest, commands.cancel),
        (pb.HoldBillRequest, pb.BatchHoldBillsRequest, commands.hold),
        (pb.ReleaseBillRequest, pb.BatchReleaseBillsRequest, commands.release),
        (pb.RetryBillRequest, pb.BatchRetryBillsRequest, commands.retry),
        (pb.SetPlanRequest, pb.BatchSetPlansRequest, commands.set_plan),
    ]
    for request, batch, decide in verbs:
        service.write(request, partial(commands.apply, views, decide), batch=batch)
    service.write(
        pb.PayBillRequest,
        partial(commands.apply, views, commands.pay),
        batch=pb.BatchPayBillsRequest,
        prepare=partial(commands.prepare_payments, service.database, service.client),
    )
    service.write(
        pb.RecordExternalPaymentRequest,
        external.record_payments,
        batch=pb.BatchRecordExternalPaymentsRequest,
    )
    service.write(
        pb.ReverseExternalPaymentRequest,
        external.reverse_payments,
        batch=pb.BatchReverseExternalPaymentsRequest,
    )
