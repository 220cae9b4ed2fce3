from datetime import timedelta
from itertools import pairwise
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import NOW, attempt

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.evidence import SILENT, next_call, weigh
from sparelane.provider.payment import LIVE, REFUSED, Status, unresolved
from sparelane.provider.rules import SAID
from sparelane.rows import replace
from sparelane_reconciler.policy import next_look_up

ADAPTER, QUERY, WEBHOOK, REPORT = "adapter", "provider_query", "provider_webhook", "statement"
# A bounce is only in a report, and for a live payment it takes a look-up to settle.
OUTCOMES = [said for said in SAID if said not in (*SILENT, "bounced", "deducted")]


def hear(payment, source, said, *, holder=None, checking="", now=NOW, **fields):
    seen = Observation(source=source, state=said, **fields)
    return weigh(payment, seen, reference_holder=holder, checking=checking, now=now)


@pytest.mark.parametrize(
    ("status", "source", "said", "verdict", "path"),
    [
        ("SUBMITTED", ADAPTER, "succeeded", "apply", ["SUCCEEDED"]),
        ("SUBMITTED", WEBHOOK, "succeeded", "apply", ["SUCCEEDED"]),
        ("SUBMITTED", ADAPTER, "no_answer", "apply", ["UNKNOWN"]),
        ("SUBMITTED", ADAPTER, "unrecognised", "apply", ["UNKNOWN"]),
        ("SUBMITTED", ADAPTER, "unavailable", "apply", ["CREATED"]),
        ("SUBMITTED", ADAPTER, "rejected", "apply", ["FAILED"]),
        ("SUBMITTED", QUERY, "unavailable", "apply", ["UNKNOWN"]),
        ("SUBMITTED", QUERY, "rejected", "apply", ["UNKNOWN"]),
        ("SUBMITTED", ADAPTER, "revivable", "apply", []),
        ("SUBMITTED", QUERY, "revivable", "apply", ["UNKNOWN"]),
        ("UNKNOWN", ADAPTER, "unavailable", "stale", []),
        ("UNKNOWN", ADAPTER, "rejected", "stale", []),
        ("UNKNOWN", QUERY, "not_found", "stale", []),
        ("UNKNOWN", QUERY, "cancelled", "apply", ["FAILED"]),
        ("UNKNOWN", WEBHOOK, "returned", "apply", ["SUCCEEDED", "RETURNED"]),
        ("UNKNOWN", REPORT, "succeeded", "apply", ["SUCCEEDED", "SUCCEEDED"]),
        ("PENDING", WEBHOOK, "declined", "verify", []),
        ("PENDING", QUERY, "declined", "apply", ["DECLINED"]),
        ("SUCCEEDED", WEBHOOK, "pending", "stale", []),
        ("SUCCEEDED", WEBHOOK, "succeeded", "duplicate", []),
        ("SUCCEEDED", WEBHOOK, "declined", "verify", []),
        ("SUCCEEDED", QUERY, "declined", "conflict", []),
        ("SUCCEEDED", WEBHOOK, "disputed", "noted", []),
        ("UNKNOWN", WEBHOOK, "disputed", "apply", ["SUCCEEDED"]),
        ("PENDING", REPORT, "fee", "noted", []),
        ("CREATED", ADAPTER, "prepared", "apply", []),
        ("CREATED", ADAPTER, "no_answer", "stale", []),
        ("CREATED", ADAPTER, "rejected", "apply", ["FAILED"]),
        ("RETURNED", WEBHOOK, "succeeded", "stale", []),
        ("RETURNED", REPORT, "succeeded", "apply", ["RETURNED"]),
        ("DECLINED", WEBHOOK, "succeeded", "verify", []),
        ("DECLINED", QUERY, "succeeded", "apply", ["SUCCEEDED"]),
    ],
)
def test_rule(status, source, said, verdict, path):
    found = hear(attempt(status=status), source, said)
    assert (found.verdict, [move.status for move in found.moves]) == (verdict, path)


@pytest.mark.parametrize(
    ("fields", "case"),
    [
        ({"amount_cents": 9_999}, "MISMATCH"),
        ({"amount_cents": 0}, "MISMATCH"),
        ({"currency": "NZD"}, "MISMATCH"),
        ({"destination": "other"}, "MISMATCH"),
        ({"payer_id": "cus_2"}, "MISMATCH"),
        ({"provider": "other"}, "MISMATCH"),
        ({"kind": "refund"}, "MISMATCH"),
        ({"reference": "ch_2"}, "MISMATCH"),
        ({"merchant_id": "mer_2"}, "WRONG_TENANT"),
        ({"reference": "ch_2", "holder": "att_other"}, "REUSED_REFERENCE"),
    ],
)
def test_mismatch_changes_nothing_and_opens_a_case(fields, case):
    pending = attempt(status="PENDING", provider_reference="ch_1")
    found = hear(pending, QUERY, "succeeded", **fields)
    assert (found.verdict, found.payment, found.case) == ("mismatch", pending, case)


