"""When each payment was uncertain, by its owner's clock. Period reports and measures read this."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from functools import partial
from typing import Final

from sparelane.core.v1.core_pb2 import Event
from sparelane.ids import new_id
from sparelane.messages import data_of, instant
from sparelane.payments.v1 import payments_pb2 as pb
from sparelane.rows import Row, replace
from sparelane.runtime import metrics
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table, any_of
from sparelane_reconciler.store import Watch

EVENTS: Final = ("payment.unresolved", "payment.resolved", "payment.changed")
OVERDUE: Final = "PENDING_TOO_LONG"
STATES: Final = ("UNKNOWN", "DOUBTED", OVERDUE)


class Spell(Row):
    """A stretch of time that a payment spent in one uncertain state."""

    id: str
    payment_id: str
    kind: str
    provider: str
    merchant_id: str
    payer_id: str
    amount_cents: int
    currency: str
    settles_to: str
    # The payment's.
    created_at: datetime
    state: str
    # provider, or own.
    cause: str
    # The payment's as the spell began, which says what was booked.
    status: str
    began_at: datetime
    ended_at: datetime | None = None
    # The same in all of a payment's spells: its uncertain state, or else its status.
    state_now: str


SPELLS: Final = Table("spells", Spell)


def _begin(told: pb.Watch, merchant_id: str, state: str, at: datetime) -> Spell:
    return Spell(
        id=new_id("spl"),
        payment_id=told.payment_id,
        kind=told.kind,
        provider=told.provider,
        merchant_id=merchant_id,
        payer_id=told.payer_id,
        amount_cents=told.amount_cents,
        currency=told.currency,
        settles_to=told.settles_to,
        created_at=instant(told.created_at),
        state=state,
        cause="own" if told.abandoned else "provider",
        status=told.status,
        began_at=at,
        state_now=state,
    )


async def note_payments(tx: Tx, events: list[Event]) -> None:
    news = [(data_of(e, pb.Watch), e.merchant_id, instant(e.occurred_at)) for e in events]
    await _follow(tx, news)


async def note_overdue(tx: Tx, watches: Iterable[Watch]) -> None:
    """Only the reconciler knows when a pending payment has taken too long."""
    news = [(pb.Watch.FromString(each.told), each.merchant_id, tx.now) for each in watches]
    for told, _, _ in news:
        told.reason = OVERDUE
    await _follow(tx, news)


async def _follow(tx: Tx, news: list[tuple[pb.Watch, str, datetime]]) -> None:
    if not news:
        return
    theirs = any_of(SPELLS.c.payment_id, {told.payment_id for told, _, _ in news})
    loaded = {spell.id: spell for spell in await SPELLS.lock(tx, theirs)}
    by_payment: defaultdict[str, list[Spell]] = defaultdict(list)
    for spell in loaded.values():
        by_payment[spell.payment_id].append(spell)
    for told, merchant_id, at in news:
        state = told.reason if told.reason in STATES else ""
        own = by_payment[told.payment_id]
        own[:] = (
            replace(s if s.state == state else _end(tx, s, at), state_now=state or told.status)
            for s in own
        )
        if state and all(spell.ended_at for spell in own):
            own.append(_begin(told, merchant_id, state, at))
    await SPELLS.save(tx, {s.id: s for own in by_payment.values() for s in own}, loaded=loaded)


def _end(tx: Tx, spell: Spell, at: datetime) -> Spell:
    if spell.ended_at:
        return spell
    # Two clocks may have timed it.
    at = max(at, spell.began_at)
    about = {"provider": spell.provider, "state": spell.state, "cause": spell.cause}
    seconds = (at - spell.began_at).total_seconds()
    tx.on_commit.append(partial(metrics.RESOLUTION.record, seconds, about))
    return replace(spell, ended_at=at)
