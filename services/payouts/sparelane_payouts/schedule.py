"""Drafts one payout per merchant per banking day, whenever there is money to pay."""

from typing import Final

from sparelane.calendar import SYDNEY
from sparelane.core.v1.core_pb2 import Event
from sparelane.ids import new_id
from sparelane.ledger.v1.ledger_pb2 import Balance
from sparelane.messages import data_of
from sparelane.money import CURRENCY
from sparelane.rows import replace
from sparelane.runtime import telemetry
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import CALENDAR_CHANGED, read_calendar, settings_of
from sparelane.runtime.tables import any_of
from sparelane_payouts.payout import Payout
from sparelane_payouts.store import PAYEES, PAYOUTS, Payee
from sparelane_payouts.views import payout_message

# Sydney time: after the morning's settlement report, and ahead of the providers' cut-offs.
PAYOUT_HOUR: Final = 10


async def note_balances(tx: Tx, events: list[Event]) -> None:
    next_at = (await read_calendar(tx)).next_banking_hour(PAYOUT_HOUR, after=tx.now)
    loaded = await PAYEES.by_id(tx, (event.merchant_id for event in events), lock=True)
    payees = dict(loaded)
    for event in events:
        if data_of(event, Balance).available_cents > 0:
            payees.setdefault(
                event.merchant_id, Payee(merchant_id=event.merchant_id, pay_at=next_at)
            )
        else:
            payees.pop(event.merchant_id, None)
    await PAYEES.save(tx, payees, loaded=loaded)


async def note_settings(tx: Tx, events: list[Event]) -> None:
    if any(event.type in CALENDAR_CHANGED for event in events):
        next_at = (await read_calendar(tx)).next_banking_hour(PAYOUT_HOUR, after=tx.now)
        waiting = await PAYEES.lock(tx, PAYEES.c.pay_at > tx.now)
        await PAYEES.update(tx, [replace(payee, pay_at=next_at) for payee in waiting])


async def draft_payouts(provider: str, tx: Tx, due: list[Payee]) -> None:
    """The draft is stored first, as its id is the key under which the ledger reserves."""
    settings = await settings_of(tx, (payee.merchant_id for payee in due))
    accounts = {key: own.payout_account for key, own in settings.items() if own.payout_account}
    drafts = [
        _draft(p, accounts[p.merchant_id], provider, tx) for p in due if p.merchant_id in accounts
    ]
    # Money that became available just as the day's payout was drafted waits for the next.
    c = PAYOUTS.c
    earlier = await PAYOUTS.select(
        tx,
        any_of(c.merchant_id, accounts),
        any_of(c.banking_date, {d.banking_date for d in drafts}),
    )
    paid = {(payout.merchant_id, payout.banking_date) for payout in earlier}
    drafted = {d.merchant_id: d for d in drafts if (d.merchant_id, d.banking_date) not in paid}
    await PAYOUTS.insert(tx, drafted.values())
    for draft in drafted.values():
        tx.emit("payout.drafted", payout_message(draft), draft)
    await PAYEES.delete(tx, drafted)
    next_at = (await read_calendar(tx)).next_banking_hour(PAYOUT_HOUR, after=tx.now)
    await PAYEES.update(
        tx, [replace(p, pay_at=next_at) for p in due if p.merchant_id not in drafted]
    )


def _draft(payee: Payee, account: str, provider: str, tx: Tx) -> Payout:
    payout_id = new_id("po")
    return Payout(
        id=payout_id,
        merchant_id=payee.merchant_id,
        subject_id=payout_id,
        payer_id="",
        provider=provider,
        rail="becs",
        destination=account,
        amount_cents=0,
        currency=CURRENCY,
        traceparent=telemetry.new_trace("payout"),
        created_at=tx.now,
        banking_date=payee.pay_at.astimezone(SYDNEY).date(),
        reserve_at=tx.now,
    )
