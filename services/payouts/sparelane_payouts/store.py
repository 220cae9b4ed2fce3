"""The tables."""

from datetime import datetime
from typing import Final

from sparelane.rows import Row
from sparelane.runtime.tables import Table, constant
from sparelane_payouts.account import Account
from sparelane_payouts.disbursement import Disbursement
from sparelane_payouts.refund import Refund


class Payee(Row):
    """A merchant that has money available, and the time of its next scheduled payout."""

    merchant_id: str
    available_cents: int = 0
    pay_at: datetime | None = None


class Duplicate(Row):
    """A charge that took money twice, until its refund is made."""

    id: int = 0
    attempt_id: str
    bill_id: str
    refund_at: datetime


ACCOUNTS: Final = Table("accounts", Account)
PAYEES: Final = Table("payees", Payee, key=["merchant_id"])
DISBURSEMENTS: Final = Table("disbursements", Disbursement)
REFUNDS: Final = Table("refunds", Refund)
DUPLICATES: Final = Table("duplicates", Duplicate, serial=True)

_STATUS: Final = DISBURSEMENTS.c.status
# Both are served by a partial index.
IS_UNFUNDED: Final = (constant("CREATED") == _STATUS) & ~DISBURSEMENTS.c.funded
IS_STOPPABLE: Final = _STATUS.in_([constant(s) for s in ("CREATED", "SUBMITTED", "UNKNOWN")]) | (
    (constant("PENDING") == _STATUS) & DISBURSEMENTS.c.by_file
)
