"""Payouts that a provider makes to a merchant by itself, as its report shows them."""

import hashlib
from collections.abc import Mapping
from typing import Final

from sparelane.ids import related_id
from sparelane.payments.v1.payments_pb2 import Observation, Remittance, RemittanceItem
from sparelane.provider.payment import Payment

# By the payment's kind, and whether the line adds to the payout.
_KINDS: Final[Mapping[tuple[str, bool], str]] = {
    ("charge", True): "collection",
    ("charge", False): "reversal",
    ("refund", True): "refund_release",
    ("refund", False): "refund",
}


def _payout_id(line: Observation) -> str:
    """Derived, so that every service names it alike. Like any id, it sorts by age."""
    name = hashlib.sha256(f"{line.provider}/{line.payout_reference}".encode()).hexdigest()
    return f"po_{line.effective_at.ToMicroseconds():013x}{name[:19]}"


def item_of(line: Observation, payment: Payment | None) -> RemittanceItem:
    """With no payment, the line is the payout's own, with its rounding, or else fits nothing."""
    item = RemittanceItem(payout_id=_payout_id(line), currency=line.currency)
    item.fee_cents = line.fee_cents
    if line.kind == "sweep":
        item.kind = "rounding"
        return item
    item.gross_cents = cents = line.net_cents + line.fee_cents
    if payment is None:
        item.kind = "unmatched"
        return item
    item.kind = _KINDS[payment.kind, cents > 0] if cents else "fee"
    if line.state == "disputed" and cents > 0:
        item.kind = "reinstatement"
    item.bill_id, item.external_id = payment.subject_id, payment.external_id
    if payment.kind == "charge":
        item.collection_id = related_id("col", payment.id)
    return item


def remittance_of(line: Observation) -> Remittance:
    return Remittance(
        id=_payout_id(line),
        provider=line.provider,
        provider_reference=line.payout_reference,
        bank_reference=line.bank_reference,
        amount_cents=line.amount_cents,
        currency=line.currency,
        created_at=line.effective_at,
        bounced=line.state == "returned",
    )
