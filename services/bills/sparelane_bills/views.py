"""Bills as callers see them."""

import hmac

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.messages import to_message
from sparelane.refusal import not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, page
from sparelane.runtime.tables import any_of
from sparelane_bills import store
from sparelane_bills.bill import Bill
from sparelane_bills.store import BILLS, HISTORY


class Views:
    def __init__(self, public_url: str, link_secret: bytes) -> None:
        self._public_url = public_url.rstrip("/")
        self._link_secret = link_secret

    def bill(self, bill: Bill) -> pb.Bill:
        return to_message(pb.Bill, bill, payer_url=f"{self._public_url}/pay/{self._token(bill.id)}")

    def _token(self, bill_id: str) -> str:
        return f"{bill_id}.{hmac.digest(self._link_secret, bill_id.encode(), 'sha256')[:16].hex()}"

    async def get_bill(self, tx: Tx, request: pb.GetBillRequest) -> pb.Bill:
        return self.bill(await get(tx, BILLS, "bill", request.id, request.merchant_id))

    async def get_payer_bill(self, tx: Tx, request: pb.GetPayerBillRequest) -> pb.Bill:
        bill_id = request.token.partition(".")[0]
        if not hmac.compare_digest(request.token.encode(), self._token(bill_id).encode()):
            raise not_found("bill", bill_id)
        return await self.get_bill(tx, pb.GetBillRequest(id=bill_id))

    async def list_bills(self, tx: Tx, request: pb.ListBillsRequest) -> pb.ListBillsResponse:
        bills, cursor = await page(
            tx, BILLS, request, customer_reference=store.of_customer_reference
        )
        return pb.ListBillsResponse(data=map(self.bill, bills), next_cursor=cursor)


async def list_changes(tx: Tx, request: pb.ListBillChangesRequest) -> pb.ListBillChangesResponse:
    await get(tx, BILLS, "bill", request.bill_id, request.merchant_id)
    changes, cursor = await page(tx, HISTORY, request)
    data = [to_message(pb.BillChange, change) for change in changes]
    return pb.ListBillChangesResponse(data=data, next_cursor=cursor)


async def find_changes(tx: Tx, request: pb.FindBillChangesRequest) -> pb.FindBillChangesResponse:
    c = HISTORY.c
    changes = await HISTORY.select(tx, any_of(c.bill_id, request.bill_ids), c.type == request.type)
    return pb.FindBillChangesResponse(changes=[to_message(pb.BillChange, each) for each in changes])
