from datetime import timedelta

from bill_samples import SUBMITTED_AT, TERMS, TIMING, cover, submit
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sparelane.attempts.v1.attempts_pb2 import Answer
from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane_bills import decide, requests
from sparelane_bills.bill import Instalment
from sparelane_bills.changes import bill_message
from sparelane_bills.moves import CANCEL_IN_FLIGHT
from sparelane_bills.states import PLANNED, WAITING


class Story:
    """A bill, with its merchant, its payer and `attempts` played by the test."""

    def __init__(self):
        self.now, self.bill, self.answers = SUBMITTED_AT, submit(), []
        self.taken_cents, self.has_case = 0, False
        # The notice that stands, and whether money has gone back since anyone decided to charge.
        self.notice, self.reversed = (SUBMITTED_AT, 10_000), False
        # A pay-now is such a decision only once it succeeds.
        self.paying_now = False

    def apply(self, changes, *, decision=False):
        if isinstance(changes, Refusal):
            return
        self.reversed &= not (decision and changes)
        for bill, _, effects, notice in changes:
            assert bill.revision == self.bill.revision + 1
            if notice in ("UPCOMING", "CHANGED"):
                self.notice = (self.now, bill.next_charge_cents)
            if notice == "NO_MANDATE":
                self.notice = (self.now, 0)
            if "issue_lease" in effects:
                self.check_lease(bill)
            self.has_case |= "raise_cancel_case" in effects
            self.has_case &= "clear_cancel_case" not in effects
            self.bill = bill

    def check_lease(self, bill):
        assert not any([self.bill.lease, bill.cancelled, bill.held])
        assert (
            0 < bill.lease_cents <= bill.amount_cents - bill.paid_elsewhere_cents - self.taken_cents
        )
        assert self.now < bill.lease_expires_at
        if bill.lease == "schedule":
            assert not self.reversed
            assert self.notice[0] + timedelta(hours=24) <= self.now
            assert bill.lease_cents <= self.notice[1]
            if bill.plan:
                shown = {
                    each.due_date: each.amount_cents for each in bill_message(bill).instalments
                }
                assert bill.lease_cents <= shown[str(bill.next_charge.due_date)]
        self.paying_now = bill.lease != "schedule"

    def answer(self, kind, **fields):
        number = self.bill.lease_number
        return Answer(lease_number=number, kind=kind, collected_cents=self.taken_cents, **fields)

    def end_lease(self, answer):
        self.answers.append(answer)
        self.apply(decide.decide_answer(self.bill, answer, now=self.now))

    def wait(self, n):
        self.now += timedelta(hours=n)

    def check(self, n):
        if self.bill.state in WAITING:
            found = cover() if n % 5 else Cover(reason="MANDATE_REVOKED")
            self.bill = replace(self.bill, check_at=None)
            self.apply(decide.decide_cover(self.bill, found, TIMING, now=self.now))

    def fall_due(self, n):
        if self.bill.lease_at:
            self.now = max(self.now, self.bill.lease_at)
            self.apply(decide.decide_due(self.bill, now=self.now))

    def collect(self, n):
        if self.bill.lease:
            self.taken_cents += self.bill.lease_cents
            self.notice = (self.now, 0)
            self.reversed &= not self.paying_now
            self.end_lease(self.answer("COLLECTED"))

    def refuse(self, n):
        if self.bill.lease:
            kind = ["DECLINED", "FAILED", "REFUSED", "WITHDRAWN", "EXPIRED"][n % 5]
            self.end_lease(self.answer(kind, reason="NO", retry_at=self.now if n % 3 else None))

    def refuse_late(self, n):
        """The answer is given at once, and applied after the lease has expired."""
        if self.bill.lease:
            answer = self.answer("WITHDRAWN", reason="RECALLED", retry_at=self.now)
            self.now = max(self.now, self.bill.lease_expires_at)
            self.end_lease(answer)

    def succeed_late(self, n):
        if self.bill.lease_number:
            self.taken_cents += n * 200
            self.apply(decide.decide_correction(self.bill, self.answer("COLLECTED"), now=self.now))

    def reverse(self, n):
        if self.taken_cents:
            self.taken_cents = max(self.taken_cents - n * 200, 0)
            answer = self.answer("REVERSED", reason="RETURNED")
            self.apply(decide.decide_correction(self.bill, answer, now=self.now))
            self.reversed, self.paying_now = True, False

    def amend(self, n):
        due = self.now.date() + timedelta(days=n % 9 - 1)
        terms = replace(TERMS, amount_cents=n * 400, due_date=due)
        self.apply(requests.resubmit(self.bill, terms, amend=True, now=self.now))

    def cancel(self, n):
        if n > 40:
            self.apply(requests.cancel(self.bill, "", now=self.now))

    def hold(self, n):
        self.apply((requests.release if self.bill.held else requests.hold)(self.bill, now=self.now))

    def retry(self, n):
        self.apply(requests.retry(self.bill, now=self.now), decision=True)

    def plan(self, n):
        owed = self.bill.outstanding_cents
        parts = [cents for cents in (owed // 3, owed // 3, owed - owed // 3 * 2) if cents]
        plan = [
            Instalment(amount_cents=cents, due_date=self.now.date() + timedelta(weeks=week))
            for week, cents in enumerate(parts, 1)
        ]
        self.apply(requests.set_plan(self.bill, plan, hardship=False, now=self.now), decision=True)

    def pay_elsewhere(self, n):
        cents = -self.bill.paid_elsewhere_cents or n * 300
        self.apply(requests.pay_elsewhere(self.bill, cents, now=self.now))

    def pay_now(self, n):
        bill = self.bill
        shown = {"version": bill.version, "cents": bill.next_charge_cents}
        made = requests.pay_now(bill, cover(), **shown, payer_present=True, now=self.now)
        self.apply(made)


STEPS = ["wait", "amend", "cancel", "succeed_late", "reverse", "hold", "retry", "plan"]
STEPS += [
    "pay_elsewhere",
    "pay_now",
    "refuse_late",
    *["check", "fall_due", "collect", "refuse"] * 3,
]


def told(text):
    """Steps as `name` or `name:number`, and then whatever charge comes of them."""
    steps = (word.partition(":") for word in f"{text} check fall_due".split())
    return [(name, int(number or 1)) for name, _, number in steps]


@settings(max_examples=1000)
@example(told("check:5"))
@example(told("fall_due collect pay_elsewhere:50 reverse:50 pay_elsewhere"))
@example(told("plan check fall_due collect reverse:50 pay_now refuse:3 pay_elsewhere:12"))
@example(told("fall_due cancel:50 refuse_late"))
@example(told("pay_elsewhere:20 plan pay_elsewhere"))
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 50)), min_size=15, max_size=50))
def test_whatever_happens_a_bill_tells_the_truth_and_a_replayed_answer_changes_nothing(steps):
    story = Story()
    for name, number in steps:
        getattr(story, name)(number)
        bill = story.bill
        assert bill.collected_cents == story.taken_cents
        assert story.has_case == (bill.reason == CANCEL_IN_FLIGHT)
        assert bool(bill.lease) == (bill.state == "COLLECTING" or story.has_case)
        if bill.state in PLANNED:
            assert bill.lease_at or bill.check_at
            assert (bill.state == "PARTIALLY_COLLECTED") == bool(bill.collected_cents)
        if not bill.lease:
            closed = bill.cancelled or bill.paid_elsewhere_cents >= bill.amount_cents
            assert (bill.state == "CANCELLED") == (
                closed and bill.collected_cents <= bill.owed_cents
            )
            assert (bill.state == "COLLECTED") == (not closed and not bill.outstanding_cents)
        for answer in story.answers:
            assert decide.decide_answer(bill, answer, now=story.now) == []
