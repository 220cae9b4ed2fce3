"""Payments that reached the merchant by another road, such as BPAY or cash."""

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.ids import new_id
from sparelane.messages import to_message
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, is_owned, page
from sparelane.runtime.writes import Command
from sparelane_bills import requests
from sparelane_bills.changes import changing
from sparelane_bills.store import BILLS, EXTERNAL, ExternalPayment

Result = pb.ExternalPayment | Refusal


def object_to_repeat(payment: ExternalPayment, amount_cents: int) -> Refusal | None:
    """A repeat records nothing, so it succeeds only if that very payment still stands."""
    name = f"The payment with this reference, {payment.id},"
    if payment.reversed_at:
        detail = f"{name} has been reversed. To record it again, use a new reference."
        return Refusal("FAILED_PRECONDITION", "EXTERNAL_PAYMENT_REVERSED", detail)
    if payment.amount_cents != amount_cents:
        detail = f"{name} is recorded on this bill with another amount."
        return Refusal("ALREADY_EXISTS", "EXTERNAL_PAYMENT_EXISTS", detail)
    return None


async def record_payments(
    tx: Tx, commands: list[Command[pb.RecordExternalPaymentRequest]]
) -> list[Result]:
    asked = [command.request for command in commands]
    names = {(each.external_id, each.merchant_id) for each in asked if not each.bill_id}
    named = await BILLS.having_pairs(tx, ("external_id", "merchant_id"), names)
    ids = {(bill.external_id, bill.merchant_id): bill.id for bill in named}
    locked = await BILLS.by_id(tx, [*ids.values(), *(each.bill_id for each in asked)], lock=True)
    earlier = await EXTERNAL.having(tx, "bill_id", locked)
    payments = {(each.bill_id, each.reference): each for each in earlier}
    added: list[ExternalPayment] = []

    def record(request: pb.RecordExternalPaymentRequest) -> Result:
        bill = changes.bills.get(
            request.bill_id or ids.get((request.external_id, request.merchant_id), "")
        )
        if not is_owned(bill, request.merchant_id) or request.external_id not in (
            "",
            bill.external_id,
        ):
            return not_found("bill", request.external_id or request.bill_id)
        if (payment := payments.get((bill.id, request.reference))) is None:
            payment = payments[bill.id, request.reference] = ExternalPayment(
                id=new_id("ext"),
                merchant_id=bill.merchant_id,
                bill_id=bill.id,
                amount_cents=request.amount_cents,
                currency=bill.currency,
                reference=request.reference,
                recorded_at=tx.now,
            )
            added.append(payment)
            changes.add(requests.pay_elsewhere(bill, payment.amount_cents, now=tx.now))
        elif refusal := object_to_repeat(payment, request.amount_cents):
            return refusal
        return to_message(pb.ExternalPayment, payment)

    async with changing(tx, locked.values()) as changes:
        results = list(map(record, asked))
        await EXTERNAL.insert(tx, added)
    return results


async def reverse_payments(
    tx: Tx, commands: list[Command[pb.ReverseExternalPaymentRequest]]
) -> list[Result]:
    loaded = await EXTERNAL.by_id(tx, (command.request.id for command in commands), lock=True)
    locked = await BILLS.by_id(tx, (payment.bill_id for payment in loaded.values()), lock=True)
    payments = dict(loaded)

    def reverse(request: pb.ReverseExternalPaymentRequest) -> Result:
        payment = payments.get(request.id)
        if not is_owned(payment, request.merchant_id):
            return not_found("external_payment", request.id)
        if not payment.reversed_at:
            payment = payments[payment.id] = replace(payment, reversed_at=tx.now)
            bill = changes.bills[payment.bill_id]
            changes.add(requests.pay_elsewhere(bill, -payment.amount_cents, now=tx.now))
        return to_message(pb.ExternalPayment, payment)

    async with changing(tx, locked.values()) as changes:
        results = [reverse(command.request) for command in commands]
        await EXTERNAL.save(tx, payments, loaded=loaded)
    return results


async def list_payments(
    tx: Tx, request: pb.ListExternalPaymentsRequest
) -> pb.ListExternalPaymentsResponse:
    await get(tx, BILLS, "bill", request.bill_id, request.merchant_id)
    payments, cursor = await page(tx, EXTERNAL, request)
    data = [to_message(pb.ExternalPayment, payment) for payment in payments]
    return pb.ListExternalPaymentsResponse(data=data, next_cursor=cursor)
