"""The events that this release knows, read from the protos."""

from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from sparelane.events.v1 import events_pb2


class Declared(NamedTuple):
    # Or "*" for any.
    producer: str
    type: str
    payload: str


def _read() -> Iterator[Declared]:
    file: Any = events_pb2.DESCRIPTOR
    for family in file.message_types_by_name.values():
        options = family.GetOptions().Extensions
        for field in family.fields:
            name = f"{options[events_pb2.family]}.{field.name}"
            for producer in options[events_pb2.producers]:
                yield Declared(producer, name, field.message_type.full_name)


DECLARED: Final = frozenset(_read())
TYPES: Final = frozenset(each.type for each in DECLARED)


def types_of(*families: str) -> tuple[str, ...]:
    """Not those that a later release adds, whose meaning no handler here can know."""
    return tuple(sorted(name for name in TYPES if name.partition(".")[0] in families))
