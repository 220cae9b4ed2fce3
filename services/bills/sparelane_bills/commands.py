"""The verbs that act on a bill by its id."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from typing import Any, NamedTuple, TypeVar

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.client import Client
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.payer import PAYER
from sparelane.runtime.reads import is_owned
from sparelane.runtime.writes import Command
from sparelane_bills import requests
from sparelane_bills.bill import Bill, Instalment
from sparelane_bills.changes import Changes, changing
from sparelane_bills.cover import Covers, check_mandates, question
from sparelane_bills.requests import Decided
from sparelane_bills.store import BILLS
from sparelane_bills.views import Views


class Payment(NamedTuple):
    request: pb.PayBillRequest
    covers: Covers
    payer_present: bool


Item = TypeVar("Item", Command[Any], Payment)


async def apply(
    views: Views, decide: Callable[[Bill, Item, datetime], Decided], tx: Tx, items: Sequence[Item]
) -> list[pb.Bill | Refusal]:
    def one(changes: Changes, item: Item) -> pb.Bill | Refusal:
        bill = changes.bills.get(item.request.id)
        if not is_owned(bill, item.request.merchant_id):
            return not_found("bill", item.request.id)
        if isinstance(made := decide(bill, item, tx.now), Refusal):
            return made
        changes.add(made)
        return views.bill(changes.bills[bill.id], tx.now)

    locked = await BILLS.by_id(tx, (item.request.id for item in items), lock=True)
    async with changing(tx, locked.values()) as changes:
        return [one(changes, item) for item in items]


def cancel(bill: Bill, command: Command[pb.CancelBillRequest], now: datetime) -> Decided:
    return requests.cancel(bill, command.request.reason, now=now)


def hold(bill: Bill, command: Command[pb.HoldBillRequest], now: datetime) -> Decided:
    return requests.hold(bill, now=now)


def release(bill: Bill, command: Command[pb.ReleaseBillRequest], now: datetime) -> Decided:
    return requests.release(bill, now=now)


def retry(bill: Bill, command: Command[pb.RetryBillRequest], now: datetime) -> Decided:
    return requests.retry(bill, now=now)


def set_plan(bill: Bill, command: Command[pb.SetPlanRequest], now: datetime) -> Decided:
    instalments = [
        Instalment(amount_cents=each.amount_cents, due_date=date.fromisoformat(each.due_date))
        for each in command.request.instalments
    ]
    return requests.set_plan(bill, instalments, hardship=command.request.hardship, now=now)


async def prepare_payments(
    database: Database, client: Client, commands: list[Command[pb.PayBillRequest]]
) -> list[Payment]:
    asked = [command.request for command in commands]
    bills = await database.transact(lambda tx: BILLS.by_id(tx, (each.id for each in asked)))
    questions = (question(bills[each.id], each.amount_cents) for each in asked if each.id in bills)
    covers = await check_mandates(client, questions)
    return [Payment(each.request, covers, each.caller.key_id == PAYER) for each in commands]


def pay(bill: Bill, payment: Payment, now: datetime) -> Decided:
    request, covers, payer_present = payment
    return requests.pay_now(
        bill,
        covers.get(question(bill, request.amount_cents)),
        version=request.version,
        cents=request.amount_cents,
        payer_present=payer_present,
        now=now,
    )
