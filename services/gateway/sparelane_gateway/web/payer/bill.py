"""The bill, its receipt, and paying it."""

import asyncio
from typing import Final

from starlette.responses import Response

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.attempts.v1.payers_pb2 import PayerAccount
from sparelane.bills.v1.bills_pb2 import Bill
from sparelane.bills.v1.payer_access_pb2 import GetPayerBillRequest, PayAsPayerRequest, PayerBill
from sparelane.money import dollars
from sparelane.refusal import Refusal
from sparelane_gateway.web.forms import Field, fill
from sparelane_gateway.web.payer.access import change, pages, read_account, with_account
from sparelane_gateway.web.visit import Visit

# A card answers in moments, and a page that reloads itself would lose a screen reader's place.
_WAITS_SECONDS: Final = (0.1, 0.2, 0.4, 0.8, 1.5)
_SHOWN: Final = (Field("version", "", "number"), Field("amount_cents", "", "money"))


def _live(account: PayerAccount) -> Attempt | None:
    return next((each for each in account.attempts if each.state != Attempt.SUCCEEDED), None)


def _in_flight(account: PayerAccount) -> bool:
    bill = account.access.bill
    return (
        bill.state == Bill.COLLECTING or bill.reason == "CANCEL_IN_FLIGHT" or bool(_live(account))
    )


@pages.get("")
@with_account
async def show(visit: Visit, account: PayerAccount) -> Response:
    return visit.render("payer/bill.html", in_flight=_in_flight(account), live=_live(account))


@pages.post("", again=show)
@with_account
async def pay(visit: Visit, account: PayerAccount) -> Response:
    # `bills` would refuse these too, but only after the payer had been asked for a code.
    if _in_flight(account):
        raise Refusal("FAILED_PRECONDITION", "PAYMENT_IN_PROGRESS", "")
    if account.access.bill.state == Bill.COLLECTED:
        raise Refusal("FAILED_PRECONDITION", "BILL_PAID", "")
    fill(visit, payment := PayAsPayerRequest(), _SHOWN)
    amount = dollars(payment.amount_cents)
    await change(visit, payment, Bill, purpose=f"to pay {amount}", button=f"Pay {amount}")
    await await_answer(visit)
    return visit.redirect(visit.values["home"])


async def await_answer(visit: Visit) -> None:
    for seconds in _WAITS_SECONDS:
        await asyncio.sleep(seconds)
        live = _live(account := await read_account(visit))
        if not _in_flight(account) or (live and live.state in (Attempt.PENDING, Attempt.UNKNOWN)):
            return


@pages.post("/authenticate", again=show)
@with_account
async def authenticate(visit: Visit, account: PayerAccount) -> Response:
    """The bill's page links to the bank once the payer has given a code."""
    request = GetPayerBillRequest(for_change=True)
    await change(visit, request, PayerBill, purpose="to go on to your bank", button="Continue")
    return visit.redirect(visit.values["home"])


@pages.get("/receipt")
@with_account
async def receipt(visit: Visit, account: PayerAccount) -> Response:
    taken = [each for each in account.attempts if each.state == Attempt.SUCCEEDED]
    return visit.render("payer/receipt.html", taken=taken)
