"""Customers, and the merchants that they belong to."""

from collections.abc import Sequence

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.core.v1.core_pb2 import Event
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane.ids import customer_id
from sparelane.messages import data_of, to_message
from sparelane.refusal import Refusal
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.writes import Command
from sparelane_bills.store import CUSTOMERS, MERCHANTS, Customer, Merchant


async def note_merchants(tx: Tx, events: list[Event]) -> None:
    created = (data_of(event, MerchantSettings) for event in events)
    await MERCHANTS.insert(tx, [Merchant(id=m.id, time_zone=m.time_zone) for m in created])


async def await_merchants(
    database: Database, gateway: Consumer, commands: list[Command[pb.CreateCustomerRequest]]
) -> list[pb.CreateCustomerRequest]:
    """A merchant's first customer can arrive before the event that announces the merchant."""
    wanted = {command.request.merchant_id for command in commands}
    if wanted - (await database.transact(lambda tx: MERCHANTS.by_id(tx, wanted))).keys():
        await gateway.catch_up()
    return [command.request for command in commands]


async def create_customers(
    tx: Tx, requests: list[pb.CreateCustomerRequest]
) -> Sequence[pb.Customer | Refusal]:
    wanted = [
        Customer(
            id=customer_id(request.merchant_id, request.reference),
            merchant_id=request.merchant_id,
            reference=request.reference,
            name=request.name,
            email=request.email,
            created_at=tx.now,
        )
        for request in requests
    ]
    merchants = await MERCHANTS.by_id(tx, (customer.merchant_id for customer in wanted))
    loaded = await CUSTOMERS.by_id(tx, (customer.id for customer in wanted))
    customers = dict(loaded)

    def create(new: Customer) -> pb.Customer | Refusal:
        if new.merchant_id not in merchants:
            detail = f"merchant_id: there is no merchant {new.merchant_id!r}."
            return Refusal("INVALID_ARGUMENT", "UNKNOWN_MERCHANT", detail)
        customer = customers.setdefault(new.id, new)
        if (customer.name, customer.email) != (new.name, new.email):
            detail = f"Customer {new.reference!r} exists with another name or email."
            return Refusal("ALREADY_EXISTS", "CUSTOMER_EXISTS", detail)
        return to_message(pb.Customer, customer)

    results = [create(customer) for customer in wanted]
    await CUSTOMERS.save(tx, customers, loaded=loaded)
    return results


async def find_customers(tx: Tx, request: pb.FindCustomersRequest) -> pb.FindCustomersResponse:
    return pb.FindCustomersResponse(ids=list(await CUSTOMERS.by_id(tx, request.ids)))
