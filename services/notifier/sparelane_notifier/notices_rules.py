"""Whether a notice is still worth sending, and when it is tried again."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta
from typing import Final, Literal, NamedTuple

from sparelane.bills.v1.bills_pb2 import Bill
from sparelane.rows import Row, replace

Delivery = Literal["QUEUED", "SENT", "NO_ADDRESS", "RETRYING", "FAILED", "SUPERSEDED"]

# A little over four days in all, as RFC 5321 (4.5.4.1) advises. The first few are short, because a
# charge may follow its notice within a day.
WAITS: Final = (
    *(timedelta(minutes=minutes) for minutes in (1, 5, 15, 30)),
    *(timedelta(hours=hours) for hours in (1, 2, 4, 4, 4, 8, 12, 12, 24, 24)),
)
# These tell of money that has moved, which stays true whatever follows.
_ALWAYS_SENT: Final = ("RECEIPT", "PAYMENT_REVERSED", "REFUND")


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


class Queued(Row):
    """A notice whose delivery has not ended."""

    id: str
    merchant_id: str
    # The bill.
    subject_id: str
    tries: int = 0
    send_at: datetime | None
    # The replica that is sending it, and the `send_at` to put back if that replica does not.
    claimed_by: int | None = None
    was_due_at: datetime | None = None


class Result(NamedTuple):
    outcome: Delivery
    reason: str = ""
    # The reply's words are not kept, as they often quote the payer's address.
    smtp_code: int | None = None


class Try(Row):
    id: int = 0
    notice_id: str
    outcome: Delivery
    reason: str
    smtp_code: int | None
    tried_at: datetime


def why_superseded(
    notice: NoticeRecord,
    others: Iterable[NoticeRecord],
    bill: Bill,
    *,
    today: date,
    is_awaited: bool = False,
) -> str:
    """Empty if the notice is still true. `others` are the bill's notices, and `bill` is current."""
    if notice.kind in _ALWAYS_SENT:
        return ""
    if notice.kind == "APPROVAL_NEEDED":
        return "" if is_awaited else "PROPOSAL_ENDED"
    # An id ends in the bill's revision.
    later = (other for other in others if (len(other.id), other.id) > (len(notice.id), notice.id))
    if any(other.kind not in ("REFUND", "APPROVAL_NEEDED") for other in later):
        return "LATER_NOTICE"
    if not bill.outstanding_cents:
        return "NOTHING_OWED"
    if bill.state == Bill.DRAFT:
        return "BILL_ON_HOLD"
    return "DATE_PASSED" if notice.collect_date and notice.collect_date < today else ""


def after_try(queued: Queued, result: Result, *, now: datetime) -> tuple[Try, Queued | None]:
    """The record of a try, and the notice's place in the queue if there is to be another."""
    outcome, reason, smtp_code = result
    again = None
    if outcome == "RETRYING" and queued.tries < len(WAITS):
        send_at = now + WAITS[queued.tries]
        again = replace(
            queued, tries=queued.tries + 1, send_at=send_at, claimed_by=None, was_due_at=None
        )
    elif outcome == "RETRYING":
        outcome = "FAILED"
    made = Try(
        notice_id=queued.id, outcome=outcome, reason=reason, smtp_code=smtp_code, tried_at=now
    )
    return made, again


def delivery_of(tries: Sequence[Try]) -> Delivery:
    """A replica that was taken for dead may report late, so the last try need not be the end."""
    ends = [each.outcome for each in tries if each.outcome != "RETRYING"]
    if ends:
        return "SENT" if "SENT" in ends else ends[0]
    return "RETRYING" if tries else "QUEUED"
