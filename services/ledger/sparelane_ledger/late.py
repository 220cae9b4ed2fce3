"""Postings that undo one of an earlier period, and point back to it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Final

from sparelane.ledger.v1 import period_books_pb2 as pb
from sparelane.messages import to_message
from sparelane.periods import period_at
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import page
from sparelane.runtime.tables import Table
from sparelane_ledger.accounts import Posting

_CHARGE: Final = "collection.confirmed"
# What each kind of posting undoes: the first of these kinds of which its collection or payout has
# just one. So where a charge has several disputes or refunds, it is the charge.
UNDOES: Final[Mapping[str, tuple[str, ...]]] = {
    "collection.reversed": (_CHARGE,),
    "collection.disputed": (_CHARGE,),
    "collection.refund_reserved": (_CHARGE,),
    "collection.refunded": (_CHARGE,),
    "collection.reinstated": ("collection.disputed", _CHARGE),
    "collection.refund_released": ("collection.refund_reserved", _CHARGE),
    "payout.failed": ("payout.reserved",),
    "payout.returned": ("payout.arrived",),
    "payout.arrived": ("payout.failed",),
}

# Their ids are the collection's or the payout's, a slash and a step. "0" follows "/".
_POSTINGS_OF: Final = """
SELECT owner, id, kind, posted_at FROM unnest($1::text[]) owner
JOIN postings ON id > (owner || '/') COLLATE "C" AND id < (owner || '0') COLLATE "C"
"""


class LatePosting(Row):
    period: str
    posting_id: str
    posted_at: datetime
    kind: str
    subject_id: str
    merchant_id: str
    amount_cents: int
    currency: str
    undoes_period: str
    undoes_posting_id: str


LATE: Final = Table("late_postings", LatePosting, key=["posting_id"])


async def point_back(tx: Tx, undoing: Sequence[Posting], posted_at: datetime) -> None:
    """Whether or not the earlier period is closed yet: it can take no entry once it has ended."""
    owners = [posting.id.partition("/")[0] for posting in undoing]
    earlier = defaultdict(list)
    for row in await tx.db.exec_driver_sql(_POSTINGS_OF, (list(set(owners)),)):
        earlier[row.owner, row.kind].append(row)
    period, late = period_at(posted_at), []
    for posting, owner in zip(undoing, owners, strict=True):
        candidates = (earlier[owner, kind] for kind in UNDOES[posting.kind])
        undone = next((rows[0] for rows in candidates if len(rows) == 1), None)
        if undone and period_at(undone.posted_at) < period:
            late.append(
                LatePosting(
                    period=period,
                    posting_id=posting.id,
                    posted_at=posted_at,
                    kind=posting.kind,
                    subject_id=posting.subject_id,
                    merchant_id=posting.merchant_id,
                    amount_cents=sum(cents for cents in posting.legs.values() if cents > 0),
                    currency=posting.currency,
                    undoes_period=period_at(undone.posted_at),
                    undoes_posting_id=undone.id,
                )
            )
    await LATE.insert(tx, late)


async def list_late(tx: Tx, request: pb.ListLatePostingsRequest) -> pb.ListLatePostingsResponse:
    rows, cursor = await page(tx, LATE, request)
    data = [to_message(pb.LatePosting, row) for row in rows]
    return pb.ListLatePostingsResponse(data=data, next_cursor=cursor)
