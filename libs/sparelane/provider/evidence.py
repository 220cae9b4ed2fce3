"""What an observation does to a payment. Arrival order and timestamps decide nothing."""

from datetime import datetime, timedelta
from typing import Final, Generic, Literal, NamedTuple

from sparelane.messages import optional_instant
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.payment import LIVE, LOST, REFUSED, Action, P, Payment, Status
from sparelane.provider.rules import RULES, STALE, Said
from sparelane.rows import replace

Verdict = Literal[
    "apply", "noted", "duplicate", "stale", "verify", "conflict", "mismatch", "unmatched"
]

# These say nothing of what became of the payment.
SILENT: Final[tuple[Said, ...]] = (
    "not_found",
    "rejected",
    "unavailable",
    "no_answer",
    "unrecognised",
    "fee",
    "prepared",
)


# An operator has written the payment off, and the provider has yet to say that it is cancelled.
UNFENCED: Final = "unfenced"
# After that long the operator's word stands, or a provider that is gone would hold it for ever.
FENCE_WAIT: Final = timedelta(minutes=40)
_UNDOING: Final = "undoing"


class Finding(NamedTuple, Generic[P]):
    verdict: Verdict
    # The payment after each of its moves.
    moves: tuple[P, ...]
    # The payment as it is left.
    payment: P
    case: str = ""
    detail: str = ""
    # Of a mismatch.
    field: str = ""


def weigh(
    payment: P, seen: Observation, *, reference_holder: str | None, checking: str, now: datetime
) -> Finding[P]:
    """`reference_holder` is the payment that already has the observation's reference, if any.

    `checking` is the doubt that stood when this look-up began. An older answer cannot settle it.
    """
    said = seen.state
    moves: tuple[P, ...]
    # These count only as the answer to the send. By any other road they leave the outcome open.
    if seen.source != "adapter" and said in ("unavailable", "rejected", "revivable"):
        said = "no_answer"
    if mismatch := _mismatch(payment, seen, reference_holder):
        # If this was the answer to the send, the send has no answer that can be used.
        lost = seen.source == "adapter" and payment.status == "SUBMITTED"
        moves = (replace(payment, status="UNKNOWN"),) if lost else ()
        return Finding("mismatch", moves, moves[0] if moves else payment, *mismatch)

    rule = RULES.get((payment.status, said), STALE)
    unproven = seen.bare and not payment.provider_reference
    if seen.source == "provider_webhook" and (unproven or rule.webhook != "enough"):
        return Finding(
            "verify", (), payment if payment.status in LIVE else replace(payment, doubt=said)
        )

    if seen.reference and not payment.provider_reference and rule.action != "conflict":
        payment = replace(payment, provider_reference=seen.reference)
    if (seen.source, said) == ("operator", "cancelled"):
        payment = replace(payment, written_off_at=now)
    if (doubt := _doubt(payment, seen.source, said, checking, now)) != payment.doubt:
        payment = replace(payment, doubt=doubt)
    moves = ()
    for status in rule.becomes:
        payment = _arrive(payment, status, seen, said)
        if status == "CREATED":
            payment = replace(payment, submitted_at=None)
        moves += (payment,)

    verdict: Verdict = rule.action
    # An operator who confirms a file of debits has seen the money in the bank.
    is_banked = seen.source == "operator" and seen.HasField("eligible_at")
    if (seen.source == "statement" or is_banked) and said == "succeeded" and not payment.settled_at:
        eligible_at = optional_instant(seen, "eligible_at") or now
        payment = replace(
            payment, settled_at=now, fee_cents=seen.fee_cents, eligible_at=eligible_at
        )
        moves, verdict = (*moves, payment), "apply"
    detail = rule.case and f"The {seen.source} says {said}, against the evidence before it."
    return Finding(verdict, moves, payment, rule.case, detail)


def _arrive(payment: P, status: Status, seen: Observation, said: str) -> P:
    url = seen.authenticate_url if status == "PENDING" else ""
    if status in (*LIVE, "SUCCEEDED"):
        decline = payment.decline or seen.decline
        return replace(payment, status=status, code="", decline=decline, authenticate_url=url)
    return replace(
        payment,
        status=status,
        code=seen.code or said,
        decline=payment.decline or seen.decline,
        network=seen.network,
        network_code=seen.network_code,
        advice_code=seen.advice_code,
        return_code=seen.return_code,
        authenticate_url="",
    )


