"""Who did what. Each service keeps its own part, in the transaction of the change."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache
from typing import Any, Final

import sqlalchemy as sa

from sparelane.core.v1 import runtime_pb2 as pb
from sparelane.core.v1.core_pb2 import INVESTIGATOR, OPERATOR, SERVICE
from sparelane.ids import new_id
from sparelane.messages import instant, to_message
from sparelane.refusal import Refusal
from sparelane.rows import Row
from sparelane.runtime.auth import Caller
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import page
from sparelane.runtime.tables import Table

# What a caller typed is kept only if it is shaped like one of our ids, so no name or secret is.
_is_id: Final = re.compile(r"[a-z]{2,12}_[0-9a-f]{24,32}").fullmatch
_is_merchant_id: Final = re.compile(r"mer_[0-9a-f]{24,32}").fullmatch


class Entry(Row):
    id: str
    merchant_id: str
    person: str
    key_id: str
    operator: bool
    call: str
    code: str
    count: int
    about_ids: tuple[str, ...]
    created_at: datetime


AUDIT_LOG: Final = Table("audit_log", Entry)


def entries(
    caller: Caller, call: str, items: Iterable[tuple[Any, Any]], *, now: datetime
) -> Iterator[Entry]:
    """Of one call's requests and results: an entry for each merchant and outcome, not each item."""
    if caller.role == SERVICE:
        return
    groups: defaultdict[tuple[str, str], list[list[str]]] = defaultdict(list)
    for request, result in items:
        code = result.code if isinstance(result, Refusal) else ""
        asked, answered, owners = _id_fields(request.__class__, result.__class__)
        merchant_id = caller.merchant_id
        for in_result, name in () if merchant_id else owners:
            # An operator may name only the object, and a new merchant has only its `id`.
            if _is_merchant_id(named := getattr(result if in_result else request, name)):
                merchant_id = named
                break
        ids = groups[merchant_id, code]
        ids.append([getattr(request, name) for name in asked])
        for name in answered:
            ids[-1].append(getattr(result, name))
    for (merchant_id, code), group in groups.items():
        yield Entry(
            id=new_id("aud"),
            merchant_id=merchant_id,
            person=caller.person,
            key_id=caller.key_id,
            operator=caller.role in (OPERATOR, INVESTIGATOR),
            call=call,
            code=code,
            count=len(group),
            about_ids=tuple(filter(_is_id, dict.fromkeys(each for ids in group for each in ids))),
            created_at=now,
        )


@cache
def _id_fields(request: Any, result: Any) -> tuple[list[str], list[str], list[tuple[bool, str]]]:
    """Those of a request, those of its result, and those of either that may name a merchant."""
    asked, answered = _texts(request), _texts(result)
    own = (name for name in asked if name.rpartition("_")[2] == "id")
    owners: list[tuple[bool, str]] = [
        (texts is answered, name)
        for texts in (answered, asked)
        for name in ("merchant_id", "id")
        if name in texts
    ]
    return (
        [name for name in own if name not in ("merchant_id", "external_id")],
        [name for name in ("id", "bill_id") if name in answered],
        owners,
    )


def _texts(kind: Any) -> list[str]:
    fields = () if issubclass(kind, Refusal) else kind.DESCRIPTOR.fields
    return [f.name for f in fields if f.type == f.TYPE_STRING and not f.is_repeated]


async def read_own_part(tx: Tx, request: pb.ReadAuditLogRequest) -> pb.ListAuditLogResponse:
    c = AUDIT_LOG.c
    rows, cursor = await page(
        tx,
        AUDIT_LOG,
        request.query,
        person=lambda name: sa.func.lower(c.person) == sa.func.lower(name),
        about_id=lambda wanted: c.about_ids.contains([wanted]),
        accepted=lambda accepted: c.code == "" if accepted else c.code != "",
        since=lambda time: c.created_at >= instant(time),
        before=lambda time: c.created_at < instant(time),
    )
    data = [to_message(pb.AuditEntry, row, accepted=not row.code) for row in rows]
    return pb.ListAuditLogResponse(data=data, next_cursor=cursor)
