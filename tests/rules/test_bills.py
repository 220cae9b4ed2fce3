from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import at

from sparelane.attempts.v1.attempts_pb2 import Answer
from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane_bills import decide
from sparelane_bills.bill import Terms
from sparelane_bills.states import WAITING

SUBMITTED_AT = at("2027-03-01T11:00+11:00")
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


def cover(rail="card"):
    return Cover(mandate_id="man_1", rail=rail, masked=f"{rail} ****4242")


def submit(now=SUBMITTED_AT, rail="card", zone="Australia/Sydney", **terms):
    terms = replace(TERMS, **terms)
    (received,) = decide.receive(terms, bill_id="bill_1", time_zone=zone, traceparent="", now=now)
    return decide.decide_cover(received.bill, cover(rail), now=now)[-1].bill


@pytest.mark.parametrize(
    ("due", "rail", "zone", "collect_at", "window_ends_at"),
    [
        ("2027-03-12", "card", "Sydney", "2027-03-09T09:00+11:00", "2027-03-13T00:00+11:00"),
        ("2027-03-12", "card", "Perth", "2027-03-09T09:00+08:00", "2027-03-13T00:00+08:00"),
        ("2027-03-16", "payto", "Sydney", "2027-03-13T09:00+11:00", "2027-03-17T00:00+11:00"),
        ("2027-03-16", "becs", "Sydney", "2027-03-11T09:00+11:00", "2027-03-17T00:00+11:00"),
        # Easter, the end of daylight saving, its start, and Christmas.
        ("2027-03-30", "becs", "Sydney", "2027-03-23T09:00+11:00", "2027-03-31T00:00+11:00"),
        ("2027-04-06", "card", "Sydney", "2027-04-03T09:00+11:00", "2027-04-07T00:00+10:00"),
        ("2027-10-06", "card", "Sydney", "2027-10-03T09:00+11:00", "2027-10-07T00:00+11:00"),
        ("2027-12-30", "becs", "Sydney", "2027-12-23T09:00+11:00", "2027-12-31T00:00+11:00"),
        # Short notice: a day to hear of it, and then three days.
        ("2027-03-01", "card", "Sydney", "2027-03-02T11:00+11:00", "2027-03-05T11:00+11:00"),
        ("2027-03-05", "card", "Sydney", "2027-03-02T11:00+11:00", "2027-03-06T00:00+11:00"),
    ],
)
def test_the_calendar(due, rail, zone, collect_at, window_ends_at):
    bill = submit(rail=rail, zone=f"Australia/{zone}", due_date=date.fromisoformat(due))
    assert (bill.collect_at, bill.window_ends_at) == (at(collect_at), at(window_ends_at))


def test_an_overdue_bill_waits_for_the_merchant():
    bill = submit(due_date=date(2027, 2, 28))
    assert (bill.state, bill.reason, bill.lease_at) == ("VALIDATED", "OVERDUE", None)


@pytest.mark.parametrize(
    ("amendment", "notice", "collect_at"),
    [
        ({"amount_cents": 10_001}, "CHANGED", "2027-03-09T20:00+11:00"),
        ({"amount_cents": 9_999}, None, "2027-03-09T09:00+11:00"),
        ({"description": "Water"}, None, "2027-03-09T09:00+11:00"),
        ({"due_date": date(2027, 3, 11)}, "CHANGED", "2027-03-09T20:00+11:00"),
        ({"due_date": date(2027, 3, 13)}, None, "2027-03-10T09:00+11:00"),
    ],
)
def test_a_higher_amount_or_an_earlier_date_needs_a_new_notice(amendment, notice, collect_at):
    now = at("2027-03-08T20:00+11:00")
    (amended,) = decide.decide_version(submit(), replace(TERMS, version=2, **amendment), now=now)
    scheduled = decide.decide_cover(amended.bill, cover(), now=now)[-1]
    assert (scheduled.notice, scheduled.bill.collect_at) == (notice, at(collect_at))


class Story:
    """A bill, with `attempts` played by the test."""

    def __init__(self):
        self.now, self.bill, self.taken_cents, self.answers = SUBMITTED_AT, submit(), 0, []

    def apply(self, changes):
        for change in [] if isinstance(changes, Refusal) else changes:
            if "issue_lease" in change.effects:
                assert not self.bill.lease_version
                assert not self.bill.cancelled
                assert 0 < change.bill.outstanding_cents <= self.bill.noticed_cents
                assert (
                    self.bill.noticed_at + timedelta(hours=24)
                    <= self.now
                    < self.bill.window_ends_at
                )
                self.lease_cents = change.bill.outstanding_cents
            assert change.bill.revision == self.bill.revision + 1
            self.bill = change.bill

    def tell(self, kind, *, ends_lease, **fields):
        number = self.bill.lease_number
        answer = Answer(lease_number=number, kind=kind, collected_cents=self.taken_cents, **fields)
        self.answers += [answer] * ends_lease
        self.apply(decide.decide_answer(self.bill, answer, ends_lease=ends_lease, now=self.now))

    def step(self, name, number):
        bill, now = self.bill, self.now
        if name == "wait":
            self.now += timedelta(hours=number)
        elif name == "fall_due" and bill.lease_at:
            self.now = max(now, bill.lease_at)
            self.apply(decide.decide_due(bill, now=self.now))
        elif name == "check" and bill.state in WAITING:
            found = cover() if number % 4 else Cover(reason="MANDATE_REVOKED")
            self.apply(decide.decide_cover(replace(bill, check_at=None), found, now=now))
        elif name == "amend":
            due = TERMS.due_date + timedelta(days=number % 5 - 2)
            terms = replace(
                TERMS, version=bill.version + 1, amount_cents=number * 400, due_date=due
            )
            self.apply(decide.decide_version(bill, terms, now=now))
        elif name == "cancel" and number < 10:
            self.apply(decide.decide_cancel(bill, "", now=now))
        elif name == "collect" and bill.lease_version:
            self.taken_cents += self.lease_cents
            self.tell("COLLECTED", ends_lease=True)
        elif name == "refuse" and bill.lease_version:
            kind = ["DECLINED", "FAILED", "REFUSED", "WITHDRAWN", "EXPIRED"][number % 5]
            self.tell(kind, ends_lease=True, retry_at=now if number % 3 else None)
        elif name == "late_success" and bill.lease_number:
            self.taken_cents += number * 400
            self.tell("COLLECTED", ends_lease=False)
        elif name == "reverse" and self.taken_cents:
            self.taken_cents = max(self.taken_cents - number * 400, 0)
            self.tell("REVERSED", ends_lease=False)


STEPS = ["wait", "check", "amend", "cancel", "late_success", "reverse"]
STEPS += ["fall_due", "collect", "refuse"] * 3


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 50)), min_size=10, max_size=40))
def test_whatever_happens_a_bill_tells_the_truth_and_a_replayed_answer_changes_nothing(steps):
    story = Story()
    for step in steps:
        story.step(*step)
        bill = story.bill
        assert bill.collected_cents == story.taken_cents
        assert bool(bill.lease_at) == (bill.state == "SCHEDULED")
        assert bool(bill.lease_version) == (
            bill.state == "COLLECTING" or bill.reason == "CANCEL_IN_FLIGHT"
        )
        if not bill.lease_version:
            assert (bill.state == "CANCELLED") == (bill.cancelled and not bill.collected_cents)
            paid = not bill.cancelled and bill.collected_cents >= bill.amount_cents
            assert (bill.state == "COLLECTED") == paid
        for answer in story.answers:
            assert decide.decide_answer(bill, answer, ends_lease=True, now=story.now) == []
