"""Where one change to a bill meets another."""

from datetime import date, timedelta

import pytest
from bill_samples import SUBMITTED_AT, TERMS, TIMING, cover, submit
from samples import at

from sparelane.attempts.v1.attempts_pb2 import Answer
from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.rows import replace
from sparelane_bills import decide, requests
from sparelane_bills.bill import Instalment
from sparelane_bills.changes import bill_message
from sparelane_bills.external import object_to_repeat
from sparelane_bills.store import ExternalPayment

DAY = timedelta(days=1)


class Life:
    """A scheduled bill for $100 that is due on 12 March. Its mandate is checked when it asks."""

    def __init__(self):
        self.bill, self.now, self.notices = submit(), SUBMITTED_AT, []

    def do(self, rule, *args, **named):
        for change in rule(self.bill, *args, **named, now=self.now):
            self.bill = change.bill
            self.notices += [change.notice] if change.notice else []
        if self.bill.reason == "MANDATE_CHECK_PENDING":
            self.do(decide.decide_cover, cover(), TIMING)

    def fall_due(self):
        self.now = self.bill.lease_at
        self.do(decide.decide_due)

    def answer(self, kind, cents=0, **fields):
        total, number = self.bill.collected_cents + cents, self.bill.lease_number
        rule = decide.decide_answer if self.bill.lease else decide.decide_correction
        self.do(rule, Answer(kind=kind, lease_number=number, collected_cents=total, **fields))

    def collect(self):
        self.fall_due()
        self.answer("COLLECTED", self.bill.lease_cents)

    def pay_now(self):
        cents = self.bill.next_charge_cents
        self.do(requests.pay_now, cover(), version=1, cents=cents, payer_present=True)

    def plan(self, *parts):
        plan = [
            Instalment(amount_cents=c, due_date=date(2027, m, 1)) for m, c in enumerate(parts, 4)
        ]
        self.do(requests.set_plan, plan, hardship=True)

    def amend(self, **terms):
        self.do(requests.resubmit, replace(TERMS, **terms), amend=True)

    @property
    def shown(self):
        return [each.amount_cents for each in bill_message(self.bill).instalments]


@pytest.fixture
def life():
    return Life()


def test_a_payer_who_was_told_to_pay_another_way_gets_a_new_notice(life):
    life.do(decide.decide_cover, Cover(reason="MANDATE_SUSPENDED"), TIMING)
    life.now = at("2027-03-11T12:00+11:00")
    life.do(decide.decide_cover, cover(), TIMING)
    assert (life.notices, life.bill.lease_at) == (["NO_MANDATE", "UPCOMING"], life.now + DAY)


@pytest.mark.parametrize("collected_cents", [10_000, 4_000])
def test_a_reversal_stops_a_bill_that_was_paid_elsewhere_at_the_time(life, collected_cents):
    life.collect()
    life.do(requests.pay_elsewhere, collected_cents)
    life.answer("REVERSED", -collected_cents, reason="CHARGEBACK")
    life.do(requests.pay_elsewhere, -collected_cents)
    bill = life.bill
    assert (bill.state, bill.reason, bill.lease_at) == ("EXCEPTION", "CHARGEBACK", None)


def test_a_cancelled_bill_is_not_charged_when_its_payment_elsewhere_is_reversed(life):
    life.collect()
    life.do(requests.pay_elsewhere, 10_000)
    life.do(requests.cancel, "")
    life.do(requests.pay_elsewhere, -10_000)
    bill = life.bill
    assert (bill.state, bill.outstanding_cents, bill.lease_at) == ("CANCELLED", 0, None)
    # The charge pays it after all, and is no excess.
    assert bill.owed_cents == bill.collected_cents == 10_000


def test_a_reversal_outlasts_a_failed_pay_now_and_ends_with_one_that_succeeds(life):
    life.plan(3_000, 3_000, 4_000)
    life.collect()
    life.answer("REVERSED", -3_000, reason="CHARGEBACK")
    life.pay_now()
    life.answer("DECLINED", reason="INSUFFICIENT_FUNDS")
    life.do(requests.pay_elsewhere, 3_000)
    assert (life.bill.state, life.bill.lease_at) == ("FAILED", None)
    assert life.notices.count("PAYMENT_REVERSED") == 1
    life.pay_now()
    life.answer("COLLECTED", 3_000)
    assert life.bill.lease_at == at("2027-05-29T09:00+10:00")


