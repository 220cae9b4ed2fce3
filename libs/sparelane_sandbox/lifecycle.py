"""How a payment moves from status to status, and what each move announces and books."""

from datetime import datetime, timedelta
from typing import Final

from sparelane.rows import replace
from sparelane_sandbox import disputes, faults, terms
from sparelane_sandbox.behaviours import HARD_DECLINE, NOT_REFUNDABLE, TOO_LARGE, Turn, behaviour_of
from sparelane_sandbox.records import Announcement, Change, Controls, Line, Payment, line_of

_HOUR: Final = timedelta(hours=1)
_DAY: Final = timedelta(days=1)


def begin(payment: Payment, controls: Controls) -> Change:
    """Takes a new, pending payment as far as it goes at once."""
    now = payment.created_at
    if behaviour_of(payment).result is None:
        return Change(payment)
    if payment.kind == "refund":
        at_once = payment.rail == "card" or payment.behaviour in (NOT_REFUNDABLE, TOO_LARGE)
        result_at = now if at_once else terms.arrival_at(now)
    elif payment.kind == "payout":
        result_at = terms.arrival_at(now)
    elif payment.awaits_payer:
        result_at = now + _HOUR
    else:
        result_at = terms.debit_result_at(now) if payment.rail == "becs" else now
    return catch_up(replace(payment, turns_at=result_at, due_at=result_at), controls, now=now)


def catch_up(payment: Payment, controls: Controls, *, now: datetime) -> Change:
    """Dates each step by the timetable, so that the size of the clock's jump changes nothing."""
    announcements: tuple[Announcement, ...] = ()
    lines: tuple[Line, ...] = ()
    dispute = None
    while (at := payment.due_at) and at <= now:
        step = (_settle if at == payment.settles_at else _turn)(payment, controls, at)
        announcements += step.announcements
        lines += step.lines
        dispute = dispute or step.dispute
        times = filter(None, (step.payment.turns_at, step.payment.settles_at))
        payment = replace(step.payment, due_at=min(times, default=None))
    return Change(payment, announcements, lines, dispute)


def approve(payment: Payment, controls: Controls, *, now: datetime) -> Change:
    """The payer's approval counts only while it is awaited."""
    if payment.awaits_payer and payment.turns_at and now < payment.turns_at:
        payment = replace(payment, behaviour="ok", turns_at=now, due_at=now)
    return catch_up(payment, controls, now=now)


def cancel(payment: Payment, *, now: datetime) -> Change:
    same_day = terms.sydney_date(now) == terms.sydney_date(payment.created_at)
    if payment.revivable:
        after = replace(payment, revivable=False, updated_at=now)
    elif payment.awaits_payer or (
        (payment.kind, payment.status) == ("charge", "pending") and same_day
    ):
        after = replace(payment, status="cancelled", updated_at=now, turns_at=None, due_at=None)
    else:
        return Change(payment)
    return Change(after, _announce(after))


def _turn(payment: Payment, controls: Controls, at: datetime) -> Change:
    behaviour = behaviour_of(payment)
    is_result = payment.status == "pending"
    turn = behaviour.result if is_result else behaviour.afterwards
    if turn is None:
        raise ValueError(f"{payment.id} is due for a turn that its behaviour lacks")
    payment = replace(payment, turns_at=None)
    if turn.status == "disputed":
        return disputes.begin(payment, turn.code, percent=behaviour.disputed_percent, at=at)
    if turn.status == "fee":
        line = line_of(payment, "fee", moved_cents=0, fee_cents=terms.LATE_FEE_CENTS, at=at)
        return Change(payment, lines=(line,))

    after = replace(
        payment,
        status=turn.status,
        code=_code(turn, payment.rail),
        revivable=turn.code == "authentication_required",
        updated_at=at,
    )
    if turn.status == "returned":
        cents, fee_cents = -_signed_cents(after), controls.return_fee_cents
        line = line_of(after, "returned", moved_cents=cents, fee_cents=fee_cents, at=at)
        return Change(after, _announce(after), (line,))
    if turn.status == "succeeded":
        after = _price(after, controls, at)
    if is_result:
        after = replace(after, turns_at=_afterwards_at(after, controls, at))
    return Change(after, _announce(after))


def _price(payment: Payment, controls: Controls, at: datetime) -> Payment:
    """Fixes the fee and the time of settlement, on success."""
    if payment.kind != "charge":
        fee_cents = controls.payout_fee_cents if payment.kind == "payout" else 0
        return replace(payment, fee_cents=fee_cents, settles_at=at)
    return replace(
        payment,
        fee_cents=terms.fee_cents(payment.rail, payment.amount_cents)
        + faults.overcharge_cents(payment, controls),
        settles_at=terms.settlement_at(at, delay_days=controls.settlement_delay_days),
    )


def _afterwards_at(payment: Payment, controls: Controls, at: datetime) -> datetime | None:
    behaviour = behaviour_of(payment)
    if behaviour.afterwards is None:
        return None
    if behaviour.afterwards.status == "fee":
        return terms.settlement_at(payment.settles_at or at, delay_days=0)
    days = behaviour.afterwards_days
    return at + (controls.dispute_days if days is None else days) * _DAY


def _code(turn: Turn, rail: str) -> str:
    if turn.code != HARD_DECLINE:
        return turn.code
    return "stolen_card" if rail == "card" else "account_closed"


def _settle(payment: Payment, controls: Controls, at: datetime) -> Change:
    cents = _signed_cents(payment)
    line = line_of(payment, "succeeded", moved_cents=cents, fee_cents=payment.fee_cents, at=at)
    return Change(
        replace(payment, settles_at=None, settled_at=at), lines=faults.as_reported(line, controls)
    )


def _signed_cents(payment: Payment) -> int:
    return payment.amount_cents if payment.kind == "charge" else -payment.amount_cents


def _announce(payment: Payment) -> tuple[Announcement, ...]:
    at = payment.updated_at
    match behaviour_of(payment).webhooks, payment.status:
        case "none", _:
            return ()
        case "late", "succeeded":
            return (Announcement(payment, at + _HOUR),)
        case "shuffled", "succeeded":
            # Both the order of arrival and the timestamps say that `pending` is the newer.
            succeeded = replace(payment, updated_at=at - _HOUR)
            pending = replace(payment, status="pending", updated_at=at + _HOUR)
            return Announcement(succeeded, at, copies=3), Announcement(pending, at, copies=3)
        case "contradicted", "succeeded":
            code = "insufficient_funds"
            untrue = replace(payment, status="declined", code=code, updated_at=at + _DAY)
            return Announcement(payment, at), Announcement(untrue, at + _DAY)
        case "nameless", _:
            return (Announcement(replace(payment, payment_id=""), at),)
        case _:
            return (Announcement(payment, at),)
