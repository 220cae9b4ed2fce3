"""Tells what happened to the thing that a violation is about."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, Final

from google.protobuf import descriptor_pool, message_factory

from sparelane.core.v1.core_pb2 import Event
from sparelane_cli.simulate.fate import Happening
from sparelane_cli.text import sydney_time

# A bill and its attempts share this part of their ids.
_ID: Final = re.compile(r"[0-9a-f]{24}")
_SHOWN: Final = ("id", "about_id", "payment_id", "kind", "state", "reason", "amount_cents")
# These faults can touch any payment.
_GENERAL: Final = re.compile("crash|outage|commit|paused|wakes|is set to")
_LINES_MAX: Final = 200


def digest(story: Sequence[Happening]) -> str:
    """Covers every fault and request, and through the logs' own digests every byte of an event."""
    lines = (f"{each.at.isoformat()} {each.who} {each.what} {each.about}" for each in story)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def tell(story: Sequence[Happening], about_id: str) -> list[str]:
    """The end of the whole story, if `about_id` names no one payment, bill or merchant."""
    lines = list(_unpack(story))
    wanted = set(_ID.findall(about_id))
    # A refund's story is its bill's, which names the other payments for the same money.
    subjects = {subject for _, subject, text in lines if wanted & set(_ID.findall(text))} - {""}
    for _, subject, text in lines:
        wanted.update(_ID.findall(f"{subject} {text}") if subject in subjects else ())
    told = [
        f"{sydney_time(happening.at)}  {happening.who:<10}  {text}"
        for happening, subject, text in lines
        if not wanted
        or subject in subjects
        or (not subject and (_GENERAL.search(text) or wanted & set(_ID.findall(text))))
    ]
    return told[-_LINES_MAX:]


def _unpack(story: Sequence[Happening]) -> Iterator[tuple[Happening, str, str]]:
    for each in story:
        if each.entry is None:
            yield each, "", f"{each.what} {each.about}".rstrip()
        for event in each.events:
            yield each, event.subject_id or "-", _describe(event)


def _describe(event: Event) -> str:
    kind = descriptor_pool.Default().FindMessageTypeByName(event.data.TypeName())
    data: Any = message_factory.GetMessageClass(kind).FromString(event.data.value)
    shown = (
        field.enum_type.values_by_number[value].name if field.enum_type else str(value)
        for field, value in data.ListFields()
        if field.name in _SHOWN
    )
    return " ".join((event.type, *shown))
