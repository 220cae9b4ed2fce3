"""The field rules in the protos, and the two that protovalidate lacks: NUL and real dates."""

import re
from collections.abc import Iterator
from datetime import date
from functools import cache
from typing import Any, Final

import protovalidate
from google.protobuf.message import Message

from sparelane.messages import is_date
from sparelane.refusal import Refusal
from sparelane.runtime.contracts import batch_field

# The banking calendar knows no other years.
_DATE: Final = re.compile(r"20\d\d-\d\d-\d\d")
_CAUSES_MAX: Final = 5


def invalid(causes: list[str]) -> Refusal:
    return Refusal("INVALID_ARGUMENT", "INVALID_FIELD", "; ".join(causes[:_CAUSES_MAX]))


def check(request: Message) -> Refusal | None:
    """A batch's items are left to be checked one by one."""
    causes = [
        f"{_path(violation)}: {violation.proto.message}"
        for violation in protovalidate.collect_violations(request)
    ]
    if _dated_fields(request.DESCRIPTOR):
        causes += _unreal_dates(request)
    if b"\0" in request.SerializeToString():
        causes += (f"{name}: must not contain a NUL character" for name in _with_nul(request))
    return invalid(causes) if causes else None


def required_fields(kind: type[Message]) -> set[str]:
    """The fields that an empty request is refused for."""
    return {_path(violation) for violation in protovalidate.collect_violations(kind())}


def _path(violation: protovalidate.Violation) -> str:
    field = violation.proto.field
    return ".".join(element.field_name for element in field.elements) if field else "request"


def _unreal_dates(message: Message) -> Iterator[str]:
    for field in _dated_fields(message.DESCRIPTOR):
        content = getattr(message, field.name)
        for value in content if field.is_repeated else [content]:
            if field.message_type:
                yield from (f"{field.name}.{cause}" for cause in _unreal_dates(value))
            elif value and not _is_real_date(value):
                yield f"{field.name}: {value[:40]!r} is not a date from 2000 to 2099 (YYYY-MM-DD)"


@cache
def _dated_fields(message: Any) -> list[Any]:
    """The fields that are dates or hold some. A batch's items are checked by themselves."""
    if message.name.startswith("Batch"):
        return []
    return [
        f
        for f in message.fields
        if is_date(f) or (f.message_type and _dated_fields(f.message_type))
    ]


def _is_real_date(text: str) -> bool:
    try:
        return bool(_DATE.fullmatch(text) and date.fromisoformat(text))
    except ValueError:
        return False


def _with_nul(message: Message) -> Iterator[str]:
    """PostgreSQL stores no NUL in text."""
    for field, content in message.ListFields():
        if field.name == batch_field(type(message)):
            continue
        for value in content if field.is_repeated else [content]:
            if isinstance(value, Message):
                yield from (f"{field.name}.{name}" for name in _with_nul(value))
            elif isinstance(value, str) and "\0" in value:
                yield field.name
