from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import NOW

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.rows import replace
from sparelane_attempts.dispute import Dispute, hear, next_reminder, object_to_answer

DAY = timedelta(days=1)
OPEN = Dispute(
    id="dsp_1",
    merchant_id="mer_1",
    bill_id="bill_1",
    external_id="1",
    attempt_id="att_1",
    provider="sandbox",
    provider_reference="dp_1",
    amount_cents=10_000,
    currency="AUD",
    traceparent="",
    opened_at=NOW,
    evidence_due_at=NOW + 10 * DAY,
)


def news(state, source="provider_webhook", cents=10_000, fee=0):
    return Observation(
        source=source, fee_cents=fee, dispute={"state": state, "amount_cents": cents}
    )


def fold(heard, dispute=OPEN):
    for seen in heard:
        dispute, _ = hear(dispute, seen, now=NOW)
    return dispute


@pytest.mark.parametrize(
    ("sending", "said", "state"),
    [
        ("", ["opened"], "OPENED"),
        ("", ["a state of the future"], "OPENED"),
        ("submit", ["under_review", "opened"], "EVIDENCE_SUBMITTED"),
        ("submit", ["lost"], "LOST"),
        ("accept", ["lost", "lost"], "ACCEPTED"),
        ("", ["lost", "won"], "WON"),
    ],
)
def test_what_the_provider_says_moves_a_dispute(sending, said, state):
    assert fold(map(news, said), replace(OPEN, sending=sending)).state == state


def test_only_the_report_gives_the_money_of_a_won_dispute_back():
    assert fold([news("won")]).taken_cents == 10_000
    assert fold([news("won", "statement")]).taken_cents == 0


def test_the_reports_lines_say_how_much_is_out():
    taken, won = news("opened", "statement"), news("won", "statement")
    short = fold([taken, news("won", "statement", cents=4_000)])
    again = fold([taken, won, taken])

    assert (short.taken_cents, short.is_over) == (6_000, False)
    assert (again.state, again.taken_cents) == ("OPENED", 10_000)


@given(
    st.permutations(
        [
            *map(news, ("opened", "under_review", "won")),
            news("opened", "statement", cents=11_000, fee=1_500),
            news("won", "statement", cents=11_000),
        ]
    )
)
def test_the_order_of_the_news_changes_nothing(heard):
    end = fold(heard)

    assert (end.state, end.amount_cents, end.fee_cents, end.taken_cents) == (
        "WON",
        11_000,
        1_500,
        0,
    )
    assert (end.ask_at, end.remind_at) == (None, None)


@pytest.mark.parametrize(("day", "reminder"), [(0, 3), (3, 7), (7, 9), (9, None)])
def test_reminders_come_seven_three_and_one_days_ahead(day, reminder):
    assert next_reminder(OPEN, now=NOW + day * DAY) == (reminder and NOW + reminder * DAY)


@pytest.mark.parametrize(
    ("changes", "answer", "day", "code"),
    [
        ({}, "submit", 9, None),
        ({}, "submit", 10, "EVIDENCE_TOO_LATE"),
        ({}, "accept", 10, None),
        ({"sending": "submit"}, "accept", 0, "DISPUTE_NOT_OPEN"),
        ({"state": "LOST"}, "submit", 0, "DISPUTE_NOT_OPEN"),
        ({"evidence_due_at": None}, "submit", 0, "DISPUTE_NOT_CONTESTABLE"),
    ],
)
def test_a_dispute_is_answered_once_and_in_time(changes, answer, day, code):
    refusal = object_to_answer(replace(OPEN, **changes), answer, now=NOW + day * DAY)

    assert (refusal and refusal.code) == code
