"""How a payment moves from status to status, and what each move announces and books."""

from datetime import datetime, timedelta
from typing import Final, NamedTuple

from sparelane.rows import replace
from sparelane_sandbox import terms
from sparelane_sandbox.behaviours import HARD_DECLINE, Turn, behaviour_of
from sparelane_sandbox.records import Controls, Line, Payment, Status

_HOUR: Final = timedelta(hours=1)
_DAY: Final = timedelta(days=1)


class Announcement(NamedTuple):
    """A webhook to send. `payment` is what it claims, which need not be true."""

    payment: Payment
    send_at: datetime
    copies: int = 1


class Change(NamedTuple):
    payment: Payment
    announcements: tuple[Announcement, ...] = ()
    lines: tuple[Line, ...] = ()


def begin(payment: Payment, controls: Controls) -> Change:
    """Takes a new, pending payment as far as it goes at once."""
    now = payment.created_at
    if behaviour_of(payment).result is None:
        return Change(payment)
    if payment.kind == "payout":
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
    while (at := payment.due_at) and at <= now:
        step = _settle(payment, at) if at == payment.settles_at else _turn(payment, controls, at)
        announcements += step.announcements
        lines += step.lines
        times = filter(None, (step.payment.turns_at, step.payment.settles_at))
        payment = replace(step.payment, due_at=min(times, default=None))
    return Change(payment, announcements, lines)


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
    goes_on = is_result and behaviour.afterwards
    after = replace(
        payment,
        status=turn.status,
        code=_code(turn, payment.rail),
        revivable=turn.code == "authentication_required",
        updated_at=at,
        turns_at=at + behaviour.afterwards_days * _DAY if goes_on else None,
    )
    lines: tuple[Line, ...] = ()
    if turn.status in ("returned", "charged_back"):
        lines = (_line(after, turn.status, fee_cents=0, at=at),)
    elif turn.status == "succeeded" and payment.kind == "payout":
        after = replace(after, settles_at=at)
    elif turn.status == "succeeded":
        after = replace(
            after,
            fee_cents=terms.fee_cents(payment.rail, payment.amount_cents),
            settles_at=terms.settlement_at(at, delay_days=controls.settlement_delay_days),
        )
    return Change(after, _announce(after), lines)


def _code(turn: Turn, rail: str) -> str:
    if turn.code != HARD_DECLINE:
        return turn.code
    return "stolen_card" if rail == "card" else "account_closed"


def _settle(payment: Payment, at: datetime) -> Change:
    line = _line(payment, "succeeded", fee_cents=payment.fee_cents, at=at)
    return Change(replace(payment, settles_at=None, settled_at=at), lines=(line,))


def _line(payment: Payment, status: Status, *, fee_cents: int, at: datetime) -> Line:
    return Line(
        kind=payment.kind,
        status=status,
        id=payment.reference,
        payment_id=payment.payment_id,
        merchant_id=payment.merchant_id,
        amount_cents=payment.amount_cents,
        fee_cents=fee_cents,
        currency=payment.currency,
        booked_at=at,
    )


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
        case _:
            return (Announcement(payment, at),)
