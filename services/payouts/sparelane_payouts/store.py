"""The tables."""

from datetime import datetime
from typing import Final

from sparelane.rows import Row
from sparelane.runtime.tables import Table
from sparelane_payouts.payout import Payout


class Payee(Row):
    """A merchant that has money available, and the time of its next payout."""

    merchant_id: str
    pay_at: datetime


PAYEES: Final = Table("payees", Payee, key=["merchant_id"])
PAYOUTS: Final = Table("payouts", Payout)