@pytest.mark.parametrize(
    ("rule", "given", "state", "reason"),
    [
        (requests.cancel, "", "CANCELLED", "CANCELLED_BY_MERCHANT"),
        (requests.pay_elsewhere, 10_000, "CANCELLED", "PAID_ELSEWHERE"),
        (requests.pay_elsewhere, 4_000, "FAILED", "WINDOW_CLOSED"),
    ],
)
def test_a_recall_that_is_answered_after_the_window_is_not_retried(
    life, rule, given, state, reason
):
    life.fall_due()
    life.do(rule, given)
    asked_at, life.now = life.now, life.bill.window_ends_at
    life.answer("WITHDRAWN", reason="RECALLED", retry_at=asked_at)
    assert (life.bill.state, life.bill.reason) == (state, reason)


@pytest.mark.parametrize("charges_before", [0, 1])
def test_a_payment_from_before_the_plan_is_owed_again_at_its_end(life, charges_before):
    life.do(requests.pay_elsewhere, 7_000)
    life.plan(1_000, 1_000, 1_000)
    charged = []
    for number in range(3):
        if number == charges_before:
            life.do(requests.pay_elsewhere, -7_000)
        life.collect()
        charged.append(life.bill.lease_cents)
    assert charged == life.shown == [1_000, 1_000, 8_000]


@pytest.mark.parametrize(
    ("cents", "shown"), [(12_000, [3_000, 3_000, 6_000]), (5_000, [3_000, 2_000])]
)
def test_a_plan_is_shown_as_an_amendment_left_it(life, cents, shown):
    life.plan(3_000, 3_000, 4_000)
    life.amend(amount_cents=cents)
    assert life.shown == shown


def test_a_failed_pay_now_leaves_the_wait_and_the_count_of_tries(life):
    life.fall_due()
    life.answer("DECLINED", reason="INSUFFICIENT_FUNDS", retry_at=life.now + DAY)
    life.pay_now()
    life.answer("DECLINED", reason="DO_NOT_HONOUR")
    assert (life.bill.lease_at, life.bill.round) == (life.now + DAY, 1)
    assert bill_message(life.bill).pay_now_failure == "DO_NOT_HONOUR"
    life.collect()
    assert bill_message(life.bill).pay_now_failure == ""


def test_a_failed_bill_shows_its_hold(life):
    life.fall_due()
    life.answer("DECLINED", reason="CARD_EXPIRED")
    life.do(requests.hold)
    assert (life.bill.state, bill_message(life.bill).held) == ("FAILED", True)


@pytest.mark.parametrize(
    ("due", "reason", "lease_at"),
    [(date(2027, 6, 4), "", at("2027-06-01T09:00+10:00")), (TERMS.due_date, "OVERDUE", None)],
)
def test_a_bill_that_is_raised_after_its_plan_goes_by_its_due_date(life, due, reason, lease_at):
    life.plan(10_000)
    life.collect()
    life.amend(amount_cents=12_000, due_date=due)
    bill = life.bill
    assert (bill.plan, bill.next_charge_cents) == ("", 2_000)
    assert (bill.reason, bill.lease_at) == (reason, lease_at)


def test_amend_keeps_the_terms_that_are_absent(life):
    life.amend(description="Water", wanted_mandate_id="man_1")
    before = life.bill
    life.do(requests.resubmit, TERMS, amend=True, absent=["description", "wanted_mandate_id"])
    assert life.bill == before
    life.do(requests.resubmit, TERMS, amend=True, absent=["description"])
    assert (life.bill.description, life.bill.wanted_mandate_id) == ("Water", "")


def test_a_reversed_payment_cannot_be_recorded_again():
    payment = ExternalPayment(
        id="ext_1",
        merchant_id="mer_1",
        bill_id="bill_1",
        amount_cents=100,
        currency="AUD",
        reference="BPAY 1",
        recorded_at=SUBMITTED_AT,
    )
    assert object_to_repeat(payment, 100) is None
    undone = replace(payment, reversed_at=SUBMITTED_AT)
    assert object_to_repeat(undone, 100).code == "EXTERNAL_PAYMENT_REVERSED"
