"""Shows the payouts that a provider makes to a merchant by itself. Nothing is reserved or sent."""

from sparelane.calendar import SYDNEY
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, instant
from sparelane.payments.v1.payments_pb2 import Remittance
from sparelane.runtime.database import Tx
from sparelane_payouts.disbursement import ARRIVALS, Disbursement
from sparelane_payouts.store import DISBURSEMENTS
from sparelane_payouts.views import payout_message


async def note_remittances(tx: Tx, events: list[Event]) -> None:
    loaded = await DISBURSEMENTS.by_id(tx, (event.subject_id for event in events), lock=True)
    payouts = dict(loaded)
    for event in events:
        told = data_of(event, Remittance)
        payouts[told.id] = payout = Disbursement(
            id=told.id,
            kind="payout",
            merchant_id=event.merchant_id,
            subject_id=told.id,
            external_id="",
            payer_id="",
            provider=told.provider,
            provider_reference=told.provider_reference,
            bank_reference=told.bank_reference,
            settles_to="merchant",
            rail="becs",
            destination="",
            amount_cents=told.amount_cents,
            currency=told.currency,
            traceparent=event.traceparent,
            created_at=instant(told.created_at),
            banking_date=instant(told.created_at).astimezone(SYDNEY).date(),
            status="RETURNED" if told.bounced else "SUCCEEDED",
            code="bounced" if told.bounced else "",
            settled_at=tx.now,
            reserve_at=None,
        )
        tx.emit(ARRIVALS[payout.status].payout_event, payout_message(payout), payout)
    await DISBURSEMENTS.save(tx, payouts, loaded=loaded)
