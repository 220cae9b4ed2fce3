"""Bills as callers see them."""

from datetime import date, datetime

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.bills.v1.customers_pb2 import Customer
from sparelane.messages import instant, to_message
from sparelane.refusal import not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, page
from sparelane.runtime.tables import any_of
from sparelane_bills import store
from sparelane_bills.bill import Bill
from sparelane_bills.changes import bill_message
from sparelane_bills.payer_rules import Signer
from sparelane_bills.store import BILLS, CUSTOMERS, HISTORY


class Views:
    def __init__(self, public_url: str, signer: Signer) -> None:
        self._public_url = public_url.rstrip("/")
        self._signer = signer

    def bill(self, bill: Bill, now: datetime) -> pb.Bill:
        link = self._signer.link(bill.id, created_at=bill.created_at, now=now)
        return bill_message(bill, payer_url=f"{self._public_url}/pay/{link}")

    async def get_addressees(
        self, tx: Tx, request: pb.GetAddresseesRequest
    ) -> pb.GetAddresseesResponse:
        bills = await BILLS.select(tx, any_of(BILLS.c.id, request.bill_ids), store.HAS_EMAIL)
        customers = await CUSTOMERS.by_id(tx, (bill.customer_id for bill in bills))
        addressees = {
            bill.id: pb.GetAddresseesResponse.Addressee(
                bill=self.bill(bill, tx.now),
                customer=to_message(Customer, customers[bill.customer_id]),
            )
            for bill in bills
        }
        return pb.GetAddresseesResponse(addressees=addressees)

    async def get_bill(self, tx: Tx, request: pb.GetBillRequest) -> pb.Bill:
        bill = await get(tx, BILLS, "bill", request.id, request.merchant_id)
        if request.customer_id not in ("", bill.customer_id):
            raise not_found("bill", request.id)
        return self.bill(bill, tx.now)

    async def list_bills(self, tx: Tx, request: pb.ListBillsRequest) -> pb.ListBillsResponse:
        due = BILLS.c.due_date
        bills, cursor = await page(
            tx,
            BILLS,
            request,
            run_of="state",
            customer_reference=store.of_customer_reference,
            due_date=lambda day: due == date.fromisoformat(day),
            due_from=lambda day: due >= date.fromisoformat(day),
            due_to=lambda day: due <= date.fromisoformat(day),
            updated_since=lambda time: BILLS.c.updated_at >= instant(time),
        )
        return pb.ListBillsResponse(data=[self.bill(b, tx.now) for b in bills], next_cursor=cursor)


async def list_changes(tx: Tx, request: pb.ListBillChangesRequest) -> pb.ListBillChangesResponse:
    await get(tx, BILLS, "bill", request.bill_id, request.merchant_id)
    changes, cursor = await page(tx, HISTORY, request)
    data = [to_message(pb.BillChange, change) for change in changes]
    return pb.ListBillChangesResponse(data=data, next_cursor=cursor)


async def find_changes(tx: Tx, request: pb.FindBillChangesRequest) -> pb.FindBillChangesResponse:
    c = HISTORY.c
    changes = await HISTORY.select(tx, any_of(c.bill_id, request.bill_ids), c.type == request.type)
    return pb.FindBillChangesResponse(changes=[to_message(pb.BillChange, each) for each in changes])