def test_only_a_look_up_begun_after_a_doubt_settles_it():
    doubted = hear(attempt(status="DECLINED"), WEBHOOK, "succeeded").payment
    assert doubted.doubt == "succeeded"
    assert hear(doubted, QUERY, "declined", checking="").payment.doubt == "succeeded"
    assert hear(doubted, QUERY, "not_found", checking="succeeded").payment.doubt == "succeeded"
    assert hear(doubted, QUERY, "declined", checking="succeeded").payment.doubt == ""


@pytest.mark.parametrize(("answer", "doubt"), [("cancelled", ""), ("pending", "pending")])
def test_an_operators_write_off_holds_sends_until_the_provider_is_asked(answer, doubt):
    written_off = hear(attempt(status="UNKNOWN"), "operator", "cancelled").payment
    assert (written_off.status, unresolved(written_off)) == ("FAILED", "DOUBTED")
    fenced = hear(written_off, QUERY, answer, checking=written_off.doubt).payment
    assert fenced.doubt == doubt
    assert hear(fenced, QUERY, answer, checking=fenced.doubt).payment.doubt == doubt


def cancel_after(payment, minutes, answer):
    now = NOW + timedelta(minutes=minutes)
    return hear(payment, QUERY, answer, checking=payment.doubt, now=now).payment


@pytest.mark.parametrize("silence", ["no_answer", "unavailable", "unrecognised", "not_found"])
def test_a_write_off_stands_after_forty_minutes_however_often_the_provider_is_asked(silence):
    payment = hear(attempt(status="UNKNOWN"), "operator", "cancelled").payment
    for minutes in range(40):
        assert unresolved(payment := cancel_after(payment, minutes, silence)) == "DOUBTED"
    assert unresolved(cancel_after(payment, 40, silence)) == ""


@pytest.mark.parametrize("source", [ADAPTER, WEBHOOK])
def test_a_write_off_does_not_stand_on_silence_once_the_provider_has_the_payment(source):
    payment = hear(attempt(status="UNKNOWN"), "operator", "cancelled").payment
    payment = hear(payment, source, "pending", reference="ch_1").payment
    assert unresolved(cancel_after(payment, 600, "no_answer")) == "DOUBTED"
    assert unresolved(cancel_after(payment, 600, "declined")) == ""


@pytest.mark.parametrize(
    ("status", "recalled", "after", "source", "said", "call"),
    [
        ("UNKNOWN", False, "look_up", QUERY, "not_found", "send"),
        ("UNKNOWN", False, "look_up", QUERY, "no_answer", None),
        ("CREATED", False, "prepare", ADAPTER, "no_answer", "prepare"),
        ("FAILED", True, "prepare", ADAPTER, "prepared", None),
        ("PENDING", False, "look_up", QUERY, "not_found", None),
        ("SUBMITTED", False, "send", ADAPTER, "unavailable", "send"),
        ("SUBMITTED", False, "send", ADAPTER, "revivable", "cancel"),
        ("SUBMITTED", True, "send", ADAPTER, "pending", "cancel"),
        ("PENDING", True, "cancel", QUERY, "pending", None),
        ("PENDING", False, None, WEBHOOK, "declined", "look_up"),
        ("PENDING", False, None, WEBHOOK, "revivable", "look_up"),
        ("PENDING", False, "look_up", QUERY, "revivable", "cancel"),
        ("SUCCEEDED", False, "send", ADAPTER, "declined", "look_up"),
        ("SUCCEEDED", False, "look_up", QUERY, "declined", None),
        ("UNKNOWN", False, None, "operator", "cancelled", "cancel"),
    ],
)
def test_next_call(status, recalled, after, source, said, call):
    found = hear(attempt(status=status, recalled=recalled), source, said)
    seen = Observation(source=source, state=said)
    assert next_call(found.payment, seen, found.verdict, after, now=NOW) == call


# All that can be heard once a first send has gone out and was not turned away.
observations = st.one_of(
    st.tuples(st.sampled_from([ADAPTER, QUERY, WEBHOOK]), st.sampled_from(OUTCOMES)),
    st.tuples(st.just(QUERY), st.sampled_from(SILENT)),
    st.tuples(st.just(ADAPTER), st.sampled_from(["no_answer", "unrecognised"])),
    st.tuples(st.just(REPORT), st.sampled_from(["succeeded", "returned", "disputed"])),
)


