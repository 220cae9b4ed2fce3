"""Bills, one bill's story, and what can be done to it."""

import asyncio
from datetime import timedelta
from typing import Final, Unpack

from google.protobuf.message import Message
from starlette.responses import Response

from sparelane.attempts.v1.attempts_pb2 import ListAttemptsRequest, ListAttemptsResponse
from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.ledger.v1 import ledger_pb2
from sparelane.money import dollars
from sparelane.notifier.v1.notifier_pb2 import ListNoticesRequest, ListNoticesResponse
from sparelane.payouts.v1.payouts_pb2 import CreateRefundRequest
from sparelane.reconciler.v1.cases_pb2 import ListCasesRequest, ListCasesResponse
from sparelane.reconciler.v1.reconciler_pb2 import GetTimelineRequest, Timeline
from sparelane_gateway.web.dashboard import story
from sparelane_gateway.web.dashboard.frame import at, customer_names, pages, then_to, today
from sparelane_gateway.web.forms import Field, Form, Wording
from sparelane_gateway.web.visit import Visit

_TERMS: Final = (
    Field("amount_cents", "Amount", "money"),
    Field("due_date", "Due date", "date"),
    Field("description", "Description", "long", "The payer sees this.", required=False),
)


@pages.get("/bills")
async def bills(visit: Visit) -> Response:
    asked = pb.ListBillsRequest(
        state=visit.choice("state", pb.Bill.State),
        due_date=visit.query.get("due"),
        newest_first=True,
    )
    listed = await visit.page(asked, pb.ListBillsResponse)
    names = await customer_names(visit, listed.data)
    return visit.render("dashboard/bills.html", bills=listed, names=names)


@pages.get("/bills/{id}")
async def bill(visit: Visit) -> Response:
    shown = await _bill(visit)
    key = shown.id
    timeline, attempts, notices, cases, collections, elsewhere = await asyncio.gather(
        visit.part(GetTimelineRequest(bill_id=key), Timeline),
        visit.part(ListAttemptsRequest(bill_id=key, limit=1000), ListAttemptsResponse),
        visit.part(ListNoticesRequest(bill_id=key, limit=1000), ListNoticesResponse),
        visit.part(ListCasesRequest(bill_id=key, state="OPEN"), ListCasesResponse),
        visit.part(
            ledger_pb2.ListCollectionsRequest(bill_id=key), ledger_pb2.ListCollectionsResponse
        ),
        visit.call(pb.ListExternalPaymentsRequest(bill_id=key), pb.ListExternalPaymentsResponse),
    )
    steps = timeline and list(
        story.tell(timeline, attempts.data if attempts else (), notices.data if notices else ())
    )
    return visit.render(
        "dashboard/bill.html",
        bill=shown,
        names=await customer_names(visit, [shown]),
        steps=steps,
        attempts=attempts,
        cases=cases.data if cases else (),
        collections=collections.data if collections else (),
        elsewhere=elsewhere.data,
    )


@pages.form("/bills/new")
async def new_bill(visit: Visit) -> Form:
    due_date = await today(visit) + timedelta(days=10)
    customer = visit.query.get("customer")
    return Form(
        title="New bill",
        intro="The payer is told of it, and it is collected under their mandate.",
        request=pb.CreateBillRequest(customer_reference=customer, due_date=str(due_date)),
        fields=[
            Field("customer_reference", "Customer reference"),
            Field("external_id", "Bill number", hint="Your own. It can be used only once."),
            *_TERMS,
            Field("draft", "Hold it as a draft", "checkbox"),
        ],
        submit="Submit bill",
        back=at(visit, "/bills"),
        done=then_to(visit, "bills", "The bill has been submitted."),
    )


@pages.form("/bills/{id}/amend")
async def amend(visit: Visit) -> Form:
    shown = await _bill(visit)
    kept = ("external_id", "customer_reference", *(each.name for each in _TERMS))
    return _about(
        visit,
        shown,
        pb.CreateBillRequest(amend=True, **{name: getattr(shown, name) for name in kept}),
        title="Amend this bill",
        intro="A higher amount or an earlier date gives the payer a new notice first.",
        fields=_TERMS,
        submit="Amend bill",
        done="The bill has been amended.",
    )


@pages.form("/bills/{id}/cancel")
async def cancel(visit: Visit) -> Form:
    return _about(
        visit,
        shown := await _bill(visit),
        pb.CancelBillRequest(id=shown.id),
        title="Cancel this bill",
        intro="What has not been collected is given up. This cannot be undone.",
        fields=[Field("reason", "Reason", required=False)],
        submit="Cancel bill",
        danger=True,
        done="The cancellation has been recorded.",
    )


