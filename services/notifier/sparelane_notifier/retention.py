"""What the notifier archives, and what a reader who comes too late is told."""

from typing import Final

from sparelane.notifier.v1.webhooks_pb2 import ListEventsRequest
from sparelane.refusal import Refusal
from sparelane.runtime.archive import Aging
from sparelane.runtime.database import Tx

_UNQUEUED: Final = "coalesce(id < (SELECT min(event_id) FROM webhook_queue), true)"
AGING: Final = (
    Aging("feed", "id", f"occurred_at < :bound AND {_UNQUEUED}"),
    Aging("webhook_deliveries", "id", "tried_at < :bound"),
)

_MISSED: Final = """
SELECT max(last_id) FROM feed_horizons WHERE last_id > $1 AND ($2 = '' OR merchant_id = $2)
"""


async def refuse_archived(tx: Tx, request: ListEventsRequest) -> None:
    """Call it after reading the page, so that it also sees what left meanwhile."""
    if not (position := max(request.after, request.cursor)):
        return
    if last_id := (await tx.db.exec_driver_sql(_MISSED, (position, request.merchant_id))).scalar():
        detail = (
            f"Events up to {last_id} have been archived. Read the bills and payouts themselves,"
            f" and go on with after={last_id}."
        )
        raise Refusal("FAILED_PRECONDITION", "EVENTS_ARCHIVED", detail)
