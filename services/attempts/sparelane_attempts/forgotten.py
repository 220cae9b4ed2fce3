"""Bills that were charged, and that a restore of `bills` may have lost without a trace.

One that its merchant submits again gets a new id, so only its external id shows it to be the same.
"""

from collections.abc import Sequence
from typing import Final

from sparelane.bills.v1.bills_pb2 import Lease
from sparelane.core.v1.core_pb2 import Event
from sparelane.core.v1.recovery_pb2 import Restore
from sparelane.messages import data_of, instant
from sparelane.provider.payment import REFUSED
from sparelane.runtime.database import Tx
from sparelane.runtime.sql import raw

_NOTE: Final = """
INSERT INTO forgotten_bills
SELECT external_id, merchant_id, subject_id FROM attempts WHERE created_at >= $1
ON CONFLICT DO NOTHING
"""
_CHARGED: Final = """
SELECT f.merchant_id, f.external_id, f.bill_id FROM forgotten_bills f
WHERE f.external_id = ANY($1)
    AND EXISTS (SELECT FROM attempts WHERE subject_id = f.bill_id AND status != ALL($2::text[]))
"""


async def note_restores(tx: Tx, events: list[Event]) -> None:
    for restore in (data_of(event, Restore) for event in events):
        if restore.missing_events:
            await raw(tx.db).execute(_NOTE, instant(restore.restored_to_at))


async def charged_already(tx: Tx, leases: Sequence[tuple[str, Lease]]) -> set[str]:
    """Takes each lease with its merchant. Gives the bills that were charged under another id."""
    names = [lease.external_id for _, lease in leases]
    rows = await raw(tx.db).fetch(_CHARGED, names, REFUSED)
    old_ids = {(merchant_id, name): bill_id for merchant_id, name, bill_id in rows}
    return {
        lease.bill_id
        for merchant_id, lease in leases
        if old_ids.get((merchant_id, lease.external_id), lease.bill_id) != lease.bill_id
    }
