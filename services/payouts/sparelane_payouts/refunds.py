"""Takes requests for refunds, and makes one by itself for money that was taken twice."""

from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from sparelane.attempts.v1.attempts_pb2 import Charge, FindChargesRequest, FindChargesResponse
from sparelane.bills.v1.bills_pb2 import Bill, GetBillRequest
from sparelane.core.v1.core_pb2 import Event
from sparelane.core.v1.runtime_pb2 import ErasePayersRequest, ErasureHold
from sparelane.ids import new_id
from sparelane.ledger.v1 import ledger_pb2
from sparelane.messages import data_of
from sparelane.payouts.v1 import payouts_pb2 as pb
from sparelane.provider.bank_accounts import Vault, details_of
from sparelane.provider.desk import Desk
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import is_owned
from sparelane.runtime.tables import any_of
from sparelane.runtime.writes import Command
from sparelane_payouts import views
from sparelane_payouts.disbursement import Disbursement
from sparelane_payouts.refund import Refund, claimed_cents, split
from sparelane_payouts.sending import SENDING
from sparelane_payouts.store import DUPLICATES, REFUNDS, Duplicate

Asked = tuple[Command[pb.CreateRefundRequest], list[Charge] | Refusal]


async def charges_by_bill(
    client: Client, vault: Vault, bill_ids: Iterable[str]
) -> defaultdict[str, list[Charge]]:
    request = FindChargesRequest(bill_ids=set(bill_ids))
    by_bill = defaultdict(list)
    for charge in (await client.call(request, FindChargesResponse, wait_for_ready=True)).charges:
        if charge.HasField("bank_account"):
            charge.destination = vault.seal(details_of(charge.bank_account))
        by_bill[charge.bill_id].append(charge)
    return by_bill


async def find_charges(
    client: Client, vault: Vault, commands: list[Command[pb.CreateRefundRequest]]
) -> list[Asked]:
    by_bill = await charges_by_bill(
        client, vault, (command.request.bill_id for command in commands)
    )

    async def find(request: pb.CreateRefundRequest) -> list[Charge] | Refusal:
        charges = [
            c for c in by_bill[request.bill_id] if request.merchant_id in ("", c.merchant_id)
        ]
        if not charges:
            try:
                bill = GetBillRequest(id=request.bill_id, merchant_id=request.merchant_id)
                await client.call(bill, Bill, wait_for_ready=True)
            except Refusal as refusal:
                if refusal.status != "NOT_FOUND":
                    raise
                return refusal
        return [charge for charge in charges if request.attempt_id in ("", charge.attempt_id)]

    return [(command, await find(command.request)) for command in commands]


class _Counter:
    def __init__(self, desk: Desk[Disbursement]) -> None:
        self.desk = desk
        self.made: list[Refund] = []

    def refund(
        self, cents: int, charges: Sequence[Charge], person: str, note: str
    ) -> str | Refusal:
        earlier = self.desk.of(charges[0].bill_id) if charges else []
        if isinstance(draws := split(cents, charges, earlier), Refusal):
            return draws
        tx, first = self.desk.tx, draws[0][0]
        refund = Refund(
            id=new_id("ref"),
            merchant_id=first.merchant_id,
            bill_id=first.bill_id,
            external_id=first.external_id,
            amount_cents=cents,
            currency=first.currency,
            requested_by=person,
            note=note,
            traceparent=first.traceparent,
            created_at=tx.now,
        )
        parts = [part_of(refund, number, *draw) for number, draw in enumerate(draws, 1)]
        for part in parts:
            self.desk.put(part)
        self.made.append(refund)
        tx.emit("refund.requested", views.refund_message(refund, parts, note=""), refund)
        if any(part.state in ("FAILED", "RETURNED") for part in earlier):
            tx.clear_case("REFUND_FAILED", refund.bill_id, refund)
        return refund.id


