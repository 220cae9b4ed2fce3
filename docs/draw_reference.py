"""Rewrites docs/grpc.md and docs/events.md from the protos."""

import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from draw_tables import table
from google.api import annotations_pb2
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import Descriptor, FieldDescriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from sparelane.core.v1.core_pb2 import Role, Scope
from sparelane.events.v1 import events_pb2
from sparelane.runtime.contracts import RPCS, Rpc

DOCS = Path(__file__).parent
Comments = dict[str, str]

_GRPC = """# gRPC reference

<!-- drawn by docs/draw_reference.py -->
[The platform guide](platform.md) says how to call these. A package is served by the service of its
name, and `core` by all. "Keys" gives the roles that may call, and then the [scope](people.md) that
the key needs; `service` is for Sparelane's own services. In a message, a field with no type is a
string, `[]` marks a list and `?` an optional field. The protos explain each field and give its
limits. A call's request is `CALLRequest`, unless another is named.
"""
_EVENTS = """# Event catalogue

<!-- drawn by docs/draw_reference.py -->
From [`events.proto`](../protos/sparelane/events/v1/events.proto). [The reference](grpc.md) has each
payload's fields, and [the platform guide](platform.md#events) says how to subscribe.

**Order.** Each log is numbered from 1, without gaps, in the order of its commits. So one subject's
events are in order within a log. Two logs have no order between them: sort a subject's events from
several by `occurred_at` and then `recorded_micros`, and do not decide anything by that.
"""


def read_comments() -> Comments:
    """Those above services, calls and messages, by full name."""
    with tempfile.NamedTemporaryFile() as image:
        subprocess.run([sys.executable, DOCS.parent / "protos/build.py", image.name], check=True)
        files = FileDescriptorSet.FromString(Path(image.name).read_bytes()).file
    comments = defaultdict(str)
    for file in files:
        for place in (each for each in file.source_code_info.location if each.leading_comments):
            match list(place.path):
                case [4, message]:
                    name = file.message_type[message].name
                case [6, service]:
                    name = file.service[service].name
                case [6, service, 2, call]:
                    name = f"{file.service[service].name}.{file.service[service].method[call].name}"
                case _:
                    continue
            text = " ".join(place.leading_comments.split())
            comments[f"{file.package}.{name}"] = text.replace("|", r"\|")
    return comments


def _short(full_name: str, package: str) -> str:
    for prefix in f"{package}.", "sparelane.", "google.protobuf.":
        full_name = full_name.removeprefix(prefix)
    return full_name


def _type(field: FieldDescriptor, within: Descriptor) -> str:
    if (named := field.message_type or field.enum_type) is None:
        return FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    if field.message_type and field.message_type.GetOptions().map_entry:
        return f"map<{', '.join(_type(each, within) for each in named.fields)}>"
    return _short(named.full_name.removeprefix(f"{within.full_name}."), within.file.package)


def _field(field: FieldDescriptor, within: Descriptor) -> str:
    kind = _type(field, within)
    marks = "[]" if field.is_repeated and "<" not in kind else "?" * bool(field.containing_oneof)
    return f"`{field.name}{marks}{'' if kind == 'string' else f' {kind}'}`"


def _shapes(messages: Iterable[Descriptor], enums: Iterable[Any]) -> Iterator[Sequence[str]]:
    for enum in enums:
        values = ", ".join(value.name for value in enum.values if value.number)
        yield f"`{_short(enum.full_name, enum.file.package)}`", f"One of {values}"
    for message in (each for each in messages if not each.GetOptions().map_entry):
        fields = ", ".join(_field(field, message) for field in message.fields)
        yield f"`{_short(message.full_name, message.file.package)}`", fields
        yield from _shapes(message.nested_types, message.enum_types)


def _call(rpc: Rpc, comments: Comments) -> Sequence[str]:
    method, package = rpc.descriptor, rpc.descriptor.containing_service.file.package
    request, answer = (
        _short(m.full_name, package) for m in (method.input_type, method.output_type)
    )
    rule = method.GetOptions().Extensions[annotations_pb2.http]
    verb = rule.WhichOneof("pattern")
    roles = ", ".join(Role.Name(role).lower() for role in sorted(rpc.roles))
    return (
        f"`{method.name}`" + f" (`{request}`)" * (request != f"{method.name}Request"),
        "stream of " * method.server_streaming + f"`{answer}`",
        roles if roles == "service" else f"{roles}: {Scope.Name(rpc.scope)}",
        f"`{verb.upper()} {getattr(rule, verb)}`" if verb else "",
        comments[method.full_name],
    )


def _files() -> list[FileDescriptor]:
    protos = DOCS.parent / "protos"
    names = sorted(str(path.relative_to(protos)) for path in protos.rglob("*.proto"))
    files = map(descriptor_pool.Default().FindFileByName, names)
    return [file for file in files if file is not events_pb2.DESCRIPTOR]


def grpc(comments: Comments) -> Iterator[str]:
    yield _GRPC
    for file in _files():
        yield f"## {file.package}: {Path(file.name).stem}\n"
        yield f"From [`{Path(file.name).name}`](../protos/{file.name}).\n"
        for service in file.services_by_name.values():
            yield f"**`{service.full_name}`** {comments[service.full_name]}".strip() + "\n"
            own = (rpc for rpc in RPCS if rpc.descriptor.containing_service is service)
            header = "Call", "Answer", "Keys", "REST", "Does"
            yield table(header, (_call(rpc, comments) for rpc in own))
        if shapes := list(
            _shapes(file.message_types_by_name.values(), file.enum_types_by_name.values())
        ):
            yield table(("Message", "Fields"), shapes)


def events(comments: Comments) -> Iterator[str]:
    logs = defaultdict(list)
    for family in events_pb2.DESCRIPTOR.message_types_by_name.values():
        options, by_data = family.GetOptions().Extensions, defaultdict(list)
        for field in family.fields:
            by_data[field.message_type].append(f"`{options[events_pb2.family]}.{field.name}`")
        for data, types in by_data.items():
            payload = f"`{data.full_name.removeprefix('sparelane.')}`"
            row = ", ".join(types), payload, options[events_pb2.subject], comments[family.full_name]
            logs[tuple(options[events_pb2.producers])].append(row)
    yield _EVENTS
    for producers, rows in logs.items():
        subjects = ", ".join(f"`sparelane.events.{name}`" for name in producers)
        yield f"## {', '.join(producers).replace('*', 'Any service')}\n\nOn {subjects}.\n"
        yield table(("Types", "`data`", "`subject_id`", "Tells"), rows)


def pages() -> dict[Path, str]:
    comments = read_comments()
    return {DOCS / f"{draw.__name__}.md": "\n".join(draw(comments)) for draw in (grpc, events)}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
