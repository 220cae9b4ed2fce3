"""Customers. Their names and emails are kept here alone, and in no history."""

from collections.abc import Sequence
from typing import Final

import sqlalchemy as sa

from sparelane.bills.v1 import customers_pb2 as pb
from sparelane.ids import customer_id
from sparelane.messages import to_message
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import SETTINGS
from sparelane.runtime.reads import DEFAULT_LIMIT, cursor_after, get, is_owned, page
from sparelane.runtime.tables import constant
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command
from sparelane_bills.store import CUSTOMERS, Customer

_FOUND_MAX: Final = 20
_LAST_CHARACTER: Final = chr(0x10FFFF)


def was_erased() -> Refusal:
    """So that the next import of a customer file does not bring the details back."""
    detail = "This customer has been erased. If the payer returns, give them a new reference."
    return Refusal("FAILED_PRECONDITION", "CUSTOMER_ERASED", detail)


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
    merchants = await SETTINGS.by_id(tx, (customer.merchant_id for customer in wanted))
    loaded = await CUSTOMERS.by_id(tx, (customer.id for customer in wanted))
    customers = dict(loaded)

    def create(new: Customer) -> pb.Customer | Refusal:
        if new.merchant_id not in merchants:
            detail = f"merchant_id: there is no merchant {new.merchant_id!r}."
            return Refusal("INVALID_ARGUMENT", "UNKNOWN_MERCHANT", detail)
        customer = customers.setdefault(new.id, new)
        if customer.erased_at:
            return was_erased()
        if (customer.name, customer.email) != (new.name, new.email):
            detail = "A customer with this reference exists, with another name or email."
            return Refusal("ALREADY_EXISTS", "CUSTOMER_EXISTS", detail)
        return to_message(pb.Customer, customer)

    results = [create(customer) for customer in wanted]
    await CUSTOMERS.save(tx, customers, loaded=loaded)
    return results


async def find_customers(tx: Tx, request: pb.FindCustomersRequest) -> pb.FindCustomersResponse:
    found = (await CUSTOMERS.by_id(tx, request.ids)).values()
    return pb.FindCustomersResponse(ids=[each.id for each in found if not each.erased_at])


async def update_customers(
    tx: Tx, commands: list[Command[pb.UpdateCustomerRequest]]
) -> list[pb.Customer | Refusal]:
    requests = [command.request for command in commands]
    ids = [each.id or customer_id(each.merchant_id, each.reference) for each in requests]
    loaded = await CUSTOMERS.by_id(tx, ids, lock=True)
    customers = dict(loaded)

    def update(key: str, request: pb.UpdateCustomerRequest) -> pb.Customer | Refusal:
        customer = customers.get(key)
        if not is_owned(customer, request.merchant_id):
            return not_found("customer", request.id or request.reference)
        if customer.erased_at:
            return was_erased()
        if request.reference not in ("", customer.reference):
            return Refusal("INVALID_ARGUMENT", "INVALID_FIELD", "reference: it cannot be changed")
        given = {
            name: getattr(request, name) for name in ("name", "email") if request.HasField(name)
        }
        customers[key] = replace(customer, **given)
        return to_message(pb.Customer, customers[key])

    results = list(map(update, ids, requests))
    await CUSTOMERS.save(tx, customers, loaded=loaded)
    return results


async def get_customer(tx: Tx, request: pb.GetCustomerRequest) -> pb.Customer:
    return to_message(
        pb.Customer, await get(tx, CUSTOMERS, "customer", request.id, request.merchant_id)
    )


async def list_customers(tx: Tx, request: pb.ListCustomersRequest) -> pb.ListCustomersResponse:
    customers, cursor = await (
        _page_by_name(tx, request) if request.by_name else page(tx, CUSTOMERS, request)
    )
    data = [to_message(pb.Customer, customer) for customer in customers]
    return pb.ListCustomersResponse(data=data, next_cursor=cursor)


async def _page_by_name(
    tx: Tx, request: pb.ListCustomersRequest
) -> tuple[list[Customer], str | None]:
    """The cursor holds an id, as a name would find its way into logs."""
    if not request.merchant_id:
        raise invalid(["merchant_id: `by_name` needs it"])
    c, limit = CUSTOMERS.c, request.limit or DEFAULT_LIMIT
    order = sa.func.lower(c.name).collate("C"), c.id
    query = CUSTOMERS.sql.select().where(c.merchant_id == request.merchant_id)
    if request.reference:
        query = query.where(c.reference == request.reference)
    if request.cursor:
        last = await get(tx, CUSTOMERS, "customer", request.cursor, request.merchant_id)
        query = query.where(sa.tuple_(*order) > sa.tuple_(sa.func.lower(last.name), last.id))
    rows = await CUSTOMERS.fetch(tx, query.order_by(*order).limit(limit + 1))
    return rows[:limit], cursor_after(request, rows[limit - 1].id) if rows[limit:] else None


async def get_customers(tx: Tx, request: pb.GetCustomersRequest) -> pb.GetCustomersResponse:
    found = (await CUSTOMERS.by_id(tx, request.ids)).values()
    own = (each for each in found if is_owned(each, request.merchant_id))
    return pb.GetCustomersResponse(data=[to_message(pb.Customer, each) for each in own])


async def search_customers(
    tx: Tx, request: pb.SearchCustomersRequest
) -> pb.SearchCustomersResponse:
    """Reads the start of a range in each of four indexes, however many customers match."""
    c, start = CUSTOMERS.c, sa.func.lower(request.text, type_=sa.Text)
    last_word = sa.func.split_part(c.name, constant(" "), sa.literal_column("-1"))
    keys = (sa.func.lower(each).collate("C") for each in (c.reference, c.name, last_word, c.email))
    ranges = (
        sa.select(CUSTOMERS.sql)
        .where(c.merchant_id == request.merchant_id, key >= start, key < start + _LAST_CHARACTER)
        .order_by(key)
        .limit(_FOUND_MAX + 1)
        for key in keys
    )
    found = await CUSTOMERS.fetch(tx, sa.union(*ranges))
    # Someone who types a whole reference or address wants that customer above all.
    found.sort(key=lambda each: (request.text not in (each.reference, each.email), each.name))
    data = [to_message(pb.Customer, each) for each in found[:_FOUND_MAX]]
    return pb.SearchCustomersResponse(data=data, truncated=len(found) > _FOUND_MAX)
