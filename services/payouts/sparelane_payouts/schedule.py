"""Keeps the merchants that have money available, and drafts their scheduled payouts."""

from collections.abc import Collection, Mapping

from sparelane.calendar import SYDNEY
from sparelane.core.v1.core_pb2 import Event
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import CALENDAR_CHANGED, read_calendar, settings_of
from sparelane.runtime.tables import any_of
from sparelane_payouts.drafts import drafter_for
from sparelane_payouts.store import DISBURSEMENTS, PAYEES, Payee
from sparelane_payouts.timetable import next_payout_at


async def _planned(tx: Tx, payees: Collection[Payee]) -> list[Payee]:
    """A merchant whose settings have yet to arrive is planned when they do."""
    if not payees:
        return []
    calendar, settings = (
        await read_calendar(tx),
        await settings_of(tx, (p.merchant_id for p in payees)),
    )
    times = {key: next_payout_at(own, calendar, after=tx.now) for key, own in settings.items()}
    return [replace(payee, pay_at=times.get(payee.merchant_id)) for payee in payees]


async def keep_payees(tx: Tx, available: Mapping[str, int]) -> dict[str, int]:
    """Gives what each had before, if it had anything."""
    loaded = await PAYEES.by_id(tx, available, lock=True)
    new = [
        Payee(merchant_id=key)
        for key, cents in available.items()
        if cents > 0 and key not in loaded
    ]
    payees = {
        payee.merchant_id: replace(payee, available_cents=cents)
        for payee in (*loaded.values(), *await _planned(tx, new))
        if (cents := available[payee.merchant_id]) > 0
    }
    await PAYEES.save(tx, payees, loaded=loaded)
    return {key: payee.available_cents for key, payee in loaded.items()}


async def note_settings(tx: Tx, events: list[Event]) -> None:
    everyone = any(event.type in CALENDAR_CHANGED for event in events)
    theirs = [] if everyone else [any_of(PAYEES.c.merchant_id, {e.merchant_id for e in events})]
    not_due = PAYEES.c.pay_at.is_(None) | (PAYEES.c.pay_at > tx.now)
    await PAYEES.update(tx, await _planned(tx, await PAYEES.lock(tx, not_due, *theirs)))


async def draft_payouts(tx: Tx, due: list[Payee]) -> None:
    c, merchant_ids = DISBURSEMENTS.c, [payee.merchant_id for payee in due]
    today = (c.scheduled, c.banking_date == tx.now.astimezone(SYDNEY).date())
    paid = {
        each.merchant_id
        for each in await DISBURSEMENTS.select(tx, any_of(c.merchant_id, merchant_ids), *today)
    }
    drafter = await drafter_for(tx, merchant_ids)
    for payee in (each for each in due if each.merchant_id not in paid):
        key, cents = payee.merchant_id, payee.available_cents
        minimum = drafter.settings[key].payouts.minimum_cents
        drafted = drafter.draft(key, cents, scheduled=True, minimum_cents=minimum)
        if isinstance(drafted, Refusal) and drafted.code == "NO_PAYOUT_ACCOUNT":
            about = Event(merchant_id=key, subject_id=key)
            tx.raise_case(drafted.code, key, about, drafted.detail, cents)
    await drafter.save()
    await PAYEES.update(tx, await _planned(tx, due))
