"""Says when to look up each unresolved payment. Its owner makes the call."""

from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, to_message
from sparelane.payments.v1 import payments_pb2 as pb
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane_reconciler import spells
from sparelane_reconciler.policy import WATCH_CASES, next_look_up
from sparelane_reconciler.store import WATCHES, Watch


def _has_case(watch: Watch) -> bool:
    return watch.checks >= WATCH_CASES[watch.reason].checks


def _raise_case(tx: Tx, watch: Watch) -> None:
    kind, _, detail = WATCH_CASES[watch.reason]
    tx.raise_case(kind, watch.payment_id, watch, detail, watch.amount_cents)


async def note_payments(tx: Tx, events: list[Event]) -> None:
    told = [data_of(event, pb.Watch) for event in events]
    loaded = await WATCHES.by_id(tx, (each.payment_id for each in told), lock=True)
    watches = dict(loaded)
    for event, payment in zip(events, told, strict=True):
        if (old := watches.pop(payment.payment_id, None)) and _has_case(old):
            tx.clear_case(WATCH_CASES[old.reason].kind, old.payment_id, old)
        if event.type == "payment.unresolved":
            watches[payment.payment_id] = watch = Watch(
                payment_id=payment.payment_id,
                kind=payment.kind,
                reason=payment.reason,
                provider=payment.provider,
                amount_cents=payment.amount_cents,
                merchant_id=event.merchant_id,
                subject_id=event.subject_id,
                traceparent=event.traceparent,
                checks=0,
                check_at=next_look_up(payment.reason, 0, now=tx.now),
                told=event.data.value,
            )
            if _has_case(watch):
                _raise_case(tx, watch)
    await WATCHES.save(tx, watches, loaded=loaded)


async def ask_for_look_ups(tx: Tx, due: list[Watch]) -> None:
    asked, overdue = [], []
    for watch in due:
        tx.emit("look_up.due", to_message(pb.Watch, watch), watch)
        checks = watch.checks + 1
        later = replace(
            watch, checks=checks, check_at=next_look_up(watch.reason, checks, now=tx.now)
        )
        if _has_case(later) and not _has_case(watch):
            _raise_case(tx, later)
            overdue.append(later)
        asked.append(later)
    await WATCHES.update(tx, asked)
    await spells.note_overdue(tx, overdue)
