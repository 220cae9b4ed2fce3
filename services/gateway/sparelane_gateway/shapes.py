"""The JSON shapes of requests and answers, derived from the protos' descriptors."""

from collections.abc import Callable, Collection
from datetime import UTC, date, datetime
from functools import cache
from typing import Annotated, Any, Final, Literal, NotRequired

from google.protobuf.message_factory import GetMessageClass
from google.rpc import code_pb2
from pydantic import AwareDatetime, ConfigDict, Field, with_config
from typing_extensions import TypedDict

from buf.validate import validate_pb2
from sparelane import json_shapes
from sparelane.core.v1.core_pb2 import Error
from sparelane.messages import is_date
from sparelane.runtime.validation import required_fields
from sparelane_gateway.problems import HTTP_STATUSES, Problem, problem

_WELL_KNOWN: Final = {json_shapes.TIMESTAMP: AwareDatetime, json_shapes.ANY: dict[str, Any]}
# With its offset, a time in year 1 or 9999 can lie outside what a Timestamp holds.
_HOLDABLE: Final = Field(ge=datetime(2, 1, 1, tzinfo=UTC), lt=datetime(9999, 1, 1, tzinfo=UTC))
# The key comes as a header.
_NEVER_IN_JSON: Final = ("idempotency_key",)
# The schema shows these rules. protovalidate enforces them, in the service.
_KEYWORDS: Final = {
    "min_len": "minLength",
    "max_len": "maxLength",
    "gt": "exclusiveMinimum",
    "gte": "minimum",
    "lte": "maximum",
    "min_items": "minItems",
    "max_items": "maxItems",
    "const": "const",
    "in": "enum",
}


def _typed_dict(message: Any, fields: dict[str, Any]) -> Any:
    name = "".join(message.full_name.split(".")[3:])
    return TypedDict(name, fields)  # type: ignore[operator]


def _enum_names(field: Any) -> list[str]:
    return [value.name for value in field.enum_type.values if value.number]


def _type(field: Any, nested: Callable[[Any], Any]) -> Any:
    kind: Any
    if field.message_type:
        kind = _WELL_KNOWN.get(field.message_type.full_name) or nested(field.message_type)
    elif field.enum_type:
        kind = Literal[*_enum_names(field)]
    else:
        kind = {field.CPPTYPE_STRING: str, field.CPPTYPE_BOOL: bool}.get(field.cpp_type, int)
    return list[kind] if field.is_repeated else kind


def _keywords(field: Any) -> dict[str, Any]:
    rules = field.GetOptions().Extensions[validate_pb2.field]
    group = rules.WhichOneof("type")
    given = getattr(rules, group).ListFields() if group not in (None, "timestamp", "enum") else ()
    keywords = {
        _KEYWORDS[rule.name]: list(value) if rule.is_repeated else value
        for rule, value in given
        if rule.name in _KEYWORDS
    }
    return keywords | {"format": "date"} if is_date(field) else keywords


@cache
def request_shape(message: Any, leave_out: Collection[str] = ()) -> Any:
    """Refuses unknown fields, so that a misspelt one is not silently ignored."""
    # A merchant's key supplies `merchant_id`.
    required, fields = required_fields(GetMessageClass(message)) - {"merchant_id"}, {}
    if "cursor" in message.fields_by_name and "cursor" not in leave_out:
        required = set()  # A cursor stands for the filters. The service still checks them.
    for field in message.fields:
        if field.name in (*leave_out, *_NEVER_IN_JSON):
            continue
        kind = _type(field, request_shape)
        if kind is int:
            bound = 2**31 if field.cpp_type == field.CPPTYPE_INT32 else 2**63
            kind = Annotated[int, Field(gt=-bound, lt=bound)]
        elif kind is AwareDatetime:
            kind = Annotated[AwareDatetime, _HOLDABLE]
        keywords = _keywords(field)
        # A list that is too long is refused before all of it is read.
        limits = Field(max_length=keywords.get("maxItems"), json_schema_extra=keywords)
        kind = Annotated[kind, limits]
        fields[field.name] = kind if field.name in required else NotRequired[kind | None]
    return with_config(ConfigDict(extra="forbid"))(_typed_dict(message, fields))


@cache
def answer_shape(message: Any) -> Any:
    if message is Error.DESCRIPTOR:
        return Problem
    fields: dict[str, Any] = {}
    for field in message.fields:
        kind = date if is_date(field) else _type(field, answer_shape)
        if json_shapes.in_oneof(field):
            fields[field.name] = NotRequired[kind]
        else:
            may_be_null = field.has_presence or field.enum_type or is_date(field)
            fields[field.name] = kind | None if may_be_null else kind
    return _typed_dict(message, fields)


def writer(message: Any) -> json_shapes.Write:
    """Turns a message into what `answer_shape` describes."""
    return json_shapes.writer(message, _write_error)


def _write_error(error: Error) -> Problem:
    status = HTTP_STATUSES.get(code_pb2.Code.Name(error.status), 500)
    return problem(status, error.code, error.detail) | {"row": error.row}
