"""The settings that a new merchant starts with."""

from sparelane.calendar import SYDNEY
from sparelane.gateway.v1.gateway_pb2 import Brand, MerchantSettings, Retries, Schedule


def default_settings() -> MerchantSettings:
    return MerchantSettings(
        time_zone=SYDNEY.key,
        revision=1,
        schedule=Schedule(
            lead_days=3, becs_lead_days=3, collect_hour=9, notice_hours=24, grace_days=0
        ),
        # Stripe advises 8 retries of a card at most. A BECS "refer to customer" can also mean an
        # account that takes no debits, and each dishonour may cost the payer a fee.
        retries=Retries(card_tries=8, payto_tries=3, becs_tries=2, wait_hours=24, use_backups=True),
        brand=Brand(sender_name="", reply_to="", logo_url="", colour="", contact="", footer=""),
    )
