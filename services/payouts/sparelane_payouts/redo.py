"""Brings a restored database forward. Each payout and refund comes back under its own key."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Final

from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, from_message
from sparelane.payouts.v1 import accounts_pb2
from sparelane.payouts.v1 import payouts_pb2 as pb
from sparelane.provider import redo
from sparelane.provider.bank_accounts import Vault
from sparelane.provider.payment import LOST
from sparelane.provider.profiles import Providers
from sparelane.rows import replace
from sparelane.runtime.catalogue import types_of
from sparelane.runtime.consumer import Handlers
from sparelane.runtime.database import Tx
from sparelane.runtime.service import Redo, Service
from sparelane_payouts import funding, refunds
from sparelane_payouts.account import Account
from sparelane_payouts.disbursement import Disbursement
from sparelane_payouts.refund import Refund
from sparelane_payouts.sending import SENDING
from sparelane_payouts.store import ACCOUNTS, DISBURSEMENTS, IS_UNFUNDED, REFUNDS

# By the state of a payout, or of a refund's part.
_SAID: Final[Mapping[str, str]] = {
    "SUBMITTED": "prepared",
    "UNKNOWN": "prepared",
    "PROCESSING": "pending",
    "PENDING": "pending",
    "COMPLETED": "succeeded",
    "SUCCEEDED": "succeeded",
    "FAILED": "cancelled",
    "RETURNED": "returned",
}
_CALLS: Final = (
    "CreatePayout",
    "ApprovePayout",
    "CancelPayout",
    "CreateRefund",
    "CancelRefund",
    "CancelPayoutAccount",
    "PausePayouts",
    "ResumePayouts",
)


def plan(service: Service, providers: Providers, store_answers: funding.StoreAnswers) -> Redo:
    async def finish(tx: Tx) -> None:
        await redo.forget_calls(SENDING, providers, tx)
        # The ledger may have funded a draft, and it may have gone, with nobody hearing of it.
        if drafts := await DISBURSEMENTS.select(tx, IS_UNFUNDED):
            behind = await funding.refunds_ahead(drafts, tx)
            await store_answers(tx, await funding.ask_ledger(service.client, drafts, behind))

    c = DISBURSEMENTS.c
    shared = {types_of("payout_account"): _redo_accounts, **redo.handlers(SENDING)}
    payouts: Handlers = {types_of("payout"): partial(_redo_payouts, providers)}
    return Redo(
        handlers={
            **payouts,
            types_of("refund"): partial(_redo_refunds, service, providers),
            ("payment.reported",): partial(_redo_reports, providers),
            **shared,
        },
        after_inputs={**payouts, **shared},
        calls=(*_CALLS, *redo.CALLS_REDONE),
        finish=finish,
        presume=partial(redo.presume_sent, SENDING, providers, c.funded & (c.waits_for == "")),
    )


async def _redo_accounts(tx: Tx, events: list[Event]) -> None:
    """Events do not carry an account's details. One that is lost can never be paid."""
    for event in events:
        told = data_of(event, accounts_pb2.PayoutAccount)
        if known := (await ACCOUNTS.by_id(tx, [told.id])).get(told.id):
            kept = {name: getattr(known, name) for name in ("settles_to", "destination", "hands")}
            account = from_message(Account, told, **kept)
            if known.destination != LOST:
                cooling = account.state == "COOLING_OFF"
                await ACCOUNTS.update(
                    tx, [replace(account, activate_at=account.usable_at if cooling else None)]
                )
        else:
            lost = from_message(Account, told, settles_to="bank", destination=LOST)
            await ACCOUNTS.insert(tx, [replace(lost, state="CANCELLED")])


def _told(event: Event, told: Any) -> redo.Told | None:
    state = told.DESCRIPTOR.fields_by_name["state"].enum_type.values_by_number[told.state].name
    if state not in _SAID:
        return None
    was_sent = state != "FAILED"
    return redo.Told(event, told.id, _SAID[state], told.provider_reference, was_sent, told.reason)


async def _redo_payouts(providers: Providers, tx: Tx, events: list[Event]) -> None:
    # Those that the provider made by itself come from the reconciler's events.
    made = [(e, told) for e in events if not (told := data_of(e, pb.Payout)).observed]
    accounts = await ACCOUNTS.by_id(tx, (told.account_id for _, told in made))
    # One at a time, as a merchant's next draft can be stored only once the last has been funded.
    for event, told in made:
        async with SENDING.desk(tx, [told.id]) as desk:
            payout = desk.payments.get(told.id) or from_message(
                Disbursement,
                told,
                kind="payout",
                subject_id=told.id,
                external_id="",
                payer_id="",
                rail="becs",
                destination=accounts[told.account_id].destination,
                traceparent=event.traceparent,
                scheduled=not told.requested_by,
                reserve_at=tx.now,
            )
            if told.state != told.DRAFT and event.type != "payout.abandoned":
                payout = replace(
                    payout,
                    funded=True,
                    amount_cents=told.amount_cents,
                    waits_for="NEEDS_APPROVAL" if told.reason == "NEEDS_APPROVAL" else "",
                    approved_by=told.approved_by,
                )
            desk.put(payout if told.state == told.DRAFT else replace(payout, reserve_at=None))
        if news := _told(event, told):
            await redo.retell(SENDING, providers, tx, [news])


async def _redo_refunds(
    service: Service, providers: Providers, tx: Tx, events: list[Event]
) -> None:
    told = [(event, data_of(event, pb.Refund)) for event in events]
    known = await REFUNDS.by_id(tx, (each.id for _, each in told))
    new = {each.id: (event, each) for event, each in told if each.id not in known}
    bill_ids = [each.bill_id for _, each in new.values()]
    find = partial(refunds.charges_by_bill, service.client, Vault(service))
    by_bill = await find(bill_ids) if new else {}
    charges = {charge.attempt_id: charge for own in by_bill.values() for charge in own}
    news = [said for event, each in told for part in each.parts if (said := _told(event, part))]
    async with SENDING.desk(tx, (event.subject_id for event in events)) as desk:
        made = []
        for event, each in new.values():
            made.append(refund := from_message(Refund, each, traceparent=event.traceparent))
            for number, part in enumerate(each.parts, 1):
                charge = charges[part.attempt_id]
                desk.put(refunds.part_of(refund, number, charge, part.amount_cents))
        await REFUNDS.insert(tx, made)
        for move in news:
            payment = replace(desk.payments[move.payment_id], reserve_at=None)
            desk.put(replace(payment, funded=True, waits_for="") if move.was_sent else payment)
    await redo.retell(SENDING, providers, tx, news)


async def _redo_reports(providers: Providers, tx: Tx, events: list[Event]) -> None:
    ids = [data_of(event, pb.Ending).id for event in events]
    news = [
        redo.Told(event, key, "succeeded", "", was_sent=True, settled=True)
        for event, key in zip(events, ids, strict=True)
    ]
    await redo.retell(SENDING, providers, tx, news)
