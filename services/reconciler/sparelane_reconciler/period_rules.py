"""What a period's report says of an uncertain payment, and when a period may close."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from sparelane.periods import ends_at, following, period_at
from sparelane.provider.payment import LIVE
from sparelane.reconciler.v1 import periods_pb2 as pb
from sparelane.refusal import Refusal


class Effect(NamedTuple):
    effect_if: str
    debit_account: str
    credit_account: str


def possible_effect(*, kind: str, status: str, settles_to: str) -> Effect:
    """What the books lack, before fees, if the outcome is not the one that `status` booked."""
    cash = "merchant_direct" if settles_to == "merchant" else settles_to
    if kind != "charge":
        if status == "SUCCEEDED":
            return Effect("UNDONE", cash, "merchant_available")
        # A finished one has given its reservation back.
        source = "merchant_in_transit" if status in LIVE else "merchant_available"
        return Effect("MOVED", source, cash)
    if status == "SUCCEEDED":
        return Effect("UNDONE", "merchant_available", cash)
    if status == "RETURNED":
        return Effect("MOVED", cash, "merchant_available")
    return Effect("MOVED", "provider_receivable", "merchant_pending")


def exposures(lines: Sequence[pb.UncertainPayment]) -> list[pb.PeriodReport.Exposure]:
    payments, cents = Counter[tuple[pb.Treatment, str, str]](), Counter[object]()
    for line in lines:
        payments[key := (line.treatment, line.debit_account, line.credit_account)] += 1
        cents[key] += line.amount_cents
    return [
        pb.PeriodReport.Exposure(
            treatment=key[0],
            debit_account=key[1],
            credit_account=key[2],
            payments=count,
            amount_cents=cents[key],
        )
        for key, count in sorted(payments.items())
    ]


def next_to_close(*, last_closed: str, first_active_at: datetime) -> str:
    """Months from before anything happened need no close."""
    return max(last_closed and following(last_closed), period_at(first_active_at))


def not_over(period: str, *, now: datetime) -> Refusal | None:
    if ends_at(period) <= now:
        return None
    return Refusal("FAILED_PRECONDITION", "PERIOD_NOT_OVER", f"{period} has yet to end in Sydney.")


def out_of_turn(period: str, *, last_closed: str, turn: str) -> Refusal | None:
    if last_closed < period <= turn:
        return None
    detail = f"Periods close in order, and the next is {turn}."
    return Refusal("FAILED_PRECONDITION", "PERIOD_OUT_OF_ORDER", detail)


def digest(report: bytes, lines: Iterable[bytes]) -> str:
    """Of the stored bytes, so that no later release can change it."""
    chained = hashlib.sha256(hashlib.sha256(report).digest())
    for line in lines:
        chained.update(hashlib.sha256(line).digest())
    return chained.hexdigest()
