"""Counts the faults that the workload only asks for, once they have really happened."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Final

from sparelane.calendar import DAY
from sparelane.messages import data_of
from sparelane.payments.v1.payments_pb2 import Watch
from sparelane_cli.audit.books import Books
from sparelane_cli.simulate.fate import Happening

# What the success of a charge with each token shows to have happened.
_BY_TOKEN: Final = {
    "shuffled_webhooks": "webhook_skewed",
    "stale_failure": "webhook_untrue",
    "wrong_amount": "report_untrue",
    "reused_reference": "report_untrue",
    "late_success": "late_success",
}


def in_books(books: Books) -> Iterator[str]:
    for charge in books.charges:
        fault = _BY_TOKEN.get(str(charge.token).partition(":")[0])
        if fault and charge.status == "succeeded":
            yield fault
    yield from ("charge_disputed" for _ in books.disputes)
    yield from (f"{line.kind}_returned" for line in books.report if line.status == "returned")
    yield from ("payout_failed" for each in books.payouts if each.status == "declined")
    yield from ("refund_failed" for each in books.refunds if each.status == "declined")


def expired_keys(story: Sequence[Happening]) -> Iterator[str]:
    """One for each payment at Stripe that was still unknown when its key had expired."""
    unknown_at: dict[str, datetime] = {}
    for happening in story:
        for event in happening.events:
            if event.type in ("payment.unresolved", "payment.resolved"):
                watch = data_of(event, Watch)
                if happening.at - unknown_at.pop(watch.payment_id, happening.at) >= DAY:
                    yield "key_expired"
                if (watch.reason, watch.provider) == ("UNKNOWN", "stripe"):
                    unknown_at[watch.payment_id] = happening.at
