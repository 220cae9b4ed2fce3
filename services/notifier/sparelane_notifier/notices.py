"""Records each notice that `bills` issues, and queues it to be sent. A notice is never consent."""

from collections import defaultdict
from datetime import date
from typing import Final

from sparelane.bills.v1.bills_pb2 import Notice
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, instant, to_message
from sparelane.notifier.v1 import notifier_pb2 as pb
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import page
from sparelane.runtime.tables import Table
from sparelane_notifier.notices_rules import NoticeRecord, Queued, Try, delivery_of

NOTICES: Final = Table("notices", NoticeRecord, key=["bill_id", "id"])
TRIES: Final = Table("notice_tries", Try, serial=True)
QUEUE: Final = Table("notice_queue", Queued)


async def record_notices(tx: Tx, events: list[Event]) -> None:
    notices = [_record(data_of(event, Notice), event) for event in events]
    queued = [
        Queued(id=each.id, merchant_id=each.merchant_id, subject_id=each.bill_id, send_at=tx.now)
        for each in notices
    ]
    await NOTICES.insert(tx, notices)
    await QUEUE.insert(tx, queued)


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
    ids = [notice.id for notice in notices]
    queued = await QUEUE.by_id(tx, ids)
    tries: defaultdict[str, list[Try]] = defaultdict(list)
    for each in await TRIES.having(tx, "notice_id", ids):
        tries[each.notice_id].append(each)

    def view(notice: NoticeRecord) -> pb.NoticeRecord:
        delivery, waiting = delivery_of(tries[notice.id]), queued.get(notice.id)
        return to_message(
            pb.NoticeRecord,
            notice,
            delivery=delivery,
            tries=[to_message(pb.NoticeTry, each) for each in tries[notice.id]],
            next_try_at=waiting.send_at if waiting and delivery in ("QUEUED", "RETRYING") else None,
        )

    return pb.ListNoticesResponse(data=map(view, notices), next_cursor=cursor)
