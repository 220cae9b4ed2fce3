"""The sandbox provider's pure behaviour: fees, dates and what each token does."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from sparelane_sandbox import disputes, lifecycle, terms
from sparelane_sandbox.decide import Call, Refundable, decide_call
from sparelane_sandbox.records import Controls, Order

SYDNEY = ZoneInfo("Australia/Sydney")
MONDAY = "03-01 09:00"


def at(text):
    return datetime.fromisoformat(f"2027-{text}").replace(tzinfo=SYDNEY)


def shown(time):
    return f"{time.astimezone(SYDNEY):%m-%d %H:%M}"


def order(token="ok", rail="card", amount_cents=10_000):
    ids = dict.fromkeys(("payment_id", "merchant_id", "bill_id", "payer_id"), "id")
    return Order(**ids, rail=rail, token=token, amount_cents=amount_cents, currency="AUD")


def call(action, known=None, *, kind="charge", now=MONDAY, refundable=None, **controls):
    asked = Call(kind, "key", action, "ch_new", "ch_borrowed")
    return decide_call(
        asked, known, Controls(**controls), declined_once=False, refundable=refundable, now=at(now)
    )


def story(change, **controls):
    """The status at first, then every webhook and every line of the report."""
    later = lifecycle.catch_up(change.payment, Controls(**controls), now=at("12-31"))
    assert later.payment.due_at is None
    webhooks = [
        f"{shown(send_at)} {dispute.state if dispute else payment.status} {payment.code}".strip()
        for payment, send_at, _, dispute in change.announcements + later.announcements
    ]
    lines = [
        f"{shown(line.booked_at)} {line.status} {line.amount_cents} {line.fee_cents}"
        for line in change.lines + later.lines
    ]
    return change.payment.status, webhooks, lines


@pytest.mark.parametrize(
    ("rail", "amount_cents", "fee_cents"),
    [
        ("card", 1, 1),
        ("card", 21, 20),
        ("card", 66, 20),
        ("card", 67, 21),
        ("card", 1_000_000, 15_020),
        ("becs", 99, 0),
        ("becs", 100, 1),
        ("payto", 34_999, 349),
        ("payto", 35_100, 350),
    ],
)
def test_fees_round_down_and_never_pass_the_amount(rail, amount_cents, fee_cents):
    assert terms.fee_cents(rail, amount_cents) == fee_cents


@pytest.mark.parametrize(
    ("made", "arrives", "settles", "result"),
    [
        ("03-01 00:00", "03-02 05:00", "03-03 00:00", "03-03 08:00"),
        ("03-01 23:59", "03-02 05:00", "03-03 00:00", "03-03 08:00"),
        ("03-05 09:00", "03-08 05:00", "03-09 00:00", "03-09 08:00"),  # A Friday.
        ("03-06 09:00", "03-08 05:00", "03-09 00:00", "03-09 08:00"),  # A Saturday.
        ("03-25 09:00", "03-30 05:00", "03-31 00:00", "03-31 08:00"),  # Before Easter.
        ("04-02 09:00", "04-05 05:00", "04-06 00:00", "04-06 08:00"),  # Before the clocks change.
    ],
)
def test_the_timetable_counts_sydneys_banking_days(made, arrives, settles, result):
    assert shown(terms.arrival_at(at(made))) == arrives
    assert shown(terms.settlement_at(at(made), delay_days=0)) == settles
    assert shown(terms.debit_result_at(at(made))) == result


SUCCEEDED = "03-01 09:00 succeeded"
SETTLED = "03-03 00:00 succeeded 10000 170"
# The token, then how the call ends, the status at first, the webhooks and the report.
CARDS = [
    ("ok", "found", "succeeded", [SUCCEEDED], [SETTLED]),
    ("ok:a:b", "found", "succeeded", [SUCCEEDED], [SETTLED]),
    ("okay", "found", "declined", ["03-01 09:00 declined invalid_token"], []),
    ("hard_decline:1", "found", "declined", ["03-01 09:00 declined stolen_card"], []),
    ("insufficient_funds", "found", "declined", ["03-01 09:00 declined insufficient_funds"], []),
    (
        "authentication_required",
        "found",
        "declined",
        ["03-01 09:00 declined authentication_required"],
        [],
    ),
    ("timeout_then_success", "dropped", "succeeded", ["03-01 10:00 succeeded"], [SETTLED]),
    ("timeout_no_webhook", "dropped", "succeeded", [], [SETTLED]),
    ("timeout_not_received", "dropped", "lost", [], []),
    ("unknown_forever", "dropped", "pending", [], []),
    ("webhook_first", "found", "succeeded", [SUCCEEDED], [SETTLED]),
    ("shuffled_webhooks", "found", "succeeded", [SUCCEEDED, "03-01 09:00 pending"], [SETTLED]),
    (
        "stale_failure",
        "found",
        "succeeded",
        [SUCCEEDED, "03-02 09:00 declined insufficient_funds"],
        [SETTLED],
    ),
    (
        "late_success",
        "found",
        "declined",
        ["03-01 09:00 declined stolen_card", "03-03 09:00 succeeded"],
        ["03-05 00:00 succeeded 10000 170"],
    ),
    ("wrong_amount", "found", "succeeded", [SUCCEEDED], ["03-03 00:00 succeeded 9999 169"]),
    (
        "late_return",
        "found",
        "succeeded",
        [SUCCEEDED, "03-21 09:00 returned payer_claim"],
        [SETTLED, "03-21 09:00 returned 10000 0"],
    ),
    (
        "dispute",
        "found",
        "succeeded",
        [SUCCEEDED, "03-21 09:00 opened"],
        [SETTLED, "03-21 09:00 disputed 10000 1500"],
    ),
    ("late_fee", "found", "succeeded", [SUCCEEDED], [SETTLED, "03-05 00:00 fee 10000 250"]),
]


@pytest.mark.parametrize(("token", "outcome", "status", "webhooks", "lines"), CARDS)
def test_each_token_has_its_story(token, outcome, status, webhooks, lines):
    decision = call(order(token))
    assert (decision.outcome, *story(decision.change)) == (outcome, status, webhooks, lines)


@pytest.mark.parametrize(
    ("rail", "token", "status", "webhook", "lines"),
    [
        ("payto", "ok", "succeeded", SUCCEEDED, ["03-03 00:00 succeeded 10000 100"]),
        ("payto", "hard_decline", "declined", "03-01 09:00 declined account_closed", []),
        ("becs", "ok", "pending", "03-03 08:00 succeeded", ["03-05 00:00 succeeded 10000 100"]),
        ("becs", "hard_decline", "pending", "03-03 08:00 declined account_closed", []),
        ("becs", "nonsense", "pending", "03-03 08:00 declined invalid_token", []),
    ],
)
def test_only_becs_waits_for_its_result(rail, token, status, webhook, lines):
    assert story(call(order(token, rail)).change) == (status, [webhook], lines)


ARRIVED = "03-02 05:00 succeeded"


@pytest.mark.parametrize(
    ("control", "outcome", "webhooks", "lines"),
    [
        ("ok", "found", [ARRIVED], [f"{ARRIVED} 10000 0"]),
        ("drop_answer", "dropped", [ARRIVED], [f"{ARRIVED} 10000 0"]),
        ("fail", "found", ["03-02 05:00 declined account_closed"], []),
        (
            "return",
            "found",
            [ARRIVED, "03-04 05:00 returned account_closed"],
            [f"{ARRIVED} 10000 0", "03-04 05:00 returned 10000 0"],
        ),
    ],
)
def test_a_payout_follows_the_control_that_it_was_made_under(control, outcome, webhooks, lines):
    decision = call(order("hard_decline", "becs"), kind="payout", payouts=control)
    assert (decision.outcome, *story(decision.change)) == (outcome, "pending", webhooks, lines)


def refund(cents, token="ok", rail="card", refunded_cents=0, **controls):
    charge = call(order(token, rail)).change.payment
    refundable = Refundable(charge, refunded_cents)
    return call(order(amount_cents=cents), kind="refund", refundable=refundable, **controls)


@pytest.mark.parametrize(
    ("rail", "control", "outcome", "status", "webhooks", "lines"),
    [
        ("card", "ok", "found", "succeeded", [SUCCEEDED], [f"{SUCCEEDED} 400 0"]),
        ("payto", "drop_answer", "dropped", "pending", [ARRIVED], [f"{ARRIVED} 400 0"]),
        ("card", "fail", "found", "declined", [f"{MONDAY} declined account_closed"], []),
        ("card", "unknown_forever", "dropped", "pending", [], []),
        (
            "card",
            "return",
            "found",
            "succeeded",
            [SUCCEEDED, "03-06 09:00 returned account_closed"],
            [f"{SUCCEEDED} 400 0", "03-06 09:00 returned 400 0"],
        ),
    ],
)
def test_a_refund_follows_its_rail_and_control(rail, control, outcome, status, webhooks, lines):
    decision = refund(400, rail=rail, refunds=control)
    assert (decision.outcome, *story(decision.change)) == (outcome, status, webhooks, lines)


@pytest.mark.parametrize(
    ("cents", "token", "rail", "code"),
    [
        (4_000, "ok", "card", ""),
        (4_001, "ok", "payto", "amount_too_large"),
        (1, "ok", "becs", "charge_not_refundable"),  # Still pending.
        (1, "hard_decline", "card", "charge_not_refundable"),
    ],
)
def test_a_refund_needs_a_success_with_enough_left(cents, token, rail, code):
    payment = refund(cents, token, rail, refunded_cents=6_000).change.payment
    assert (payment.status, payment.code) == ("declined" if code else "succeeded", code)


@pytest.mark.parametrize(
    ("token", "rail", "reply", "when", "verdict", "ending", "nets"),
    [
        ("dispute", "card", "look_up", "03-02", "win", "03-22 09:00 lost", [-11_500]),
        ("dispute_part", "payto", "accept", "03-02", "win", "03-02 09:00 lost", [-6_500]),
        ("dispute_more", "card", "submit", "03-02", "win", "03-09 09:00 won", [-12_500, 11_000]),
        ("dispute", "card", "submit", "03-21", "lose", "03-28 09:00 lost", [-11_500]),
        ("dispute", "card", "submit", "03-22", "win", "03-22 09:00 lost", [-11_500]),
        ("dispute", "becs", "submit", "03-04", "win", "03-03 08:00 lost", [-11_500]),
    ],
)
def test_a_dispute_ends_by_its_answer(token, rail, reply, when, verdict, ending, nets):
    controls = Controls(dispute_days=0, disputes=verdict)
    first = call(order(token, rail), dispute_days=0).change
    steps = [first, lifecycle.catch_up(first.payment, controls, now=at("12-31"))]
    charge, dispute = steps[1].payment, first.dispute or steps[1].dispute
    steps.append(
        disputes.answer(charge, dispute, reply, "Ours.", controls, now=at(f"{when} 09:00"))
    )
    if (dispute := steps[-1].dispute).due_at:
        steps.append(disputes.decide(charge, dispute, at=dispute.due_at))

    dispute = steps[-1].dispute
    assert f"{shown(dispute.updated_at)} {dispute.state}" == ending
    assert [x.net_cents for step in steps for x in step.lines if x.status == "disputed"] == nets


def test_fees_come_off_the_lines_of_a_payout_and_its_return():
    controls = Controls(payout_fee_cents=30, return_fee_cents=250)
    payout = call(order(), kind="payout", payouts="return").change.payment
    lines = lifecycle.catch_up(payout, controls, now=at("12-31")).lines
    assert [line.net_cents for line in lines] == [-10_030, 9_750]


def test_a_charge_settles_even_after_its_reversal():
    _, _, lines = story(call(order("dispute"), settlement_delay_days=14).change)
    assert lines == ["03-21 09:00 disputed 10000 1500", "03-23 00:00 succeeded 10000 170"]


def test_a_wrong_amount_is_never_zero_and_its_order_can_be_repeated():
    one_cent = order("wrong_amount", amount_cents=1)
    payment = call(one_cent).change.payment
    assert payment.amount_cents == 2
    assert call(one_cent, payment) == ("found", lifecycle.Change(payment))


@pytest.mark.parametrize(
    ("kind", "rail", "token", "now"),
    [
        ("charge", "becs", "ok", "03-02 00:00"),
        ("charge", "card", "ok", MONDAY),
        ("charge", "card", "late_success", MONDAY),
        ("payout", "becs", "ok", MONDAY),
    ],
)
def test_a_cancellation_that_comes_too_late_changes_nothing(kind, rail, token, now):
    payment = call(order(token, rail), kind=kind).change.payment
    assert call("cancel", payment, kind=kind, now=now) == ("found", lifecycle.Change(payment))


def test_a_debit_can_be_cancelled_on_the_day_that_it_was_made():
    debit = call(order(rail="becs")).change.payment
    change = call("cancel", debit, now="03-01 23:59").change
    assert story(change) == ("cancelled", ["03-01 23:59 cancelled"], [])


def test_a_cancellation_ends_revival_and_keeps_the_decline():
    before = call(order("authentication_required")).change.payment
    after = call("cancel", before).change.payment
    assert (before.revivable, after.revivable) == (True, False)
    assert (after.status, after.code) == ("declined", "authentication_required")


def test_a_lost_request_can_be_sent_again_or_fenced():
    first = order("timeout_not_received")
    lost = call(first).change.payment
    assert call("look_up", lost).outcome == "not_found"
    assert story(call(first, lost).change) == ("succeeded", [SUCCEEDED], [SETTLED])
    assert story(call(first, call("cancel", lost).change.payment).change) == ("fenced", [], [])


@pytest.mark.parametrize("action", ["look_up", "cancel", order("unknown_forever")])
def test_nothing_can_be_learnt_about_unknown_forever(action):
    assert call(action, call(order("unknown_forever")).change.payment) == ("failed", None)


def test_shuffled_timestamps_put_pending_after_success():
    succeeded, pending = call(order("shuffled_webhooks")).change.announcements
    assert pending.payment.updated_at - succeeded.payment.updated_at == timedelta(hours=2)
