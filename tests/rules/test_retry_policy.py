from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import BACKUP, CARD, NOW, attempt, mandate

from sparelane.defaults import default_settings
from sparelane_attempts.attempt import find_excess
from sparelane_attempts.mandate import Method, Need, find_cover
from sparelane_attempts.networks import advise
from sparelane_attempts.policy import (
    OBJECTIONS,
    Cards,
    Facts,
    choose_method,
    decide_retry,
    object_to_date,
    object_to_send,
    policy_from,
)
from sparelane_attempts.wording import BECAUSE, explain_decision

HOUR, DAY, SECOND = timedelta(hours=1), timedelta(days=1), timedelta(seconds=1)
DEBIT = Method(rail="becs", token="account", provider="sandbox")


GRANT = attempt().grant
PAY_NOW = GRANT._replace(round=2, pay_now=True)


def policy(**settings):
    retries = default_settings().retries
    retries.MergeFrom(type(retries)(**settings))
    return policy_from("mer_1", retries)


def facts(*methods, blocked=(), card_tries=(), advised_until=None, settings=None, **terms):
    blocked = {("mer_1", method) for method in blocked}
    cards = Cards({CARD.token: list(card_tries)}, {CARD.token: advised_until})
    return Facts(mandate(*methods, **terms), policy(**settings or {}), blocked, cards)


def declined(method=CARD, ago=timedelta(0), decline="soft", **more):
    return attempt(method=method, status="DECLINED", decline=decline, ended_at=NOW - ago, **more)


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
        (facts(CARD, advised_until=NOW), [], ("CHARGE", "PRIMARY_METHOD", NOW, CARD)),
        (
            facts(CARD, advised_until=NOW + DAY),
            [],
            ("WAIT", "CARD_NETWORK_ADVICE", NOW + DAY, CARD),
        ),
        (facts(DEBIT), [declined(DEBIT, DAY, "final")], ("STOP", "NOT_RETRYABLE", None, None)),
        (
            facts(DEBIT, CARD),
            [declined(DEBIT, DAY, "final")],
            ("CHARGE", "BACKUP_METHOD", NOW, CARD),
        ),
        # An earlier round counts for nothing.
        (
            facts(),
            [declined(decline="authentication", round=0)] * 8,
            ("CHARGE", "PRIMARY_METHOD", NOW, CARD),
        ),
        (facts(settings={"use_backups": False}), [declined()], ("WAIT", "RETRY", NOW + DAY, CARD)),
        (
            facts(CARD, settings={"wait_hours": 1}),
            [declined()],
            ("WAIT", "RETRY", NOW + HOUR, CARD),
        ),
        (
            facts(CARD, settings={"card_tries": 1}),
            [declined()],
            ("STOP", "RETRIES_SPENT", None, None),
        ),
    ],
)
def test_choice_of_method(known, earlier, expected):
    assert choose_method(GRANT, known, earlier, now=NOW) == expected
    assert explain_decision(*expected[:2])


@pytest.mark.parametrize(
    ("known", "earlier", "expected"),
    [
        (facts(), [], ("CHARGE", "PAY_NOW", NOW, CARD)),
        (facts(), [declined()], ("CHARGE", "PAY_NOW", NOW, BACKUP)),
        (facts(), [declined(ago=HOUR), declined(BACKUP)], ("CHARGE", "PAY_NOW", NOW, CARD)),
        (facts(blocked=[BACKUP]), [declined()] * 8, ("CHARGE", "PAY_NOW", NOW, CARD)),
        (facts(card_tries=[NOW] * 10), [declined(BACKUP)], ("CHARGE", "PAY_NOW", NOW, BACKUP)),
        (facts(CARD, card_tries=[NOW] * 10), [], ("STOP", "CARD_NETWORK_LIMIT", None, CARD)),
        (facts(CARD, advised_until=NOW + HOUR), [], ("STOP", "CARD_NETWORK_ADVICE", None, CARD)),
    ],
)
def test_a_pay_now_goes_at_once_or_not_at_all(known, earlier, expected):
    assert choose_method(PAY_NOW, known, earlier, now=NOW) == expected