def fold(heard, status="SUBMITTED"):
    """The payment, each status that it passed through, and whether anything opened a case."""
    payment, path, in_a_case = attempt(status=status), [status], False
    for source, said in heard:
        found = hear(payment, source, said)
        payment, in_a_case = found.payment, in_a_case or bool(found.case or found.payment.doubt)
        path += [move.status for move in found.moves]
    return payment, path, in_a_case


@given(st.lists(observations, min_size=1, max_size=5), st.data())
def test_any_order_and_repetition_ends_in_the_same_state_or_in_a_case(heard, data):
    repeats = data.draw(st.lists(st.sampled_from(heard), max_size=5))
    one, _, one_in_a_case = fold(heard)
    other, _, other_in_a_case = fold(data.draw(st.permutations(heard + repeats)))
    same = (one.status, one.settled_at) == (other.status, other.settled_at)
    assert same or (one_in_a_case and other_in_a_case)


@given(st.lists(observations, max_size=8))
def test_money_is_taken_once_and_taken_back_once(heard):
    _, path, _ = fold(heard)
    changes = [after for before, after in pairwise(path) if before != after]
    assert changes.count("SUCCEEDED") <= 1
    assert changes.count("RETURNED") <= 1
    finished = [status not in LIVE for status in path]
    assert finished == sorted(finished)


@given(st.lists(st.tuples(st.sampled_from([ADAPTER, QUERY]), st.sampled_from(SILENT))))
def test_silence_never_ends_an_unknown_payment(heard):
    assert fold(heard, "UNKNOWN")[0].status == "UNKNOWN"


@pytest.mark.parametrize("status", get_args(Status))
@pytest.mark.parametrize("said", SAID)
def test_a_webhook_never_certifies_failure_or_overturns_it(status, said):
    after = hear(attempt(status=status), WEBHOOK, said).payment.status
    assert (after in REFUSED) == (status in REFUSED)
    assert after != "CREATED" or status == "CREATED"


def test_a_payout_that_is_written_off_stays_in_doubt_until_it_is_undone():
    def ask(payment, said):
        return hear(payment, QUERY, said, checking=payment.doubt).payment

    written_off = hear(attempt(kind="payout", status="UNKNOWN"), "operator", "cancelled").payment
    half_made = ask(ask(written_off, "not_found"), "no_answer")
    seen = Observation(source=QUERY, state="not_found")

    assert unresolved(half_made) == "DOUBTED"
    assert next_call(half_made, seen, "stale", "look_up", now=NOW) == "cancel"
    assert unresolved(ask(half_made, "cancelled")) == ""


def test_a_report_line_settles_once():
    settled = hear(attempt(status="SUCCEEDED"), REPORT, "succeeded", fee_cents=170).payment
    assert (settled.settled_at, settled.fee_cents) == (NOW, 170)
    assert hear(settled, REPORT, "succeeded", fee_cents=999).payment == settled


def test_a_send_that_was_turned_away_was_never_made():
    sent = attempt()
    assert hear(sent, ADAPTER, "unavailable").payment == replace(
        sent, status="CREATED", submitted_at=None
    )


@pytest.mark.parametrize(
    ("seconds_left", "url", "call"),
    [(1, "https://bank.example", None), (0, "https://bank.example", "cancel"), (0, "", None)],
)
def test_an_abandoned_authentication_is_cancelled_with_its_lease(seconds_left, url, call):
    waiting = attempt(status="PENDING", expires_at=NOW + timedelta(seconds=seconds_left))
    seen = Observation(source=QUERY, state="pending", authenticate_url=url)
    assert next_call(waiting, seen, "duplicate", "look_up", now=NOW) == call


def test_a_charge_that_awaits_the_payer_is_looked_up_soon():
    found = hear(attempt(), ADAPTER, "pending", authenticate_url="https://bank.example")
    waits = [next_look_up(unresolved(found.payment), n, now=NOW) - NOW for n in (0, 11, 12)]
    assert waits == [timedelta(minutes=10), timedelta(minutes=10), timedelta(hours=21)]


@pytest.mark.parametrize("success_first", [True, False])
def test_a_bounce_is_not_lost_when_the_success_is_told_after_it(success_first):
    heard = [(WEBHOOK, "succeeded"), (REPORT, "bounced")]
    payment, _, _ = fold(heard if success_first else heard[::-1], "PENDING")
    expected = ("RETURNED", "") if success_first else ("SUCCEEDED", "bounced")
    assert (payment.status, payment.doubt) == expected
