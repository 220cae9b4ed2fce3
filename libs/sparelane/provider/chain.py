"""A payment's evidence as a chain of hashes, and its replay through the rules."""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Final, NamedTuple

import msgspec
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message_factory import GetMessageClass

from sparelane.messages import optional_instant
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.evidence import weigh
from sparelane.provider.payment import Payment
from sparelane.rows import Row, fields_of, replace

# The source of a withdrawal or a recall, which no provider tells of.
OWN: Final = "owner"


class Evidence(Row):
    """One link."""

    payment_id: str
    # Its place in the chain, from 1.
    id: int = 0
    state: str
    source: str
    event_id: str = ""
    digest: str = ""
    reference: str = ""
    code: str = ""
    amount_cents: int | None = None
    effective_at: datetime | None = None
    observed_at: datetime
    # Of the send that was unanswered until now. So a submission needs no link of its own.
    submitted_at: datetime | None = None
    verdict: str
    status_before: str
    status_after: str
    note: str = ""
    # A JSON object of all else that was said, or empty.
    more: str = ""
    hash: bytes = b""


class Head(NamedTuple):
    id: int = 0
    hash: bytes = b""


# The link to authenticate lets its holder act as the payer.
_IN_MORE: Final[dict[object, str]] = {
    field: field.name
    for field in Observation.DESCRIPTOR.fields
    if field.name not in (*Evidence.__annotations__, "authenticate_url")
}
# These are kept only where they differ from the payment's own.
_PROTECTED: Final = frozenset(["kind", "currency", "provider"])
# Even then not these, which may be another tenant's.
_PRIVATE: Final = frozenset(["merchant_id", "payer_id", "destination"])
_TIMES: Final = frozenset(["effective_at", "observed_at", "submitted_at"])
# What the evidence decides.
_REPLAYED: Final[dict[str, Any]] = {
    "status": "CREATED",
    "provider_reference": "",
    "doubt": "",
    "written_off_at": None,
    "settled_at": None,
    "fee_cents": 0,
    "eligible_at": None,
}


def link_of(
    seen: Observation,
    verdict: str,
    before: Payment,
    after: Payment,
    *,
    now: datetime,
    **known: str | None,
) -> Evidence:
    """`known` is what else the rules were told, so that a replay can tell them the same."""
    more: dict[str, object] = {name: value for name, value in known.items() if value}
    for field, value in seen.ListFields():
        if (name := _IN_MORE.get(field)) is None:
            continue
        if name in _PRIVATE or name in _PROTECTED:
            if value != getattr(before, name):
                more[name] = "(another)" if name in _PRIVATE else value
        elif field.message_type:
            more[name] = _json_of(field.message_type, value.SerializeToString())
        else:
            more[name] = value
    return Evidence(
        payment_id=before.id,
        state=seen.state,
        source=seen.source,
        event_id=seen.event_id,
        digest=seen.digest,
        reference=seen.reference,
        code=seen.code,
        amount_cents=seen.amount_cents if seen.HasField("amount_cents") else None,
        effective_at=optional_instant(seen, "effective_at"),
        observed_at=now,
        submitted_at=before.submitted_at if before.status == "SUBMITTED" else None,
        verdict=verdict,
        status_before=before.status,
        status_after=after.status,
        note=seen.note,
        more=msgspec.json.encode(more).decode() if more else "",
    )


# A report's lines share their times.
@lru_cache(64)
def _json_of(kind: Any, message: bytes) -> object:
    return MessageToDict(
        GetMessageClass(kind).FromString(message), preserving_proto_field_name=True
    )


def text_of(link: Evidence) -> bytes:
    """What is hashed. Stored chains depend on every byte of this form."""
    content = {name: value for name, value in fields_of(link).items() if value or value == 0}
    content.pop("hash", None)
    for name in content.keys() & _TIMES:
        content[name] = content[name].astimezone(UTC)
    if link.more:
        content["more"] = msgspec.Raw(link.more)
    return msgspec.json.encode(content)


def _hash(link: Evidence, previous: bytes) -> bytes:
    return hashlib.sha256(previous.hex().encode() + text_of(link)).digest()


def seal(link: Evidence, head: Head) -> Evidence:
    link = replace(link, id=head.id + 1)
    return replace(link, hash=_hash(link, head.hash))


def find_break(payment: Payment, links: Iterable[Evidence]) -> str:
    """Empty if the chain is whole."""
    previous, anchored = b"", not payment.anchor
    for place, link in enumerate(links, 1):
        if link.id != place or link.hash != _hash(link, previous):
            return f"The payment's chain of evidence breaks at link {place}."
        previous, anchored = link.hash, anchored or link.hash == payment.anchor
    return "" if anchored else "The payment's chain of evidence has lost its end."


def replay(stored: Payment, links: Iterable[Evidence]) -> Payment:
    """The payment as the rules would leave it, from its creation, on this evidence alone."""
    payment, events = replace(stored, **_REPLAYED), set()
    for link in links:
        if link.submitted_at and payment.status == "CREATED":
            payment = replace(payment, status="SUBMITTED")
        if link.source == OWN:
            if link.state == "withdrawn" and payment.status == "CREATED":
                payment = replace(payment, status="FAILED")
        elif not link.event_id or (link.event_id, link.digest) not in events:
            events.add((link.event_id, link.digest))
            payment = _hear_again(payment, link)
    # A send that is in flight joins the chain with its answer.
    in_flight = (payment.status, stored.status) == ("CREATED", "SUBMITTED")
    return replace(payment, status="SUBMITTED") if in_flight else payment


def _hear_again(payment: Payment, link: Evidence) -> Payment:
    seen = Observation(
        state=link.state,
        source=link.source,
        reference=link.reference,
        code=link.code,
        amount_cents=link.amount_cents,
    )
    more = msgspec.json.decode(link.more) if link.more else {}
    holder, checking = more.pop("reference_holder", None), more.pop("checking", "")
    if more:
        ParseDict(more, seen, ignore_unknown_fields=True)
    now = link.observed_at
    return weigh(payment, seen, reference_holder=holder, checking=checking, now=now).payment


def find_difference(stored: Payment, links: Iterable[Evidence]) -> str:
    """Empty if the evidence gives the stored state."""
    replayed = replay(stored, links)
    for name in _REPLAYED:
        if (given := getattr(replayed, name)) != (own := getattr(stored, name)):
            return f"The payment's evidence gives {name} '{given}', and '{own}' is stored."
    return ""
