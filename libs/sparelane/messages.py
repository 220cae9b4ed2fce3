"""Rows to protobuf messages and back."""

from collections.abc import Callable
from datetime import UTC, date, datetime
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, TypeVar, cast

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from sparelane.core.v1 import core_pb2
from sparelane.rows import Row

M = TypeVar("M", bound=Message)
R = TypeVar("R", bound=Row)


def to_message(kind: type[M], row: Row, /, **given: object) -> M:
    """Copies each attribute that `kind` has a field for, unless it is `given`."""
    names, read, converted = _shared_fields(kind.DESCRIPTOR, cast(Any, type(row)))
    values = dict(zip(names, read(row), strict=True), **given)
    for name, convert in converted:
        values[name] = values[name] and convert(values[name])
    return kind(**values)


def from_message(kind: type[R], message: Message, /, **given: object) -> R:
    """Copies each field that `kind` has an attribute for, unless it is `given`."""
    values: dict[str, Any] = {}
    for field in cast(Any, message.DESCRIPTOR).fields:
        if field.name in cast(Any, kind).__struct_fields__ and field.name not in given:
            values[field.name] = value = getattr(message, field.name)
            if field.has_presence and not message.HasField(field.name):
                values[field.name] = None
            elif field.message_type is Timestamp.DESCRIPTOR:
                values[field.name] = instant(value)
            elif field.enum_type:
                values[field.name] = field.enum_type.values_by_number[value].name
            elif is_date(field):
                values[field.name] = date.fromisoformat(value) if value else None
    return kind(**values, **given)


def timestamp(time: datetime) -> Timestamp:
    converted = Timestamp()
    converted.FromDatetime(time)
    return converted


# The rows of a batch share most of their times.
@lru_cache(256)
def time_fields(time: datetime) -> Any:
    """For a message's constructor, which takes these in half the time of a Timestamp."""
    converted = timestamp(time)
    return {"seconds": converted.seconds, "nanos": converted.nanos}


@cache
def _shared_fields(
    message: Any, row: Any
) -> tuple[list[str], Callable[[Row], tuple[Any, ...]], list[tuple[str, Callable[[Any], object]]]]:
    fields = [field for field in message.fields if hasattr(row, field.name)]
    names = [field.name for field in fields]
    converted: list[tuple[str, Callable[[Any], object]]] = [
        (field.name, date.isoformat if is_date(field) else time_fields)
        for field in fields
        if is_date(field) or field.message_type is Timestamp.DESCRIPTOR
    ]
    return names, attrgetter(*names), converted


def is_date(field: Any) -> bool:
    return bool(field.GetOptions().Extensions[core_pb2.date])


def name_of(enum: Any, number: int) -> str:
    """For a value from another service, whose release may have added it."""
    return str(enum.Name(number) if number in enum.values() else number)


def instant(time: Timestamp) -> datetime:
    return time.ToDatetime(UTC)


def optional_instant(message: Message, field: str) -> datetime | None:
    return instant(getattr(message, field)) if message.HasField(field) else None


def data_of(event: core_pb2.Event, kind: type[M]) -> M:
    return kind.FromString(event.data.value)
