"""Submits a batch of bills, reads each answer, and pages through the customer's bills.

KEY=MERCHANT_KEY python examples/caller.py BILLS_ADDRESS CUSTOMER DUE_DATE [--tls DIR]
"""

import argparse
import sys
from pathlib import Path

import grpc
from channels import authorization, open_channel
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.bills.v1.bills_pb2_grpc import BillServiceStub


def submit(bills: BillServiceStub, customer: str, due_date: str) -> None:
    # The last is refused, and the others are not held up by it.
    amounts = {"water": 12_050, "sewerage": 8_000, "nothing": 0}
    batch = pb.BatchCreateBillsRequest(idempotency_key=f"run-{customer}-{due_date}")
    for name, cents in amounts.items():
        batch.bills.add(
            external_id=f"{name}-{customer}-{due_date}",
            customer_reference=customer,
            amount_cents=cents,
            due_date=due_date,
        )
    answer = bills.BatchCreateBills(batch, metadata=authorization(), timeout=30)
    for name, result in zip(amounts, answer.results, strict=True):
        print(name, result.error.code or pb.Bill.State.Name(result.bill.state))


def total(bills: BillServiceStub, customer: str) -> None:
    request, cents = pb.ListBillsRequest(customer_reference=customer, limit=1), 0
    while True:
        page = bills.ListBills(request, metadata=authorization(), timeout=30)
        cents += sum(bill.amount_cents for bill in page.data)
        if not page.next_cursor:
            break
        request.cursor = page.next_cursor
    print("total", cents)


def reason(error: grpc.Call) -> str:
    """Branch on this. The wording of the message may change."""
    status, info = rpc_status.from_call(error), ErrorInfo()
    return info.reason if status and status.details[0].Unpack(info) else error.code().name


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in "address", "customer", "due_date":
        parser.add_argument(argument)
    parser.add_argument("--tls", type=Path)
    given = parser.parse_args()
    with open_channel("bills", given.address, given.tls) as channel:
        try:
            submit(stub := BillServiceStub(channel), given.customer, given.due_date)
            total(stub, given.customer)
        except grpc.RpcError as error:
            sys.exit(f"{reason(error)}: {error.details()}")
