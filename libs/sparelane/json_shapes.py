"""Messages as the JSON that REST answers and webhooks carry."""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any, Final

from google.protobuf import descriptor_pool
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from sparelane.core.v1.core_pb2 import Error
from sparelane.messages import instant, is_date

TIMESTAMP: Final = "google.protobuf.Timestamp"
ANY: Final = "google.protobuf.Any"

Write = Callable[[Any], Any]


def in_oneof(field: Any) -> bool:
    """An `optional` field is a oneof of one."""
    return field.containing_oneof is not None and len(field.containing_oneof.fields) > 1


@cache
def writer(message: Any, write_error: Write | None = None) -> Write:
    """Turns a message into plain values. Cents stay numbers, and an Any is what it holds."""
    if message.full_name == TIMESTAMP:
        return instant
    if message.full_name == ANY:
        return lambda packed: _unpacker(packed.type_url)(packed.value)
    if message is Error.DESCRIPTOR and write_error:
        return write_error
    readers = [(field.name, _reader(field, write_error)) for field in message.fields]
    either = [field.name for field in message.fields if in_oneof(field)]

    def write(value: Message) -> dict[str, Any]:
        content = {name: read(value) for name, read in readers}
        for name in either:
            if content[name] is None:
                del content[name]
        return content

    return write


@cache
def _unpacker(type_url: str) -> Write:
    message = descriptor_pool.Default().FindMessageTypeByName(type_url.rpartition("/")[2])
    write, kind = writer(message), GetMessageClass(message)
    return lambda packed: write(kind.FromString(packed))


def _reader(field: Any, write_error: Write | None) -> Write:
    name, get = field.name, attrgetter(field.name)
    if field.enum_type:
        names = {value.number: value.name for value in field.enum_type.values if value.number}
        return lambda value: names.get(get(value))
    if is_date(field):
        return lambda value: get(value) or None
    write = writer(field.message_type, write_error) if field.message_type else lambda scalar: scalar
    if field.is_repeated:
        return lambda value: [write(each) for each in get(value)]
    if field.has_presence:
        return lambda value: write(get(value)) if value.HasField(name) else None
    return get