@pytest.mark.parametrize("end", ["expires_at", "window_ends_at"])
@pytest.mark.parametrize(("left", "action"), [(DAY, "STOP"), (DAY + SECOND, "RETRY")])
def test_a_retry_must_fall_inside_the_window(end, left, action):
    grant = GRANT._replace(**{end: NOW + left})
    assert decide_retry(grant, facts(CARD), [declined()], now=NOW).action == action


def test_a_policys_version_follows_from_its_content():
    assert policy().version == policy(wait_hours=24).version == "default-1"
    others = [policy(wait_hours=1), policy(wait_hours=1), policy(card_tries=1)]
    assert len({each.version for each in [policy(), *others]}) == 3


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        ({"network": "visa", "network_code": "R1"}, ("hard", None, "")),
        ({"network": "visa", "network_code": "51"}, None),
        ({"network": "visa", "network_code": "1A"}, ("authentication", None, "")),
        # Each network has its own meaning for a number.
        ({"network": "visa", "network_code": "03"}, None),
        ({"network": "mastercard", "network_code": "04"}, None),
        *[
            ({"network": "mastercard", "advice_code": c}, ("hard", None, ""))
            for c in ("01", "03", "21")
        ],
        ({"network": "mastercard", "advice_code": "02"}, ("soft", 3 * DAY, "")),
        ({"network": "mastercard", "advice_code": "24"}, ("soft", HOUR, "")),
        ({"network": "mastercard", "advice_code": "30", "decline": "hard"}, ("hard", 10 * DAY, "")),
        *[({"method": DEBIT, "return_code": code}, ("hard", None, "")) for code in "123459"],
        ({"method": DEBIT, "return_code": "06"}, ("soft", None, "")),
        ({"method": DEBIT, "return_code": "7"}, ("final", None, "")),
        (
            {"method": DEBIT, "return_code": "8", "decline": "hard"},
            ("final", None, "DEBIT_USER_INVALID"),
        ),
    ],
)
def test_what_the_native_codes_advise(codes, expected):
    assert advise(declined(**codes)) == expected


def test_every_objection_has_its_wording():
    assert OBJECTIONS.keys() <= BECAUSE.keys()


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
        ({"round": 2}, facts(), [attempt(status="RETURNED")], ""),
        ({"round": 2}, facts(), [attempt(status="PENDING")], "EARLIER_ATTEMPT_UNRESOLVED"),
        ({"cover_cents": 20_000}, facts(max_amount_cents=19_999), [], "ABOVE_MANDATE_LIMIT"),
        ({"window_ends_at": NOW}, facts(), [], "OUTSIDE_MANDATE_WINDOW"),
        ({"window_ends_at": NOW + SECOND}, facts(), [], ""),
        ({}, facts(version=2), [], "MANDATE_CHANGED"),
        ({}, facts(state="SUSPENDED"), [], "MANDATE_SUSPENDED"),
        # The timer has yet to move each of these.
        ({}, facts(expires_at=NOW), [], "MANDATE_EXPIRED"),
        ({}, facts(expires_at=NOW + SECOND), [], ""),
        ({}, facts(state="PENDING", starts_at=NOW), [], ""),
        ({}, facts(state="PENDING", starts_at=NOW + SECOND), [], "MANDATE_PENDING"),
        ({}, facts(state="PENDING", awaits_approval=True), [], "MANDATE_PENDING"),
    ],
)
def test_the_last_check_before_a_send(changes, known, others, reason):
    assert object_to_send(attempt(2, **changes), known, others, now=NOW) == reason
    assert reason in ("", *OBJECTIONS)


def cover(mandates, cents=100, charge_cents=None):
    need = Need(cents, charge_cents or cents, NOW + 7 * DAY)
    return find_cover(mandates, need, set(), backups=True, now=NOW)


def test_a_mandate_that_will_still_stand_is_preferred():
    old = mandate(id="man_1")
    assert cover([old, mandate(id="man_2", revoked_at=NOW + 7 * DAY - SECOND)]) == old
    assert cover([old, lasting := mandate(id="man_2", expires_at=NOW + 7 * DAY)]) == lasting


