"""Writes the Python client's types and methods from the compiled protos, as part of the build.

python protos/write_client.py IMAGE.binpb FOLDER
"""

import keyword
import re
import sys
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import protovalidate
from google.api import annotations_pb2
from google.protobuf import descriptor_pb2
from google.protobuf.message_factory import GetMessageClass

from sparelane.core.v1 import core_pb2

HEADING = '"""{} Written from the protos by protos/write_client.py."""\n\n'
MODELS = """from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NotRequired, TypedDict

import msgspec
"""
METHODS = """from __future__ import annotations

import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeVar

from sparelane.client import models
from sparelane.client.call import Call, path_of
from sparelane.client.paging import AsyncPages, Pages

T = TypeVar("T")
"""
BASE = """

class {prefix}Methods(ABC):
    @abstractmethod
    {define} send(self, call: Call[T]) -> T: ...
"""
WELL_KNOWN = {"google.protobuf.Timestamp": "dt.datetime", "google.protobuf.Any": "dict[str, Any]"}


def read_comments(file: descriptor_pb2.FileDescriptorProto) -> Iterator[tuple[str, str]]:
    """By the full name of what each stands above."""
    for place in file.source_code_info.location:
        if place.leading_comments and len(place.path) % 2 == 0:
            thing: Any = file
            name = file.package
            for number, index in zip(place.path[::2], place.path[1::2], strict=True):
                things = getattr(thing, thing.DESCRIPTOR.fields_by_number[number].name)
                thing = things[index] if hasattr(things, "add") else None
                if not hasattr(thing, "name"):
                    break
                name += f".{thing.name}"
            else:
                yield name, " ".join(place.leading_comments.split())


def required(message: Any) -> set[str]:
    """What an empty request is refused for. A merchant's key supplies `merchant_id`."""
    violations = protovalidate.collect_violations(GetMessageClass(message)())
    places = (each.proto.field for each in violations)
    return {place.elements[0].field_name for place in places if place} - {"merchant_id"}


def given(message: Any) -> list[Any]:
    return [field for field in message.fields if field.name != "idempotency_key"]


