"""Finds payments by whatever id a person holds, and gives their timelines."""

import asyncio
from functools import partial
from typing import Any, Final

from sparelane.attempts.v1.attempts_pb2 import ListAttemptsRequest, ListAttemptsResponse
from sparelane.attempts.v1.disputes_pb2 import ListDisputesRequest, ListDisputesResponse
from sparelane.bills.v1.bills_pb2 import Bill, GetBillRequest, ListBillsRequest, ListBillsResponse
from sparelane.ledger.v1.ledger_pb2 import ListAllocationsRequest, ListAllocationsResponse
from sparelane.payouts.v1.payouts_pb2 import (
    ListPayoutsRequest,
    ListPayoutsResponse,
    ListRefundsRequest,
    ListRefundsResponse,
)
from sparelane.reconciler.v1 import reconciler_pb2 as pb
from sparelane.refusal import not_found
from sparelane.runtime.client import Client
from sparelane.runtime.database import Database
from sparelane_reconciler.timelines import read_story

TIMELINES_MAX: Final = 20


class Tracer:
    """Every question to another service carries the caller's merchant, which bounds the answer."""

    def __init__(self, database: Database, client: Client) -> None:
        self._database = database
        self._call = partial(client.call, wait_for_ready=True)

    async def get_timeline(self, request: pb.GetTimelineRequest) -> pb.Timeline:
        bill = await self._call(
            GetBillRequest(id=request.bill_id, merchant_id=request.merchant_id), Bill
        )
        carried = await self._call(ListAllocationsRequest(bill_id=bill.id), ListAllocationsResponse)
        payout_ids = {each.payout_id for each in carried.data} - {""}
        return await self._timeline(bill.id, payout_ids, bill.external_id)

    async def trace(self, request: pb.TraceRequest) -> pb.TraceResponse:
        async def find(kind: Any, response: Any, *fields: str) -> list[Any]:
            scope = {"merchant_id": request.merchant_id, "limit": TIMELINES_MAX + 1}
            asked = (kind(**scope, **{field: request.reference}) for field in fields)
            pages = await asyncio.gather(*(self._call(each, response) for each in asked))
            return [row for page in pages for row in page.data]

        bills, attempts, refunds, disputes, payouts = await asyncio.gather(
            find(
                ListBillsRequest,
                ListBillsResponse,
                "id",
                "external_id",
                "customer_id",
                "customer_reference",
            ),
            find(ListAttemptsRequest, ListAttemptsResponse, "id", "provider_reference"),
            find(ListRefundsRequest, ListRefundsResponse, "id", "provider_reference"),
            find(ListDisputesRequest, ListDisputesResponse, "id", "provider_reference"),
            find(ListPayoutsRequest, ListPayoutsResponse, "id", "provider_reference"),
        )
        bill_ids = [bill.id for bill in bills] + [
            each.bill_id for each in attempts + refunds + disputes
        ]
        timelines = []
        for payout in payouts:
            timelines.append(await self._timeline(payout.id, set()))
            if payout.amount_cents:
                parts = ListAllocationsRequest(payout_id=payout.id, limit=TIMELINES_MAX + 1)
                allocations = (await self._call(parts, ListAllocationsResponse)).data
                bill_ids += [each.bill_id for each in allocations if each.bill_id]
        if not timelines and not bill_ids:
            raise not_found("payment", request.reference)

        bill_ids, room = list(dict.fromkeys(bill_ids)), TIMELINES_MAX - len(timelines)
        for bill_id in bill_ids[:room]:
            timelines.append(await self.get_timeline(pb.GetTimelineRequest(bill_id=bill_id)))
        return pb.TraceResponse(timelines=timelines, truncated=len(bill_ids) > room)

    async def _timeline(
        self, subject_id: str, others: set[str], external_id: str = ""
    ) -> pb.Timeline:
        story = await self._database.transact(lambda tx: read_story(tx, {subject_id, *others}))
        return pb.Timeline(subject_id=subject_id, external_id=external_id, data=story)
