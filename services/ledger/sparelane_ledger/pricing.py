"""What a merchant's terms make of a collection: its fees, its hold and its reserve."""

from datetime import datetime
from functools import lru_cache
from typing import Final

from sparelane.calendar import DAY, SYDNEY, Calendar, at_hour
from sparelane.gateway.v1.gateway_pb2 import Terms
from sparelane.money import share
from sparelane.rows import replace
from sparelane_ledger.collection import Collection

# Providers settle within three banking days of success. The hour follows that morning's report.
SETTLEMENT_BANKING_DAYS: Final = 4
_OVERDUE_HOUR: Final = 9


@lru_cache(64)
def overdue_at(confirmed_at: datetime) -> datetime:
    today = confirmed_at.astimezone(SYDNEY).date()
    return at_hour(
        Calendar().add_banking_days(today, SETTLEMENT_BANKING_DAYS), _OVERDUE_HOUR, SYDNEY
    )


def settle(c: Collection, terms: Terms, *, fee_cents: int, available_at: datetime) -> Collection:
    """Any excess but a duplicate may yet be kept, so it bears its fee and its reserve."""
    price, taken = getattr(terms, c.rail), c.amount_cents - c.duplicate_cents
    platform_fee = min(price.fixed_cents + share(taken, price.basis_points), taken)
    # Money that a provider pays to the merchant itself cannot be held, nor its fees absorbed.
    eligible_at = available_at + (0 if c.is_direct else terms.hold_days) * DAY
    c = replace(
        c,
        settled=True,
        fee_cents=fee_cents,
        fee_absorbed=terms.absorbs_provider_fees and not c.is_direct,
        platform_fee_cents=platform_fee,
        gst_cents=share(platform_fee, terms.gst_basis_points),
        eligible_at=eligible_at,
        due_at=eligible_at,
    )
    net = c.net_cents + max(c.keepable_cents, 0)
    if c.is_direct or not terms.reserve_basis_points or net <= 0:
        return c
    reserve = share(net, terms.reserve_basis_points)
    ends_at = eligible_at + terms.reserve_days * DAY
    return replace(c, reserve_max_cents=reserve, free_cents=net - reserve, reserve_ends_at=ends_at)
