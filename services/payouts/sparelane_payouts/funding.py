"""Asks the ledger for each payment's money, and stops those whose money has gone since."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Final

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import Event
from sparelane.ledger.v1 import ledger_pb2 as ledger
from sparelane.messages import data_of, to_message
from sparelane.money import dollars
from sparelane.payouts.v1.payouts_pb2 import Ending
from sparelane.provider.desk import Desk
from sparelane.provider.profiles import Providers
from sparelane.rows import replace
from sparelane.runtime.client import Client
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.merchants import settings_of
from sparelane.runtime.tables import any_of
from sparelane.runtime.timers import SET_ASIDE
from sparelane_payouts import schedule
from sparelane_payouts.disbursement import Disbursement
from sparelane_payouts.drafts import drafter_for
from sparelane_payouts.refund import beyond
from sparelane_payouts.sending import SENDING
from sparelane_payouts.store import DISBURSEMENTS, IS_STOPPABLE, IS_UNFUNDED
from sparelane_payouts.views import payout_message

Answers = list[tuple[Disbursement, ledger.Reservation]]
StoreAnswers = Callable[[Tx, Answers], Awaitable[None]]

# In place of the ledger's answer, for a draft that was not asked for.
_QUEUED: Final = "QUEUED"


async def reserve(database: Database, client: Client, due: list[Disbursement]) -> Answers:
    """Refunds go in the order in which they were asked for, and ahead of any later payout."""
    return await ask_ledger(client, due, await database.transact(partial(refunds_ahead, due)))


async def ask_ledger(client: Client, due: list[Disbursement], behind: dict[str, bool]) -> Answers:
    answers = {key: ledger.Reservation(reason=_QUEUED) for key in behind if behind[key]}
    claims = [
        to_message(ledger.ReserveRequest.Claim, each, refund_waits=each.id in behind)
        for each in sorted(due, key=lambda each: each.id)
        if each.id not in answers
    ]
    response = await client.call(ledger.ReserveRequest(claims=claims), ledger.ReserveResponse)
    answers |= {answer.id: answer for answer in response.reservations}
    return [(each, answers[each.id]) for each in due]


async def refunds_ahead(due: list[Disbursement], tx: Tx) -> dict[str, bool]:
    """The drafts that refunds outside this batch come before, and whether those are still due."""
    draft, refund = DISBURSEMENTS.sql.alias(), DISBURSEMENTS.c
    ahead = sa.select(draft.c.id, sa.func.bool_or(refund.reserve_at <= tx.now)).where(
        any_of(draft.c.id, [each.id for each in due if each.kind == "payout"]),
        refund.merchant_id == draft.c.merchant_id,
        refund.kind == "refund",
        refund.created_at <= draft.c.created_at,
        ~any_of(refund.id, [each.id for each in due]),
        IS_UNFUNDED,
    )
    return {key: bool(is_due) for key, is_due in await tx.db.execute(ahead.group_by(draft.c.id))}


async def store_answers(
    providers: Providers, posted_cents_max: int, tx: Tx, answers: Answers
) -> None:
    settings = await settings_of(
        tx, (asked.merchant_id for asked, _ in answers if asked.kind == "payout")
    )
    async with SENDING.desk(tx, (asked.subject_id for asked, _ in answers)) as desk:
        for asked, answer in answers:
            if not (payment := desk.payments[asked.id]).is_unfunded:
                desk.put(replace(payment, reserve_at=None))
            elif not answer.amount_cents:
                _go_without(desk, asked, answer.reason)
            else:
                funded = replace(
                    payment,
                    funded=True,
                    amount_cents=answer.amount_cents,
                    reserve_at=None,
                    waits_for="",
                )
                # A restored ledger may have lost its answer, and would pay the same money out.
                tx.emit("payment.reserved", to_message(Ending, funded), funded)
                if payment.kind == "payout":
                    threshold = settings[funded.merchant_id].terms.approval_above_cents
                    # No one person can post a large credit and have it paid out.
                    large = (
                        0 < threshold < funded.amount_cents
                        or answer.posted_cents > posted_cents_max
                    )
                    funded = _reserved(tx, funded, needs_approval=large)
                desk.put(funded)
                if not funded.waits_for:
                    desk.send(funded, providers.by_name.get(funded.provider))


def _go_without(desk: Desk[Disbursement], asked: Disbursement, reason: Any) -> None:
    payment, now = desk.payments[asked.id], desk.tx.now
    if reason == _QUEUED:
        desk.put(replace(payment, reserve_at=now))
    elif reason == "FROZEN":
        desk.put(replace(payment, waits_for=reason, reserve_at=now + SET_ASIDE))
    elif reason == "NO_FUNDS":
        # It sleeps only if news of more money, had it come since it was asked for, would be seen.
        sleeps = asked.waits_for == reason and asked.wakes == payment.wakes
        desk.put(replace(payment, waits_for=reason, reserve_at=None if sleeps else now))
    else:
        desk.withdraw(replace(payment, reserve_at=None), reason)


def _reserved(tx: Tx, payout: Disbursement, *, needs_approval: bool) -> Disbursement:
    tx.emit("payout.reserved", payout_message(payout), payout)
    if needs_approval:
        payout = replace(payout, waits_for="NEEDS_APPROVAL")
        tx.emit("payout.needs_approval", payout_message(payout), payout)
        detail = f"A payout of {dollars(payout.amount_cents)} waits for approval."
        tx.raise_case("PAYOUT_NEEDS_APPROVAL", payout.id, payout, detail, payout.amount_cents)
    return payout


async def note_balances(tx: Tx, events: list[Event]) -> None:
    told = [(e.merchant_id, data_of(e, ledger.Balance).available_cents) for e in events]
    last, richer = await schedule.keep_payees(tx, available := dict(told)), set()
    for key, cents in told:
        if key not in last or cents > last[key]:
            richer.add(key)
        last[key] = cents
    c = DISBURSEMENTS.c
    waiting = await DISBURSEMENTS.lock(
        tx, any_of(c.merchant_id, richer), IS_UNFUNDED, c.waits_for == "NO_FUNDS"
    )
    await DISBURSEMENTS.update(
        tx, [replace(r, reserve_at=tx.now, wakes=r.wakes + 1) for r in waiting]
    )
    if debts := {key: -cents for key, cents in available.items() if cents < 0}:
        await _stop_payouts(tx, debts)


async def _stop_payouts(tx: Tx, debts: Mapping[str, int]) -> None:
    """A dispute or a return has taken money that these were to carry. The rest is paid afresh."""
    c = DISBURSEMENTS.c
    found = await DISBURSEMENTS.select(
        tx, any_of(c.merchant_id, debts), IS_STOPPABLE, c.kind == "payout", c.funded
    )
    if not found:
        return
    owing, drafter = dict(debts), await drafter_for(tx, debts)
    async with SENDING.desk(tx, (payout.id for payout in found)) as desk:
        for payout in (desk.payments[each.id] for each in reversed(found)):
            key = payout.merchant_id
            if payout.status == "PENDING" and payout.by_file:
                # It leaves the queue, unless its file is issued. The rest goes on the next day.
                if owing[key] > 0 and not payout.recalled:
                    desk.recall(payout, "BALANCE_CHANGED")
                owing[key] -= payout.amount_cents
            elif payout.status != "CREATED":
                # It may be turned away, or never have arrived. Then it is not sent again.
                desk.put(replace(payout, recalled=payout.status in ("SUBMITTED", "UNKNOWN")))
            elif owing[key] > 0:
                desk.withdraw(payout, "BALANCE_CHANGED")
                owing[key] -= payout.amount_cents
                same = {n: getattr(payout, n) for n in ("minimum_cents", "requested_by", "hands")}
                drafter.draft(key, -owing[key], **same)
    await drafter.save()


async def note_clawbacks(tx: Tx, events: list[Event]) -> None:
    """Stops the refunds that would repay what the payer's bank has already taken back."""
    async with SENDING.desk(tx, (event.subject_id for event in events)) as desk:
        for told in (data_of(event, ledger.Collection) for event in events):
            parts = [part for part in desk.of(told.bill_id) if part.attempt_id == told.attempt_id]
            for part in beyond(told.amount_cents - told.taken_back_cents, parts):
                desk.recall(part, "NOT_REFUNDABLE")