def part_of(refund: Refund, number: int, charge: Charge, cents: int) -> Disbursement:
    settles_to: Any = charge.settles_to
    return Disbursement(
        id=refund.id if number == 1 else f"{refund.id}_{number}",
        kind="refund",
        merchant_id=refund.merchant_id,
        subject_id=refund.bill_id,
        external_id=refund.external_id,
        payer_id=charge.payer_id,
        provider=charge.provider,
        settles_to=settles_to,
        rail=charge.rail,
        destination=charge.destination,
        charge_reference=charge.provider_reference,
        amount_cents=cents,
        currency=refund.currency,
        traceparent=refund.traceparent,
        created_at=refund.created_at,
        reserve_at=refund.created_at,
        refund_id=refund.id,
        attempt_id=charge.attempt_id,
    )


@asynccontextmanager
async def _counter(tx: Tx, bill_ids: Collection[str]) -> AsyncIterator[_Counter]:
    """Rivals queue even for a bill's first refund, so each sees all those before it."""
    await tx.lock(bill_ids)
    async with SENDING.desk(tx, bill_ids) as desk:
        yield (counter := _Counter(desk))
        await REFUNDS.insert(tx, counter.made)


async def create_refunds(tx: Tx, asked: list[Asked]) -> list[pb.Refund | Refusal]:
    """The ledger checks again as it reserves the money."""
    async with _counter(tx, {command.request.bill_id for command, _ in asked}) as counter:
        results = [
            charges
            if isinstance(charges, Refusal)
            else counter.refund(
                each.request.amount_cents, charges, each.caller.person, each.request.note
            )
            for each, charges in asked
        ]
    return await views.shown_refunds(tx, results)


async def cancel_refunds(
    tx: Tx, commands: list[Command[pb.CancelRefundRequest]]
) -> list[pb.Refund | Refusal]:
    refunds = await REFUNDS.by_id(tx, (command.request.id for command in commands))

    def cancel(request: pb.CancelRefundRequest) -> str | Refusal:
        refund = refunds.get(request.id)
        if not is_owned(refund, request.merchant_id):
            return not_found("refund", request.id)
        parts = [part for part in desk.of(refund.bill_id) if part.refund_id == refund.id]
        unsent = [part for part in parts if part.status == "CREATED"]
        if not unsent or not refund.requested_by:
            detail = "The refund has been sent, has ended, or repays money that was taken twice."
            return Refusal("FAILED_PRECONDITION", "REFUND_NOT_CANCELLABLE", detail)
        for part in unsent:
            desk.withdraw(part, "CANCELLED")
        return refund.id

    async with SENDING.desk(tx, (refund.bill_id for refund in refunds.values())) as desk:
        results = [cancel(command.request) for command in commands]
    return await views.shown_refunds(tx, results)


async def note_duplicates(tx: Tx, events: list[Event]) -> None:
    told = (data_of(event, ledger_pb2.Collection) for event in events)
    rows = [
        Duplicate(attempt_id=each.attempt_id, bill_id=each.bill_id, refund_at=tx.now)
        for each in told
    ]
    await DUPLICATES.insert(tx, rows)


async def find_duplicates(
    client: Client, vault: Vault, due: list[Duplicate]
) -> tuple[list[Duplicate], list[Charge]]:
    by_bill = await charges_by_bill(client, vault, (each.bill_id for each in due))
    wanted = {each.attempt_id for each in due}
    return due, [c for charges in by_bill.values() for c in charges if c.attempt_id in wanted]


async def refund_duplicates(tx: Tx, found: tuple[list[Duplicate], list[Charge]]) -> None:
    """Refunds only what no other refund covers, so doing it twice does no harm."""
    due, charges = found
    await DUPLICATES.delete(tx, [each.id for each in due])
    async with _counter(tx, {charge.bill_id for charge in charges}) as counter:
        for charge in charges:
            claimed = claimed_cents(counter.desk.of(charge.bill_id))[charge.attempt_id]
            unclaimed = min(charge.excess_cents, charge.refundable_cents) - claimed
            if (cents := min(charge.duplicate_cents, unclaimed)) > 0:
                counter.refund(cents, [charge], "", "It was taken twice.")


async def erase_notes(tx: Tx, request: ErasePayersRequest) -> list[ErasureHold]:
    noted = await REFUNDS.lock(
        tx, any_of(REFUNDS.c.bill_id, request.bill_ids), REFUNDS.c.note != ""
    )
    await REFUNDS.update(tx, [replace(refund, note="") for refund in noted])
    return []
