"""This wire's own tables."""

from datetime import datetime, timedelta
from typing import Final

from sparelane.ids import new_id
from sparelane.rows import Row
from sparelane.runtime.tables import Table

NAME: Final = "gocardless"
KEY_LIFETIME: Final = timedelta(days=30)


class Mandate(Row):
    """A token with no row is an active mandate."""

    id: str
    # Empty if it was never set up here.
    scheme: str = ""
    status: str = "active"


class BillingRequest(Row):
    id: str
    key: str
    scheme: str
    created_at: datetime
    status: str = "pending"
    mandate_id: str = ""


class Flow(Row):
    id: str
    billing_request_id: str
    redirect_uri: str
    expires_at: datetime


class Payout(Row):
    id: str
    amount_cents: int
    fee_cents: int
    created_at: datetime
    # The sequence numbers of the lines that it carries.
    first_line: int
    last_line: int
    status: str = "paid"


MANDATES: Final = Table("gocardless_mandates", Mandate)
BILLING_REQUESTS: Final = Table("gocardless_billing_requests", BillingRequest)
FLOWS: Final = Table("gocardless_flows", Flow)
PAYOUTS: Final = Table("gocardless_payouts", Payout)


def make_id(prefix: str) -> str:
    return new_id(prefix).replace("_", "").upper()
