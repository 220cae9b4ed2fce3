"""What every call shares: errors, envelopes, metadata, keys and cursors."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Final, TypeVar

import msgspec
import sqlalchemy as sa
from msgspec import Meta
from starlette.requests import Request
from starlette.responses import Response

from sparelane.runtime.tables import Condition
from sparelane_sandbox.gocardless.store import make_id
from sparelane_sandbox.http import json

T = TypeVar("T")

_KEY_LENGTH_MAX: Final = 128
_NO_NUL: Final = r"^[^\x00]*$"
Words = Annotated[str, Meta(max_length=500, pattern=_NO_NUL)]
Metadata = Annotated[dict[Annotated[str, Meta(max_length=50)], Words], Meta(max_length=3)]
Cents = Annotated[int, Meta(gt=0, le=10**12)]
_Instant = Annotated[datetime, Meta(tz=True)]


class ApiError(Exception):
    def __init__(self, status: int, kind: str, reason: str, **more: object) -> None:
        super().__init__(reason)
        self.status, self.kind, self.reason, self.more = status, kind, reason, more

    def respond(self) -> Response:
        message = self.reason.replace("_", " ").capitalize()
        error = {
            "type": self.kind,
            "code": self.status,
            "message": message,
            "request_id": make_id("RQ"),
            "errors": [{"reason": self.reason, "message": message, **self.more}],
        }
        return json({"error": error}, self.status)


def misuse(reason: str, status: int = 400, **more: object) -> ApiError:
    return ApiError(status, "invalid_api_usage", reason, **more)


def wrong_state(reason: str) -> ApiError:
    return ApiError(422, "invalid_state", reason)


def invalid(field: str, reason: str, message: str = "is invalid") -> ApiError:
    where = {"field": field, "message": message, "request_pointer": f"/{field}"}
    return ApiError(422, "validation_failed", reason, **where)


def conflict(resource_id: str) -> ApiError:
    links = {"conflicting_resource_id": resource_id}
    return ApiError(409, "invalid_state", "idempotent_creation_conflict", links=links)


def internal() -> ApiError:
    return ApiError(500, "gocardless", "internal_server_error")


def only(rows: Sequence[T]) -> T:
    if not rows:
        raise misuse("resource_not_found", 404)
    return rows[0]


class Strict(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    pass


class Query(Strict, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=500)] = 50
    after: Words = ""


class DatedQuery(Query, kw_only=True):
    since: _Instant | None = msgspec.field(name="created_at[gte]", default=None)
    until: _Instant | None = msgspec.field(name="created_at[lte]", default=None)

    def admits(self, at: datetime) -> bool:
        return (self.since or at) <= at <= (self.until or at)

    def conditions(self, table: sa.Table, **equal: str) -> list[Condition]:
        """Newest first, so what comes after a cursor is older."""
        c = table.c
        return [
            *(c[name] == value for name, value in equal.items() if value),
            *([c.id < self.after] if self.after else []),
            *([c.created_at >= self.since] if self.since else []),
            *([c.created_at <= self.until] if self.until else []),
        ]


def read_query(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query_params), shape, strict=False)
    except msgspec.ValidationError as error:
        raise misuse("invalid_filters", message=str(error)) from None


async def read_body(request: Request, envelope: str, shape: type[T]) -> T:
    if not request.headers.get("content-type", "").startswith("application/json"):
        raise misuse("invalid_content_type", 415)
    try:
        document = msgspec.json.decode(await request.body(), type=dict[str, dict[str, Any]])
        fields = document.pop(envelope)
    except (msgspec.DecodeError, KeyError):
        raise misuse("invalid_document_structure") from None
    try:
        return msgspec.convert(fields, shape, strict=False)
    except msgspec.ValidationError as error:
        if "unknown field" in str(error):
            raise misuse("invalid_document_structure", message=str(error)) from None
        named = re.search(r"(?:`\$\.|field `)(\w+)", str(error))
        raise invalid(named[1] if named else envelope, "invalid_value", str(error)) from None


def read_key(request: Request) -> str:
    """A request with none is a new one every time."""
    key = request.headers.get("idempotency-key") or make_id("KEY")
    if len(key) > _KEY_LENGTH_MAX:
        raise misuse("idempotency_key_too_long")
    return key


def page(
    name: str, rows: Sequence[T], limit: int, cursor: Callable[[T], str], shown: Sequence[object]
) -> Response:
    """`rows` has one more than `limit` if there is another page. `shown` is their JSON."""
    after = cursor(rows[limit - 1]) if len(rows) > limit else None
    meta = {"cursors": {"before": None, "after": after}, "limit": limit}
    return json({name: shown[:limit], "meta": meta})


def timestamp(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z"
