"""The events that the protos declare."""

from sparelane.events.v1 import events_pb2


def _read():
    for family in events_pb2.DESCRIPTOR.message_types_by_name.values():
        options = family.GetOptions().Extensions
        for field in family.fields:
            for producer in options[events_pb2.producers]:
                yield producer, f"{options[events_pb2.family]}.{field.name}", field.message_type


# Producer, type and payload. The producer "*" is any.
DECLARED = {(producer, name, data.full_name) for producer, name, data in _read()}
TYPES = {name for _, name, _ in DECLARED}
