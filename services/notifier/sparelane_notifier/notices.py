"""Records each notice that `bills` issues. A notice is never consent."""

from datetime import date, datetime
from typing import Final

from sparelane.bills.v1.bills_pb2 import Notice
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, instant, to_message
from sparelane.notifier.v1 import notifier_pb2 as pb
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import page
from sparelane.runtime.tables import Table


class NoticeRecord(Row):
    id: str
    merchant_id: str
    kind: str
    bill_id: str
    customer_id: str
    amount_cents: int
    currency: str
    collect_date: date | None
    method: str
    reason: str
    issued_at: datetime


NOTICES: Final = Table("notices", NoticeRecord, key=["bill_id", "id"])


async def record_notices(tx: Tx, events: list[Event]) -> None:
    await NOTICES.insert(tx, [_record(data_of(event, Notice), event) for event in events])


def _record(notice: Notice, event: Event) -> NoticeRecord:
    return NoticeRecord(
        id=notice.id,
        merchant_id=event.merchant_id,
        kind=Notice.Kind.Name(notice.kind),
        bill_id=notice.bill_id,
        customer_id=notice.customer_id,
        amount_cents=notice.amount_cents,
        currency=notice.currency,
        collect_date=date.fromisoformat(notice.collect_date) if notice.collect_date else None,
        method=notice.method,
        reason=notice.reason,
        issued_at=instant(event.occurred_at),
    )


async def list_notices(tx: Tx, request: pb.ListNoticesRequest) -> pb.ListNoticesResponse:
    notices, cursor = await page(tx, NOTICES, request)
    data = [to_message(pb.NoticeRecord, notice) for notice in notices]
    return pb.ListNoticesResponse(data=data, next_cursor=cursor)
