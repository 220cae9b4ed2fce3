"""The fields that the protos mark `personal`: no event holds them, and an erasure clears them."""

from collections.abc import Iterator
from functools import cache
from typing import Any, Final

from google.protobuf.message import Message

from sparelane.core.v1 import core_pb2
from sparelane.ids import customer_id
from sparelane.refusal import Refusal

# In the place of text whose absence would say something else.
ERASED: Final = "[erased]"


def clear(message: Message) -> None:
    for field in _personal_fields(message.DESCRIPTOR):
        if _is_marked(field):
            message.ClearField(field.name)
        elif field.is_repeated:
            content = getattr(message, field.name)
            for each in content.values() if hasattr(content, "values") else content:
                clear(each)
        elif message.HasField(field.name):
            clear(getattr(message, field.name))


def about_id(request: Any, result: Message | Refusal) -> str:
    """The customer, bill or case whose details an answer may hold. Empty if it holds none."""
    if isinstance(result, Refusal):
        reference = getattr(request, "customer_reference", "")
        return reference and customer_id(request.merchant_id, reference)
    name = _about_field(result.DESCRIPTOR)
    return name and str(getattr(result, name))


@cache
def _about_field(kind: Any) -> str:
    if not _personal_fields(kind):
        return ""
    if kind.name in ("Customer", "Bill"):
        return "id"
    return next(n for n in ("bill_id", "case_id", "customer_id") if n in kind.fields_by_name)


def _is_marked(field: Any) -> bool:
    return bool(field.GetOptions().Extensions[core_pb2.personal])


@cache
def _personal_fields(message: Any) -> list[Any]:
    """Those that are personal, or that hold one that is."""

    def found(kind: Any, outer: tuple[Any, ...]) -> Iterator[Any]:
        for field in kind.fields:
            inner = field.message_type
            holds_one = inner and inner not in outer and any(found(inner, (*outer, inner)))
            if holds_one or _is_marked(field):
                yield field

    return list(found(message, ()))