def identifier(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


def short_name(thing: Any) -> str:
    """BillResults.Result is BillResult, and CreateMandateRequest.Method is CreateMandateMethod."""
    return re.sub(r"(Request|Results)\.|\.", "", thing.full_name.split(".", 3)[3])


class Writer:
    def __init__(self, image: descriptor_pb2.FileDescriptorSet) -> None:
        own = [file for file in image.file if file.package.startswith("sparelane.")]
        self._comments = dict(pair for file in own for pair in read_comments(file))
        modules = (file.name.removesuffix(".proto").replace("/", ".") + "_pb2" for file in own)
        files = [import_module(module).DESCRIPTOR for module in modules]
        rules = (
            (method, method.GetOptions().Extensions[annotations_pb2.http])
            for file in files
            for service in file.services_by_name.values()
            for method in service.methods
        )
        self._routes = [(method, rule) for method, rule in rules if rule.WhichOneof("pattern")]
        self._calls_named = Counter(method.name for method, _ in self._routes)
        self._types_named = Counter(
            name
            for file in files
            for name in (*file.message_types_by_name, *file.enum_types_by_name)
        )
        self._types: dict[str, str] = {}

    def write(self, folder: Path) -> None:
        methods = METHODS
        for prefix, define in ("", "def"), ("Async", "async def"):
            methods += BASE.format(prefix=prefix, define=define)
            methods += "".join(self._method(*route, prefix) for route in self._routes)
        models = "\n\n".join([MODELS, *(text for _, text in sorted(self._types.items()))])
        (folder / "methods.py").write_text(HEADING.format("A method for each call.") + methods)
        (folder / "models.py").write_text(HEADING.format("What calls take and give.") + models)

    def _method(self, method: Any, rule: Any, prefix: str) -> str:
        verb, request, response = rule.WhichOneof("pattern"), method.input_type, method.output_type
        path, needed = getattr(rule, verb), required(request)
        in_path = re.findall(r"{(\w+)}", path)
        fields = [field for field in given(request) if field.name not in in_path]
        named = [
            f"{identifier(f.name)}: {self._type(f, 'models.', is_given=True)}"
            + ("" if f.name in needed else " | None = None")
            for f in fields
        ]
        answer = f"models.{self._answer(response)}"
        where = f"path_of({', '.join([repr(path), *(f'{each}={each}' for each in in_path)])})"
        content = ", ".join(f"{f.name!r}: {identifier(f.name)}" for f in fields)
        call = f"Call({verb.upper()!r}, {where}, {answer}, {{{content}}}"
        if "idempotency_key" in request.fields_by_name:
            named.append("idempotency_key: str | None = None")
            call += ", idempotency_key"

        define, body = ("async def", "await self.send") if prefix else ("def", "self.send")
        if "cursor" in request.fields_by_name and "data" in response.fields_by_name:
            item = self._type(response.fields_by_name["data"], "models.", is_given=False)[5:-1]
            define, answer = "def", f"{prefix}Pages[{item}, {answer}]"
            body = f"{prefix}Pages(self.send, {call}))"
        else:
            body += f"({call}))"
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower()
        if self._calls_named[method.name] > 1:
            name += f"_in_{method.full_name.split('.')[1]}"
        taken = ["self", *(f"{each}: str" for each in in_path), *(named and ["*", *named])]
        notes = [self._comments.get(method.full_name, ""), f"`{verb.upper()} {path}`"]
        notes += (f"{f.name}: {c}" for f in fields if (c := self._comments.get(f.full_name)))
        return (
            f"\n    {define} {name}(\n{''.join(f'        {each},{chr(10)}' for each in taken)}"
            f"    ) -> {answer}:\n{docstring(notes, 8)}        return {body}\n"
        )

    def _type(self, field: Any, module: str, *, is_given: bool) -> str:
        if field.message_type:
            write = self._params if is_given else self._answer
            kind = WELL_KNOWN.get(field.message_type.full_name) or module + write(
                field.message_type
            )
        elif field.enum_type:
            kind = module + self._enum(field.enum_type)
        elif field.GetOptions().Extensions[core_pb2.date]:
            kind = "dt.date | str" if is_given else "dt.date"
        else:
            scalars = {field.TYPE_STRING: "str", field.TYPE_BYTES: "bytes", field.TYPE_BOOL: "bool"}
            kind = scalars.get(field.type, "int")
        return f"{'Sequence' if is_given else 'list'}[{kind}]" if field.is_repeated else kind

    def _name(self, thing: Any) -> str:
        _, package, _, outermost, *_ = thing.full_name.split(".")
        return package.title() * (self._types_named[outermost] > 1) + short_name(thing)

    def _enum(self, enum: Any) -> str:
        name, values = self._name(enum), [value.name for value in enum.values if value.number]
        # A newer server may know more values, and its answer must still be read.
        self._types[name] = (
            f"if TYPE_CHECKING:\n    {name} = Literal{values}\nelse:\n    {name} = str\n"
        )
        return name

    def _answer(self, message: Any) -> str:
        if (name := self._name(message)) not in self._types:
            self._types[name] = ""
            lines = [f"class {name}(msgspec.Struct, kw_only=True, frozen=True):\n"]
            lines.append(docstring([self._comments.get(message.full_name, "")], 4))
            for field in message.fields:
                kind = self._type(field, "", is_given=False)
                # As in protobuf, a field that an older server lacks has its empty value.
                if field.is_repeated:
                    empty = "[]"
                elif field.has_presence or kind not in ("str", "bytes", "bool", "int"):
                    kind, empty = f"{kind} | None", "None"
                else:
                    empty = repr(field.default_value)
                if keyword.iskeyword(field.name):
                    empty = f"msgspec.field(default={empty}, name={field.name!r})"
                lines.append(f"    {identifier(field.name)}: {kind} = {empty}\n")
                lines.append(docstring([self._comments.get(field.full_name, "")], 4))
            self._types[name] = "".join(lines) + "    pass\n" * (not message.fields)
        return name

    def _params(self, message: Any) -> str:
        if (name := self._name(message).removesuffix("Request") + "Params") not in self._types:
            self._types[name], needed, lines = "", required(message), []
            for field in given(message):
                kind = self._type(field, "", is_given=True)
                kind = repr(kind) if field.name in needed else f"NotRequired[{kind + ' | None'!r}]"
                lines.append(f"    {field.name!r}: {kind},\n")
            self._types[name] = f"{name} = TypedDict({name!r}, {{\n{''.join(lines)}}})\n"
        return name


def docstring(paragraphs: list[str], indent: int) -> str:
    margin = " " * indent
    text = f"\n\n{margin}".join(filter(None, paragraphs)).replace("\\", "\\\\").replace('"', r"\"")
    return text and f'{margin}"""{text}"""\n'


if __name__ == "__main__":
    image_path, folder_path = map(Path, sys.argv[1:])
    Writer(descriptor_pb2.FileDescriptorSet.FromString(image_path.read_bytes())).write(folder_path)
