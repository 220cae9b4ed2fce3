"""Keeps what is in each payout that a provider makes to a merchant by itself.

Nothing is posted: that money was never available here, and `merchant_direct` has passed it on.
"""

from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of
from sparelane.payments.v1.payments_pb2 import Remittance, RemittanceItem
from sparelane.runtime.database import Tx
from sparelane_ledger.reservation import Reservation
from sparelane_ledger.store import ALLOCATIONS, RESERVATIONS, Allocation


async def keep_items(tx: Tx, events: list[Event]) -> None:
    allocations = []
    for event in events:
        item = data_of(event, RemittanceItem)
        given = {field.name: getattr(item, field.name) for field in item.DESCRIPTOR.fields}
        allocations.append(Allocation(merchant_id=event.merchant_id, **given))
    await ALLOCATIONS.insert(tx, allocations)


async def keep_payouts(tx: Tx, events: list[Event]) -> None:
    """A reservation of nothing says whose the payout is."""
    reservations = [
        Reservation(
            id=event.subject_id,
            merchant_id=event.merchant_id,
            settles_to="merchant",
            reason="OBSERVED",
            currency=data_of(event, Remittance).currency,
        )
        for event in events
    ]
    await RESERVATIONS.insert(tx, reservations, on_conflict="DO NOTHING")
