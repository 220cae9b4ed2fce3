"""Our own payments, in the terms of the provider's books."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Final, NamedTuple

from sparelane.attempts.v1.attempts_pb2 import Attempt, Outcome
from sparelane.payouts.v1.payouts_pb2 import Payout, Refund
from sparelane_cli.audit import kept
from sparelane_cli.audit.books import Entry

_CHARGE_STATUSES: Final[Mapping[int, str]] = {
    Attempt.SUCCEEDED: "succeeded",
    Attempt.DECLINED: "declined",
    Attempt.FAILED: "cancelled",
}
_PAYOUT_STATES: Final = {
    "DRAFT": "REQUESTED",
    "RESERVED": "REQUESTED",
    "PROCESSING": "PENDING",
    "COMPLETED": "SUCCEEDED",
}


class Outgoing(NamedTuple):
    """A payout, or one part of a refund."""

    id: str
    kind: str
    merchant_id: str
    provider: str
    amount_cents: int
    # In a refund's words.
    state: str
    # The charge that a refund draws on.
    attempt_id: str = ""


def list_outgoing(payouts: Iterable[Payout], refunds: Iterable[Refund]) -> Iterator[Outgoing]:
    # An observed payout is the provider's own doing.
    for each in (payout for payout in payouts if not payout.observed):
        state = Payout.State.Name(each.state)
        state = _PAYOUT_STATES.get(state, state)
        yield Outgoing(each.id, "payout", each.merchant_id, each.provider, each.amount_cents, state)
    for refund in refunds:
        for part in refund.parts:
            yield Outgoing(
                part.id,
                "refund",
                refund.merchant_id,
                part.provider,
                part.amount_cents,
                Refund.State.Name(part.state),
                part.attempt_id,
            )


def stand_in(attempt: kept.Attempt, sent_at: datetime) -> Entry:
    """Our own account of a charge whose provider's books cannot be read."""
    returned = attempt.outcome == Outcome.RETURNED
    return Entry(
        id=attempt.provider_reference or attempt.id,
        payment_id=attempt.id,
        merchant_id=attempt.merchant_id,
        bill_id=attempt.bill_id,
        amount_cents=attempt.amount_cents,
        fee_cents=attempt.fee_cents,
        rail=attempt.rail,
        token=None,
        status="reversed" if returned else _CHARGE_STATUSES.get(attempt.state, "pending"),
        created_at=sent_at,
        updated_at=sent_at,
        settled_at=attempt.eligible_at,
    )
