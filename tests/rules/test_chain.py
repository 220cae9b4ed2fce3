"""The hashes and the replay of a payment's evidence, and the reading of the rule table."""

import hashlib

import pytest
from samples import NOW, attempt

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider import chain, marks
from sparelane.provider.evidence import weigh
from sparelane.provider.rules import Rule, read_rules
from sparelane.rows import replace


def heard(*observations):
    payment, head, links = attempt(), chain.Head(), []
    for fields in observations:
        seen = Observation(**fields)
        found = weigh(payment, seen, reference_holder=None, checking="", now=NOW)
        link = chain.link_of(seen, found.verdict, payment, found.payment, now=NOW)
        links.append(link := chain.seal(link, head))
        payment, head = replace(found.payment, anchor=link.hash), chain.Head(link.id, link.hash)
    return payment, links


STORY = (
    {"source": "adapter", "state": "no_answer"},
    {"source": "provider_webhook", "state": "succeeded", "merchant_id": "mer_other"},
    {"source": "provider_query", "state": "pending", "authenticate_url": "https://bank.example"},
    {"source": "statement", "state": "succeeded", "fee_cents": 170, "eligible_at": {"seconds": 9}},
)


def test_the_hashed_form_never_changes():
    said = {"source": "adapter", "state": "declined", "code": "51", "advice_code": "02"}
    _, (link,) = heard(said | {"amount_cents": 10_000, "currency": "AUD", "destination": "first"})
    text = (
        b'{"payment_id":"att_1_0001","id":1,"state":"declined","source":"adapter","code":"51",'
        b'"amount_cents":10000,"observed_at":"2027-03-08T22:00:00Z",'
        b'"submitted_at":"2027-03-08T22:00:00Z","verdict":"apply","status_before":"SUBMITTED",'
        b'"status_after":"DECLINED","more":{"advice_code":"02"}}'
    )
    assert (chain.text_of(link), link.hash) == (text, hashlib.sha256(text).digest())


def test_a_chain_holds_no_secret_and_nothing_of_another_tenant():
    text = b"".join(map(chain.text_of, heard(*STORY)[1]))
    assert b'"merchant_id":"(another)"' in text
    assert b"mer_other" not in text
    assert b"bank.example" not in text


def test_a_changed_lost_or_moved_link_is_found():
    payment, links = heard(*STORY)
    assert chain.find_break(payment, links) == ""
    for n, link in enumerate(links):
        assert chain.find_break(payment, links[:n] + links[n + 1 :])
        assert chain.find_break(payment, [*links[:n], replace(link, code="x"), *links[n + 1 :]])
    assert chain.find_break(payment, links[::-1])


@pytest.mark.parametrize(
    "wrong", [{"status": "RETURNED"}, {"fee_cents": 1}, {"settled_at": None}, {"doubt": "pending"}]
)
def test_a_replay_gives_the_stored_state_and_no_other(wrong):
    payment, links = heard(*STORY)
    assert chain.find_difference(payment, links) == ""
    assert next(iter(wrong)) in chain.find_difference(replace(payment, **wrong), links)


@pytest.mark.parametrize(
    ("raised_by", "source", "said", "verdict", "closes"),
    [
        ("provider_webhook", "provider_query", "pending", "duplicate", True),
        ("provider_webhook", "provider_webhook", "succeeded", "apply", False),
        ("provider_webhook", "operator", "succeeded", "apply", False),
        ("provider_query", "provider_query", "succeeded", "mismatch", False),
        ("provider_query", "provider_query", "no_answer", "apply", False),
        ("provider_query", "statement", "succeeded", "apply", True),
        ("statement", "provider_query", "succeeded", "duplicate", False),
    ],
)
def test_only_a_source_as_strong_ends_a_mismatch(raised_by, source, said, verdict, closes):
    payment = marks.note_case(attempt(), "MISMATCH", raised_by)
    payment = marks.note_case(payment, "MISMATCH", "provider_webhook")
    seen = Observation(source=source, state=said)
    assert marks.agreed(payment, seen, verdict) == ["MISMATCH"] * closes


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ("PENDING,paid,apply,,enough", "line 3: .*'paid'"),
        ("UNKNOWN,pending,apply,,enough,,settled", "line 3: .*'settled'"),
        ("UNKNOWN PENDING,fee,stale,,enough", "line 3: PENDING and fee has a rule already"),
    ],
)
def test_a_mistake_in_the_rule_table_is_named_with_its_line(row, why):
    with pytest.raises(ValueError, match=why):
        read_rules([",".join(Rule._fields), "PENDING,fee,noted,,enough", row])
