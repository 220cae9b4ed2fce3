"""Merges the services' parts of the audit log. Ids sort by age, so one cursor serves them all."""

import asyncio
from operator import attrgetter
from typing import Final

from sparelane.core.v1 import runtime_pb2 as pb
from sparelane.runtime import reads
from sparelane.runtime.client import Client
from sparelane.runtime.contracts import KEEPERS

# A batch's entry holds thousands of ids, so a longer page could pass the limit on a message.
_PAGE_MAX: Final = 100


async def list_audit_log(
    client: Client, request: pb.ListAuditLogRequest
) -> pb.ListAuditLogResponse:
    """Fails if a service is down, as a log with a part left out would mislead."""
    request.limit = min(request.limit or _PAGE_MAX, _PAGE_MAX)
    asked = pb.ReadAuditLogRequest(query=request)
    parts = await asyncio.gather(
        *(client.call(asked, pb.ListAuditLogResponse, to=name) for name in KEEPERS)
    )
    found = sorted((entry for part in parts for entry in part.data), key=attrgetter("id"))
    data = found[: request.limit]
    more = len(found) > len(data) or any(part.next_cursor for part in parts)
    cursor = reads.cursor_after(request, data[-1].id) if more else None
    return pb.ListAuditLogResponse(data=data, next_cursor=cursor)
