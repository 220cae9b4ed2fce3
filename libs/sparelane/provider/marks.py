"""The cases that stand on a payment, and the evidence that closes them.

A payment carries them as marks, so that the many which have none cost no query and no event.
"""

from collections.abc import Mapping
from typing import Final

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.evidence import SILENT
from sparelane.provider.payment import P
from sparelane.rows import replace

LATE: Final = "LATE_SUCCESS"
CONFLICT: Final = "CONFLICTING_EVIDENCE"
NEEDS_APPROVAL: Final = "CORRECTION_NEEDS_APPROVAL"
_DISAGREEMENTS: Final = ("MISMATCH", CONFLICT)
# A webhook or an operator has none: neither ends a disagreement.
_AUTHORITY: Final[Mapping[str, int]] = {"adapter": 1, "provider_query": 2, "statement": 3}


def mark(payment: P, kind: str, value: str) -> P:
    return replace(payment, marks=tuple((dict(payment.marks) | {kind: value}).items()))


def unmark(payment: P, kind: str) -> P:
    return replace(payment, marks=tuple(each for each in payment.marks if each[0] != kind))


def note_case(payment: P, kind: str, source: str) -> P:
    """Keeps the strongest source that has raised it."""
    if kind not in (*_DISAGREEMENTS, LATE):
        return payment
    sources = source, dict(payment.marks).get(kind, "")
    return mark(payment, kind, max(sources, key=lambda each: _AUTHORITY.get(each, 0)))


def agreed(payment: P, seen: Observation, verdict: str) -> list[str]:
    """The disagreements that end, as a source at least as strong now gives our own account."""
    if not payment.marks or seen.state in SILENT or verdict not in ("apply", "noted", "duplicate"):
        return []
    return [
        kind
        for kind, source in payment.marks
        if kind in _DISAGREEMENTS and _AUTHORITY.get(seen.source, 0) >= _AUTHORITY.get(source, 1)
    ]
