"""Reads. A list request's fields are its filters, and the cursor remembers them."""

import base64
from collections.abc import Callable
from typing import Annotated, Any, Final, TypeGuard, TypeVar, cast

import msgspec
from google.protobuf.message import DecodeError

from sparelane.refusal import Refusal, not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Condition, R, Table, constant

T = TypeVar("T")

DEFAULT_LIMIT: Final = 100
SERIAL = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_PAGING: Final = ("limit", "cursor")


def _bad_cursor() -> Refusal:
    detail = "cursor: send a `next_cursor` of this list as it came, with the same filters or none."
    return Refusal("INVALID_ARGUMENT", "INVALID_CURSOR", detail)


def resume(request: Any) -> Any:
    """The request that a cursor stands for. Its own `cursor` is the last key of the page before."""
    try:
        earlier = type(request).FromString(base64.urlsafe_b64decode(request.cursor + "=="))
    except (ValueError, DecodeError):
        raise _bad_cursor() from None
    given = (field.name for field, _ in request.ListFields() if field.name not in _PAGING)
    if not earlier.cursor or any(getattr(earlier, n) != getattr(request, n) for n in given):
        raise _bad_cursor()
    earlier.limit = request.limit or earlier.limit
    return earlier


def resumed_at(request: Any, kind: type[T]) -> T:
    """For a list whose key has several parts, and was given to `cursor_after` as JSON."""
    try:
        return msgspec.json.decode(request.cursor, type=kind)
    except msgspec.DecodeError:
        raise _bad_cursor() from None


def is_owned(row: R | None, merchant_id: str) -> TypeGuard[R]:
    """Whether the row exists and is that merchant's. An operator's empty `merchant_id` is any."""
    return row is not None and (not merchant_id or merchant_id == cast(Any, row).merchant_id)


async def get(tx: Tx, table: Table[R], kind: str, wanted: str, merchant_id: str) -> R:
    row = (await table.by_id(tx, [wanted])).get(wanted)
    if not is_owned(row, merchant_id):
        raise not_found(kind, wanted[:200])
    return row


async def page(
    tx: Tx,
    table: Table[R],
    request: Any,
    *always: Condition,
    run_of: str = "",
    **filters: Callable[[Any], Condition],
) -> tuple[list[R], str | None]:
    """A page in key order, and the next cursor. `filters` serves fields that are not columns.

    `run_of` is a filter whose rows lie together, as those of one payout do. Left to itself,
    PostgreSQL takes them to be spread evenly, and walks the key to them past all the others.
    """
    key = table.c[table.key[-1]]
    where, order = list(always), [table.c[name] for name in table.key]
    backwards = getattr(request, "newest_first", False)
    for field, value in request.ListFields():
        if field.enum_type:
            value = field.enum_type.values_by_number[value].name
        if field.name in filters:
            where.append(filters[field.name](value))
        elif field.name == run_of:
            # Unlike equality, this leaves an order that only an index on that column gives.
            where.append(table.c[run_of].between(value, value))
            order.insert(0, table.c[run_of])
        elif field.name not in (*_PAGING, "newest_first"):
            # A rare state needs another plan than a common one.
            where.append(table.c[field.name] == (constant(value) if field.enum_type else value))
    if request.cursor:
        try:
            kind = SERIAL if key.type.python_type is int else key.type.python_type
            last = msgspec.convert(request.cursor, kind, strict=False)
            where.append(key < last if backwards else key > last)
        except msgspec.ValidationError:
            raise _bad_cursor() from None
    limit = request.limit or DEFAULT_LIMIT
    query = table.sql.select().order_by(*(each.desc() if backwards else each for each in order))
    rows = await table.fetch(tx, query.where(*where).limit(limit + 1))
    if len(rows) <= limit:
        return rows, None
    return rows[:limit], cursor_after(request, str(getattr(rows[limit - 1], key.name)))


def cursor_after(request: Any, last_key: str) -> str:
    following = type(request)()
    following.CopyFrom(request)
    following.cursor = last_key
    return base64.urlsafe_b64encode(following.SerializeToString()).decode().rstrip("=")
