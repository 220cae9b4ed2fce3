"""Customers and their mandates."""

import asyncio
from typing import Any, Final

from starlette.responses import Response

from sparelane.attempts.v1 import mandates_pb2
from sparelane.attempts.v1.mandates_pb2 import Mandate
from sparelane.bills.v1 import customers_pb2 as pb
from sparelane.bills.v1.bills_pb2 import ListBillsRequest, ListBillsResponse
from sparelane.calendar import at_hour
from sparelane.messages import timestamp
from sparelane.money import dollars
from sparelane_gateway.web.dashboard.frame import at, customer_names, pages, then_to, today
from sparelane_gateway.web.forms import Field, Form
from sparelane_gateway.web.templating import masked
from sparelane_gateway.web.visit import Visit

_DETAILS: Final = (
    Field("name", "Name"),
    Field("email", "Email", "email", "Notices and receipts go here.", required=False),
)
_RAILS: Final = {"card": "Card", "becs": "BECS direct debit", "payto": "PayTo"}
# By verb: the request, and what it does.
_MOVES: Final[dict[str, tuple[Any, str]]] = {
    "activate": (mandates_pb2.ActivateMandateRequest, "Do this once the payer has approved it."),
    "suspend": (mandates_pb2.SuspendMandateRequest, "Nothing is charged until you resume it."),
    "resume": (mandates_pb2.ResumeMandateRequest, "Waiting bills are planned again."),
    "revoke": (mandates_pb2.RevokeMandateRequest, "Nothing more is ever charged under it."),
}


@pages.get("/customers")
async def customers(visit: Visit) -> Response:
    listed = await visit.page(pb.ListCustomersRequest(by_name=True), pb.ListCustomersResponse)
    return visit.render("dashboard/customers.html", customers=listed)


@pages.get("/customers/{id}")
async def customer(visit: Visit) -> Response:
    shown = await _customer(visit)
    bills, own = await asyncio.gather(
        visit.page(ListBillsRequest(customer_id=shown.id, newest_first=True), ListBillsResponse),
        visit.part(
            mandates_pb2.ListMandatesRequest(customer_id=shown.id, newest_first=True),
            mandates_pb2.ListMandatesResponse,
        ),
    )
    return visit.render("dashboard/customer.html", customer=shown, bills=bills, mandates=own)


@pages.form("/customers/new")
async def new_customer(visit: Visit) -> Form:
    hint = "Your own, such as an account number. It cannot be changed."
    return Form(
        title="New customer",
        request=pb.CreateCustomerRequest(),
        fields=[Field("reference", "Reference", hint=hint), *_DETAILS],
        submit="Add customer",
        back=at(visit, "/customers"),
        done=then_to(visit, "customers", "The customer has been added."),
    )


@pages.form("/customers/{id}/edit")
async def edit_customer(visit: Visit) -> Form:
    shown = await _customer(visit)
    return Form(
        title="Edit customer",
        facts={"Reference": shown.reference},
        request=pb.UpdateCustomerRequest(id=shown.id, name=shown.name, email=shown.email),
        fields=_DETAILS,
        submit="Save",
        back=at(visit, f"/customers/{shown.id}"),
        done="The customer has been saved.",
    )


@pages.form("/customers/{id}/mandate")
async def new_mandate(visit: Visit) -> Form:
    shown = await _customer(visit)
    request = mandates_pb2.CreateMandateRequest(
        customer_reference=shown.reference,
        consent={"accepted_at": timestamp(at_hour(await today(visit), 0, visit.zone))},
    )
    request.methods.add(rail="card")
    hint = "The provider's name for the saved card or account. Never a card's number."
    if visit.site.service.settings.sandbox:
        hint += " In the sandbox, ok succeeds."
    return Form(
        title="Record a mandate",
        intro="For consent that you already hold. A payer can also give it on any bill's page.",
        facts={"Customer": shown.name},
        request=request,
        fields=[
            Field("max_amount_cents", "Most for one bill", "money"),
            Field("max_monthly_cents", "Most in a month", "money", required=False),
            Field("methods.0.rail", "Method", "select", options=_RAILS),
            Field("methods.0.token", "Token", hint=hint),
            Field("methods.0.last4", "Last four digits", "number", required=False),
            Field("consent.accepted_at", "Date of consent", "date"),
            Field("consent.evidence", "Evidence of consent", hint="Such as a signed form's id."),
        ],
        submit="Record mandate",
        back=at(visit, f"/customers/{shown.id}"),
        done="The mandate has been recorded.",
    )


@pages.get("/mandates")
async def mandates(visit: Visit) -> Response:
    state = visit.choice("state", Mandate.State)
    asked = mandates_pb2.ListMandatesRequest(state=state, newest_first=True)
    listed = await visit.page(asked, mandates_pb2.ListMandatesResponse)
    names = await customer_names(visit, listed.data)
    return visit.render("dashboard/mandates.html", mandates=listed, names=names)


@pages.get("/mandates/{id}")
async def mandate(visit: Visit) -> Response:
    shown = await _mandate(visit)
    asked = mandates_pb2.ListMandateVersionsRequest(mandate_id=shown.id)
    versions = await visit.page(asked, mandates_pb2.ListMandateVersionsResponse)
    names = await customer_names(visit, [shown])
    return visit.render("dashboard/mandate.html", mandate=shown, versions=versions, names=names)


@pages.form("/mandates/{id}/{verb}")
async def move_mandate(visit: Visit) -> Form:
    verb, request, consequence = visit.verb(_MOVES)
    shown = await _mandate(visit)
    return Form(
        title=f"{verb} this mandate",
        intro=consequence,
        facts={
            "Customer": shown.customer_reference,
            "Methods": ", ".join(masked(each.masked) for each in shown.methods),
            "Most for one bill": dollars(shown.max_amount_cents),
        },
        request=request(id=shown.id),
        submit=f"{verb} mandate",
        danger=verb == "Revoke",
        back=at(visit, f"/mandates/{shown.id}"),
        done=f"The mandate has been {verb.lower().removesuffix('e')}ed.",
    )


async def _customer(visit: Visit) -> pb.Customer:
    return await visit.call(pb.GetCustomerRequest(id=visit.path["id"]), pb.Customer)


async def _mandate(visit: Visit) -> Mandate:
    return await visit.call(mandates_pb2.GetMandateRequest(id=visit.path["id"]), Mandate)
