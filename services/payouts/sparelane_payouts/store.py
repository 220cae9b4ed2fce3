"""The tables."""

from datetime import datetime
from typing import Final

from sparelane.rows import Row
from sparelane.runtime.tables import Table
from sparelane_payouts.payout import Payout


class Payee(Row):
    merchant_id: str
    # The provider's token for the merchant's account. Nothing is paid until there is one.
    account: str = ""
    # The timer for the next payout, set while the ledger has money available.
    pay_at: datetime | None = None


PAYEES: Final = Table("payees", Payee, key=["merchant_id"])
PAYOUTS: Final = Table("payouts", Payout)
