"""The tables."""

from collections.abc import Iterable
from datetime import datetime
from typing import Final

from sparelane.provider.payment import REFUSED
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table, any_of, constant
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


async def with_doubted_payouts(tx: Tx, merchant_ids: Iterable[str]) -> set[str]:
    """Such a payout may have paid the money that its failure released."""
    c = DISBURSEMENTS.c
    doubted = (c.doubt != constant(""), c.kind == "payout", any_of(c.status, REFUSED))
    found = await DISBURSEMENTS.select(tx, any_of(c.merchant_id, merchant_ids), *doubted)
    return {each.merchant_id for each in found}
