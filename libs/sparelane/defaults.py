"""The settings that a new merchant starts with."""

from sparelane.calendar import SYDNEY
from sparelane.gateway.v1.gateway_pb2 import (
    Brand,
    MerchantSettings,
    PayoutSchedule,
    Price,
    Retries,
    Schedule,
    Terms,
)


def default_settings() -> MerchantSettings:
    free = Price(fixed_cents=0, basis_points=0)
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
        payouts=PayoutSchedule(
            interval="daily", weekday=1, day_of_month=1, minimum_cents=0, paused=False
        ),
        terms=Terms(
            card=free,
            becs=free,
            payto=free,
            gst_basis_points=1000,
            absorbs_provider_fees=False,
            hold_days=0,
            reserve_basis_points=0,
            reserve_days=90,
            approval_above_cents=0,
            cooling_off_hours=72,
            payouts_held=False,
        ),
    )
