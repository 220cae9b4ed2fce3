"""Drafts one payout per merchant per banking day, whenever there is money to pay."""

from collections.abc import Callable
from typing import Final

from sparelane.calendar import SYDNEY, next_banking_hour
from sparelane.core.v1.core_pb2 import Event
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane.ids import new_id
from sparelane.ledger.v1.ledger_pb2 import Balance
from sparelane.messages import data_of
from sparelane.money import CURRENCY
from sparelane.rows import replace
from sparelane.runtime import telemetry
from sparelane.runtime.database import Tx
from sparelane_payouts.payout import Payout
from sparelane_payouts.store import PAYEES, PAYOUTS, Payee
from sparelane_payouts.views import payout_message

# Sydney time: after the morning's settlement report, and ahead of the providers' cut-offs.
PAYOUT_HOUR: Final = 10


async def _change_payees(
    tx: Tx, events: list[Event], change: Callable[[Payee, Event], Payee]
) -> None:
    """A merchant's settings and its balance come by different logs, so either may be first."""
    loaded = await PAYEES.by_id(tx, (event.merchant_id for event in events), lock=True)
    payees = dict(loaded)
    for event in events:
        payee = payees.get(event.merchant_id) or Payee(merchant_id=event.merchant_id)
        payees[event.merchant_id] = change(payee, event)
    await PAYEES.save(tx, payees, loaded=loaded)


async def note_merchants(tx: Tx, events: list[Event]) -> None:
    def change(payee: Payee, event: Event) -> Payee:
        return replace(payee, account=data_of(event, MerchantSettings).payout_account)

    await _change_payees(tx, events, change)


async def note_balances(tx: Tx, events: list[Event]) -> None:
    next_at = next_banking_hour(PAYOUT_HOUR, after=tx.now)

    def change(payee: Payee, event: Event) -> Payee:
        has_money = data_of(event, Balance).available_cents > 0
        return replace(payee, pay_at=(payee.pay_at or next_at) if has_money else None)

    await _change_payees(tx, events, change)


async def draft_payouts(provider: str, tx: Tx, due: list[Payee]) -> None:
    """The draft is stored first, as its id is the key under which the ledger reserves."""
    drafts = [_draft(payee, provider, tx) for payee in due if payee.account]
    await PAYOUTS.insert(tx, drafts)
    for draft in drafts:
        tx.emit("payout.drafted", payout_message(draft), draft)
    next_at = next_banking_hour(PAYOUT_HOUR, after=tx.now)
    await PAYEES.update(tx, [replace(p, pay_at=None if p.account else next_at) for p in due])


def _draft(payee: Payee, provider: str, tx: Tx) -> Payout:
    payout_id = new_id("po")
    return Payout(
        id=payout_id,
        merchant_id=payee.merchant_id,
        subject_id=payout_id,
        payer_id="",
        provider=provider,
        rail="becs",
        destination=payee.account,
        amount_cents=0,
        currency=CURRENCY,
        traceparent=telemetry.new_trace("payout"),
        created_at=tx.now,
        banking_date=(payee.pay_at or tx.now).astimezone(SYDNEY).date(),
        reserve_at=tx.now,
    )