def test_a_mandate_ends_at_the_first_of_its_revocation_and_its_expiry():
    soon, later = NOW + DAY, NOW + 2 * DAY
    assert mandate().end is None
    assert mandate(revoked_at=soon, expires_at=later).end == (soon, "MANDATE_REVOKED")
    assert mandate(revoked_at=later, expires_at=soon).end == (soon, "MANDATE_EXPIRED")


def test_a_charge_above_the_monthly_ceiling_is_not_covered():
    capped = mandate(max_monthly_cents=100)
    assert cover([capped], 101) == "ABOVE_MONTHLY_LIMIT"
    assert cover([capped], 500, charge_cents=100) == capped


def test_a_method_shows_its_last4_and_never_its_token():
    named = mandate(last4s=("4242", ""))
    assert [named.masked(method) for method in (CARD, BACKUP)] == ["card ****4242", "card"]
    assert CARD.digest != BACKUP.digest


@pytest.mark.parametrize(("decline", "method"), [("authentication", CARD), ("soft", BACKUP)])
def test_a_pay_now_after_a_call_for_authentication_uses_the_same_card(decline, method):
    choice = choose_method(PAY_NOW, facts(), [declined(decline=decline)], now=NOW)
    assert choice == ("CHARGE", "PAY_NOW", NOW, method)


def test_the_newest_mandate_that_covers_a_bill_is_used():
    old, small = mandate(id="man_1"), mandate(id="man_2", max_amount_cents=100)
    assert cover([old, small], 100) == small
    assert cover([old, small], 101) == old
    assert cover([small], 101) == "ABOVE_MANDATE_LIMIT"
    assert cover([], 101) == "NO_MANDATE"


@given(st.lists(st.integers(1, 500), min_size=1, max_size=4), st.integers(0, 1500), st.data())
def test_the_merchant_keeps_no_more_than_is_owed(amounts, owed, data):
    ranks = data.draw(st.permutations(range(1, len(amounts) + 1)))
    taken = [
        attempt(n, status="SUCCEEDED", amount_cents=cents, owed_cents=owed, taken_rank=rank)
        for n, (cents, rank) in enumerate(zip(amounts, ranks, strict=True))
    ]
    excess = {key: found.cents for key, found in find_excess(taken).items()}
    assert sum(amounts) - sum(excess.values()) == min(owed, sum(amounts))
    first = taken[ranks.index(1)]
    assert excess[first.id] == max(first.amount_cents - owed, 0)


@pytest.mark.parametrize(
    ("first", "second", "owed", "excess"),
    [
        ({}, {}, 10_000, (10_000, 10_000)),
        ({}, {}, 15_000, (5_000, 5_000)),
        ({}, {}, 0, (10_000, 10_000)),
        ({"disputed_cents": 10_000}, {}, 10_000, (0, 0)),
        ({}, {"set_aside_cents": 10_000}, 10_000, (10_000, 0)),
        # Two instalments of a bill that was then lowered.
        ({}, {"collected_before_cents": 10_000}, 12_000, (8_000, 0)),
    ],
)
def test_money_is_taken_twice_only_beyond_what_any_lease_asked_for(first, second, owed, excess):
    taken = [
        attempt(rank, status="SUCCEEDED", owed_cents=owed, taken_rank=rank, **changes)
        for rank, changes in enumerate((first, second), 1)
    ]
    assert find_excess(taken)[taken[1].id] == excess


@pytest.mark.parametrize(
    ("changes", "terms", "reason"),
    [
        ({}, {"expires_at": NOW + DAY}, "MANDATE_EXPIRED"),
        ({}, {"revoked_at": NOW + DAY}, "MANDATE_REVOKED"),
        ({"window_ends_at": NOW + DAY}, {}, "OUTSIDE_MANDATE_WINDOW"),
        ({"period_ends_at": NOW + DAY}, {}, "MONTH_ENDED"),
    ],
)
def test_authority_must_last_until_the_bank_takes_the_money(changes, terms, reason):
    debit, known = attempt(**changes), mandate(**terms)
    assert object_to_date(debit, known, NOW + DAY - SECOND) == ""
    assert object_to_date(debit, known, NOW + DAY) == reason
