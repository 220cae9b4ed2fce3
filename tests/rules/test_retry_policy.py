from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import BACKUP, CARD, NOW, attempt, mandate

from sparelane_attempts.attempt import excess_cents
from sparelane_attempts.mandate import Method, find_cover
from sparelane_attempts.policy import (
    OBJECTIONS,
    POLICY,
    Facts,
    choose_method,
    decide_retry,
    object_to_send,
)

HOUR, DAY, SECOND = timedelta(hours=1), timedelta(days=1), timedelta(seconds=1)
DEBIT = Method(rail="becs", token="account")


def facts(*methods, blocked=(), card_tries=(), **terms):
    blocked = {("mer_1", method) for method in blocked}
    return Facts(mandate(*methods, **terms), blocked, {CARD.token: list(card_tries)})


def declined(method=CARD, ago=timedelta(0), decline="soft"):
    return attempt(method=method, status="DECLINED", decline=decline, ended_at=NOW - ago)


@pytest.mark.parametrize(
    ("known", "earlier", "expected"),
    [
        (facts(), [], ("CHARGE", "PRIMARY_METHOD", NOW, CARD)),
        (facts(), [declined()], ("CHARGE", "BACKUP_METHOD", NOW, BACKUP)),
        (facts(blocked=[CARD]), [], ("CHARGE", "BACKUP_METHOD", NOW, BACKUP)),
        (facts(blocked=[CARD, BACKUP]), [], ("STOP", "NO_USABLE_METHOD", None, None)),
        (facts(), [declined(), declined(BACKUP)], ("WAIT", "RETRY", NOW + DAY, CARD)),
        (facts(CARD), [declined(ago=DAY - SECOND)], ("WAIT", "RETRY", NOW + SECOND, CARD)),
        (facts(CARD), [declined(ago=DAY)], ("CHARGE", "RETRY", NOW, CARD)),
        (facts(DEBIT), [declined(DEBIT, DAY)], ("CHARGE", "RETRY", NOW, DEBIT)),
        (facts(DEBIT), [declined(DEBIT, DAY)] * 2, ("STOP", "RETRIES_SPENT", None, None)),
        (
            facts(),
            [declined(ago=DAY, decline="authentication")],
            ("STOP", "AUTHENTICATION_REQUIRED", None, None),
        ),
        (
            facts(DEBIT),
            [attempt(method=DEBIT, status="FAILED", recalled=True, ended_at=NOW)] * 5,
            ("CHARGE", "PRIMARY_METHOD", NOW, DEBIT),
        ),
        # What never reached the provider uses up nothing.
        (
            facts(DEBIT),
            [attempt(method=DEBIT, status="FAILED", submitted_at=None, ended_at=NOW)] * 5,
            ("CHARGE", "PRIMARY_METHOD", NOW, DEBIT),
        ),
        (facts(CARD, card_tries=[NOW - HOUR] * 9), [], ("CHARGE", "PRIMARY_METHOD", NOW, CARD)),
        (
            facts(CARD, card_tries=[NOW - HOUR] * 10),
            [],
            ("WAIT", "CARD_NETWORK_LIMIT", NOW + 23 * HOUR, CARD),
        ),
        (facts(CARD, card_tries=[NOW - 2 * DAY] * 14), [], ("CHARGE", "PRIMARY_METHOD", NOW, CARD)),
        (
            facts(CARD, card_tries=[NOW - 2 * DAY] * 15),
            [],
            ("WAIT", "CARD_NETWORK_LIMIT", NOW + 28 * DAY, CARD),
        ),
        (facts(card_tries=[NOW] * 10), [], ("CHARGE", "BACKUP_METHOD", NOW, BACKUP)),
    ],
)
def test_choice_of_method(known, earlier, expected):
    assert choose_method(POLICY, known, earlier, now=NOW) == expected


@pytest.mark.parametrize(("left", "action"), [(DAY, "STOP"), (DAY + SECOND, "RETRY")])
def test_a_retry_must_fall_inside_the_window(left, action):
    decision = decide_retry(POLICY, facts(CARD), [declined()], expires_at=NOW + left, now=NOW)
    assert decision.action == action


@pytest.mark.parametrize(
    ("changes", "known", "others", "reason"),
    [
        ({}, facts(), [declined(BACKUP)], ""),
        ({"recalled": True}, facts(), [], "RECALLED"),
        ({"expires_at": NOW}, facts(), [], "LEASE_EXPIRED"),
        ({"expires_at": NOW + SECOND}, facts(), [], ""),
        ({"period_ends_at": NOW}, facts(), [], "MONTH_ENDED"),
        ({}, facts(revoked_at=NOW), [], "MANDATE_REVOKED"),
        ({}, facts(revoked_at=NOW + SECOND), [], ""),
        ({}, facts(revoked_at=NOW + SECOND, state="REVOKED"), [], "MANDATE_REVOKED"),
        ({}, facts(max_amount_cents=10_000), [], ""),
        ({}, facts(max_amount_cents=9_999), [], "ABOVE_MANDATE_LIMIT"),
        ({}, facts(blocked=[CARD]), [], "METHOD_BLOCKED"),
        ({}, facts(), [attempt(status="SUCCEEDED")], "TOTAL_CHANGED"),
        ({}, facts(), [attempt(status="UNKNOWN")], "EARLIER_ATTEMPT_UNRESOLVED"),
        (
            {},
            facts(),
            [attempt(status="DECLINED", doubt="succeeded")],
            "EARLIER_ATTEMPT_UNRESOLVED",
        ),
        ({}, facts(), [attempt(status="RETURNED")], "EARLIER_PAYMENT_REVERSED"),
        # The ceiling is on the bill, however many charges it takes.
        (
            {"collected_before_cents": 10_000},
            facts(max_amount_cents=19_999),
            [attempt(status="SUCCEEDED")],
            "ABOVE_MANDATE_LIMIT",
        ),
    ],
)
def test_the_last_check_before_a_send(changes, known, others, reason):
    assert object_to_send(attempt(2, **changes), known, others, now=NOW) == reason
    assert reason in ("", *OBJECTIONS)


def test_the_newest_mandate_that_covers_a_bill_is_used():
    old, small = mandate(id="man_1"), mandate(id="man_2", max_amount_cents=100)
    assert find_cover([old, small], 100, set(), now=NOW) == small
    assert find_cover([old, small], 101, set(), now=NOW) == old
    assert find_cover([small], 101, set(), now=NOW) == "ABOVE_MANDATE_LIMIT"
    assert find_cover([], 101, set(), now=NOW) == "NO_MANDATE"


@given(st.lists(st.integers(1, 500), min_size=1, max_size=4), st.integers(0, 1500), st.data())
def test_the_merchant_keeps_no_more_than_is_owed(amounts, owed, data):
    ranks = data.draw(st.permutations(range(1, len(amounts) + 1)))
    taken = [
        attempt(n, status="SUCCEEDED", amount_cents=cents, owed_cents=owed, taken_rank=rank)
        for n, (cents, rank) in enumerate(zip(amounts, ranks, strict=True))
    ]
    excess = excess_cents(taken)
    assert sum(amounts) - sum(excess.values()) == min(owed, sum(amounts))
    first = taken[ranks.index(1)]
    assert excess[first.id] == max(first.amount_cents - owed, 0)
