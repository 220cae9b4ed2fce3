"""Bills for tests of the rules."""

from datetime import date

from samples import at

from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.calendar import Calendar
from sparelane.rows import replace
from sparelane_bills import decide, requests
from sparelane_bills.bill import Terms
from sparelane_bills.schedule import Timing

SUBMITTED_AT = at("2027-03-01T11:00+11:00")
TIMING = Timing(
    Calendar(), lead_days=3, becs_lead_days=3, collect_hour=9, notice_hours=24, grace_days=0
)
TERMS = Terms(
    merchant_id="mer_1",
    external_id="1",
    version=1,
    customer_id="cus_1",
    customer_reference="1",
    amount_cents=10_000,
    currency="AUD",
    due_date=date(2027, 3, 12),
    description="",
    wanted_mandate_id="",
)


def cover(rail="card", **fields):
    fields = {"masked": f"{rail} ****4242", "method_digest": rail, **fields}
    return Cover(mandate_id="man_1", rail=rail, **fields)


def submit(due="2027-03-12", found=None, timing=TIMING, zone="Sydney", now=SUBMITTED_AT):
    terms = replace(TERMS, due_date=date.fromisoformat(due))
    (received,) = requests.receive(
        terms, draft=False, bill_id="bill_1", time_zone=f"Australia/{zone}", traceparent="", now=now
    )
    return decide.decide_cover(received.bill, found or cover(), timing, now=now)[-1].bill