@pages.form("/bills/{id}/hold")
async def hold(visit: Visit) -> Form:
    return _about(
        visit,
        shown := await _bill(visit),
        pb.HoldBillRequest(id=shown.id),
        title="Put this bill on hold",
        intro="Nothing more is charged until you release it.",
        submit="Hold bill",
        done="The bill is on hold.",
    )


@pages.form("/bills/{id}/release")
async def release(visit: Visit) -> Form:
    return _about(
        visit,
        shown := await _bill(visit),
        pb.ReleaseBillRequest(id=shown.id),
        title="Release this bill",
        intro="The payer gets a new notice before it is charged.",
        submit="Release bill",
        done="The bill has been released.",
    )


@pages.form("/bills/{id}/retry")
async def retry(visit: Visit) -> Form:
    return _about(
        visit,
        shown := await _bill(visit),
        pb.RetryBillRequest(id=shown.id),
        title="Collect this bill again",
        intro="The payer gets a new notice, and the tries start afresh.",
        submit="Collect again",
        done="The bill will be collected after a new notice.",
    )


@pages.form("/bills/{id}/charge")
async def charge(visit: Visit) -> Form:
    return _about(
        visit,
        shown := await _bill(visit),
        pb.PayBillRequest(id=shown.id, version=shown.version, amount_cents=shown.next_charge_cents),
        title="Charge this bill now",
        intro="Do this only when the payer has asked you to.",
        # What was shown is what is charged, or else nothing is.
        fields=[Field("version", "", "hidden"), Field("amount_cents", "", "hidden")],
        submit=f"Charge {dollars(shown.next_charge_cents)}",
        done="The charge is on its way.",
    )


@pages.form("/bills/{id}/payment")
async def record_payment(visit: Visit) -> Form:
    return _about(
        visit,
        shown := await _bill(visit),
        pb.RecordExternalPaymentRequest(bill_id=shown.id, amount_cents=shown.outstanding_cents),
        title="Record a payment made another way",
        intro="By BPAY, cash or transfer. That much less is collected.",
        fields=[
            Field("amount_cents", "Amount", "money"),
            Field("reference", "Reference", hint="Such as a BPAY receipt number."),
        ],
        submit="Record payment",
        done="The payment has been recorded.",
    )


@pages.form("/bills/{id}/payments/{payment_id}/undo")
async def undo_payment(visit: Visit) -> Form:
    return _about(
        visit,
        await _bill(visit),
        pb.ReverseExternalPaymentRequest(id=visit.path["payment_id"]),
        title="Undo this payment",
        intro="The bill owes its amount again, and its reference cannot be used again.",
        submit="Undo payment",
        danger=True,
        done="The payment has been undone.",
    )


@pages.form("/bills/{id}/refund")
async def refund(visit: Visit) -> Form:
    shown = await _bill(visit)
    cents = max(shown.collected_cents - shown.refunded_cents, 0)
    return _about(
        visit,
        shown,
        CreateRefundRequest(bill_id=shown.id, amount_cents=cents),
        title="Refund this bill",
        intro="The money goes back the way that it came. The bill is not collected again.",
        fields=[
            Field("amount_cents", "Amount", "money"),
            Field("note", "Note", hint="For your own records.", required=False),
        ],
        submit="Refund",
        done=then_to(visit, "refunds", "The refund has been asked for."),
    )


@pages.form("/bills/{id}/collections/{collection_id}/keep")
async def keep(visit: Visit) -> Form:
    return _about(
        visit,
        await _bill(visit),
        ledger_pb2.KeepExcessRequest(id=visit.path["collection_id"]),
        title="Keep the money that was not owed",
        intro="It is paid out to you, and you owe it to the customer.",
        fields=[Field("reason", "Reason", hint="Such as: credited to the customer's account.")],
        submit="Keep the money",
        done="The money will be paid out to you.",
    )


async def _bill(visit: Visit) -> pb.Bill:
    return await visit.call(pb.GetBillRequest(id=visit.path["id"]), pb.Bill)


def _about(visit: Visit, bill: pb.Bill, request: Message, **wording: Unpack[Wording]) -> Form:
    facts = {
        "Bill": bill.external_id,
        "Customer": bill.customer_reference,
        "Collected": dollars(bill.collected_cents),
        "Outstanding": dollars(bill.outstanding_cents),
    }
    return Form(request=request, facts=facts, back=at(visit, f"/bills/{bill.id}"), **wording)
