from datetime import timedelta

import pytest
from samples import NOW

from sparelane.refusal import Refusal
from sparelane_bills import payer_rules as rules

SIGNER = rules.Signer(b"s" * 32)
DAY = timedelta(days=1)


@pytest.mark.parametrize(("age", "lasts"), [(0, 90), (59, 31), (60, 30), (61, 30), (900, 30)])
def test_a_link_lasts_at_least_30_days_and_at_most_90(age, lasts):
    now = NOW + age * DAY
    bill_id, expires_at = SIGNER.read_link(SIGNER.link("bill_1", created_at=NOW, now=now))
    assert bill_id == "bill_1"
    assert lasts * DAY < expires_at - now <= (lasts + 1) * DAY


def test_no_part_of_a_link_can_be_changed():
    link = SIGNER.link("bill_1", created_at=NOW, now=NOW)
    bill_id, day, signature = link.split(".")
    others = [f"bill_2.{day}.{signature}", f"{bill_id}.9{day}.{signature}", link[:-1], "", "é.é.é"]
    assert [SIGNER.read_link(each) for each in others] == [None] * 5
    assert rules.Signer(b"t" * 32).read_link(link) is None


def test_a_proof_is_for_one_customer_at_one_address_until_it_expires():
    own = {"customer_id": "cus_1", "email": "a@example.com"}
    proof = SIGNER.proof(**own, expires_at=NOW + DAY)
    assert SIGNER.is_proof(proof, **own, now=NOW)
    for other in {"customer_id": "cus_2"}, {"email": "b@example.com"}, {"now": NOW + DAY}:
        assert not SIGNER.is_proof(proof, **own | {"now": NOW} | other)
    assert not SIGNER.is_proof(f"9{proof}", **own, now=NOW)


@pytest.mark.parametrize(
    ("guesses", "minutes", "answers"),
    [
        (["right", "right"], 9, [None, "CODE_ENDED"]),
        (["right"], 10, ["CODE_ENDED"]),
        (["a", "b", "right"], 0, ["WRONG_CODE", "WRONG_CODE", None]),
        (["a", "b", "c", "right"], 0, ["WRONG_CODE", "WRONG_CODE", "CODE_ENDED", "CODE_ENDED"]),
    ],
)
def test_a_code_works_once_for_ten_minutes_and_three_guesses(guesses, minutes, answers):
    gate = rules.issue_code(rules.Gate(id="cus_1"), code_digest="right", email_digest="", now=NOW)
    given = []
    for each in guesses:
        gate, refusal = rules.guess(gate, each, now=NOW + timedelta(minutes=minutes))
        given.append(refusal and refusal.code)
    assert given == answers


def test_five_mails_are_sent_in_an_hour_and_ten_in_a_day():
    sent, made = (), []
    for minute in range(0, 25 * 60, 10):
        try:
            sent = rules.count_send(sent, now=NOW + timedelta(minutes=minute))
            made.append(minute)
        except Refusal:
            assert len(sent) in (5, 10)
    first_day = [0, 10, 20, 30, 40, 60, 70, 80, 90, 100]
    assert made == first_day + [24 * 60 + minute for minute in first_day[:5]]