def _doubt(payment: Payment, source: str, said: str, checking: str, now: datetime) -> str:
    """While there is one, nothing more is sent for the same money."""
    if source == "operator" and said == "cancelled" and not payment.by_file:
        return UNFENCED
    is_heeded = source in ("provider_query", "operator") or payment.doubt == UNFENCED
    if is_heeded and said == "pending" and payment.status in REFUSED:
        return said
    if said == "bounced" and payment.status in LIVE:
        return said  # Its success may yet be told, before the look-up is answered.
    if payment.doubt == checking == UNFENCED:
        # A payout that is not found may be half made, and only a later cancellation undoes that.
        if (payment.kind, said) == ("payout", "not_found"):
            return _UNDOING
        is_early = payment.written_off_at and now - payment.written_off_at < FENCE_WAIT
        return UNFENCED if said in SILENT and is_early else ""
    settled = (
        said not in SILENT and source != "provider_webhook" and payment.doubt in (said, checking)
    )
    return "" if settled else payment.doubt


def _mismatch(
    payment: Payment, seen: Observation, holder: str | None
) -> tuple[str, str, str] | None:
    """The case's kind and detail, and the field. The detail tells nothing of another merchant."""
    if seen.merchant_id not in ("", payment.merchant_id):
        return "WRONG_TENANT", f"The {seen.source} names another merchant.", "merchant"
    if holder not in (None, payment.id):
        detail = f"The {seen.source} gives the reference of another payment."
        return "REUSED_REFERENCE", detail, "reference"
    if seen.HasField("amount_cents") and seen.amount_cents != payment.amount_cents:
        amounts = f"{seen.amount_cents} cents, not {payment.amount_cents}"
        return "MISMATCH", f"The {seen.source} gives {amounts}.", "amount"
    is_lost = payment.destination.startswith(LOST)
    for field, given, own in (
        ("kind", seen.kind, payment.kind),
        ("currency", seen.currency, payment.currency),
        ("destination", "" if is_lost else seen.destination, payment.destination),
        ("payer", seen.payer_id, payment.payer_id),
        ("provider", seen.provider, payment.provider),
        ("reference", seen.reference, payment.provider_reference or seen.reference),
    ):
        if given not in ("", own):
            return "MISMATCH", f"The {seen.source} gives another {field}.", field
    return None


def is_accounted_for(line: Observation, verdict: str) -> bool:
    """Whether a report's line is booked against its payment. Any other goes to suspense."""
    # A return may be known already from its webhook. A settlement can be news only once.
    if line.state == "succeeded":
        return verdict == "apply"
    if line.state == "bounced":
        return verdict in ("apply", "duplicate", "verify")
    return line.state in ("returned", "disputed", "fee") and verdict in (
        "apply",
        "noted",
        "duplicate",
    )


def next_call(
    payment: Payment, seen: Observation, verdict: Verdict, after: Action | None, *, now: datetime
) -> Action | None:
    """The call that an observation leads to. `after` is the call that it answered, if any."""
    if verdict == "verify" or (verdict == "conflict" and seen.source != "provider_query"):
        return "look_up"
    if seen.source == "operator" and payment.status == "FAILED" and not payment.by_file:
        # The operator's word does not stop a request that is still on its way. It does keep a
        # payment out of any later file.
        return "cancel"
    if payment.doubt == _UNDOING and after == "look_up":
        return "cancel"
    if verdict == "mismatch" and after != "prepare":
        return None
    if payment.status == "CREATED" and after == "prepare":
        return "send" if payment.provider_reference else "prepare"
    if payment.status == "CREATED" and seen.state == "unavailable":
        return "send"
    if payment.status not in LIVE or after == "cancel":
        return None
    if seen.state == "revivable" and after is None:
        return "look_up"
    # A provider may wait for ever for a payer who has walked away.
    abandoned = seen.authenticate_url and payment.has_lapsed(now)
    if seen.state == "revivable" or (seen.state == "pending" and (payment.recalled or abandoned)):
        return "cancel"
    if seen.state == "not_found" and payment.status == "UNKNOWN":
        # Under the same key. The dispatcher cancels instead if the key or the authority has lapsed.
        return "send"
    return None
