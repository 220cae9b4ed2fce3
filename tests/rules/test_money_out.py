"""How a refund is split and stopped, and when a merchant is paid."""

from datetime import date
from types import SimpleNamespace

import pytest
from samples import at

from sparelane.attempts.v1.attempts_pb2 import Charge
from sparelane.calendar import SYDNEY, Calendar
from sparelane.defaults import default_settings
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane_payouts.refund import beyond, split
from sparelane_payouts.timetable import next_payout_at


def part(attempt_id, cents, status, doubt=""):
    return SimpleNamespace(attempt_id=attempt_id, amount_cents=cents, status=status, doubt=doubt)


def charges(excess_of_first=0):
    return [
        Charge(attempt_id="last", refundable_cents=50),
        Charge(attempt_id="first", refundable_cents=100, excess_cents=excess_of_first),
    ]


@pytest.mark.parametrize(
    ("cents", "excess", "earlier", "draws"),
    [
        (50, 0, [], {"last": 50}),
        (150, 0, [], {"last": 50, "first": 100}),
        (151, 0, [], "ABOVE_REFUNDABLE"),
        (40, 30, [], {"last": 10, "first": 30}),
        (100, 0, [part("last", 50, "UNKNOWN")], {"first": 100}),
        (101, 0, [part("last", 50, "CREATED")], "ABOVE_REFUNDABLE"),
        (101, 0, [part("last", 50, "SUCCEEDED")], "ABOVE_REFUNDABLE"),
        (101, 0, [part("last", 50, "FAILED", doubt="succeeded")], "ABOVE_REFUNDABLE"),
        (
            150,
            0,
            [part("last", 50, "FAILED"), part("first", 9, "RETURNED")],
            {"last": 50, "first": 100},
        ),
    ],
)
def test_a_refund_draws_on_held_money_and_then_on_the_last_charge(cents, excess, earlier, draws):
    found = split(cents, charges(excess), earlier)

    assert draws == getattr(found, "code", None) or draws == {c.attempt_id: n for c, n in found}


@pytest.mark.parametrize(
    ("left", "stopped"), [(60, []), (59, [30]), (30, [30]), (29, [30, 20]), (0, [30, 20])]
)
def test_a_clawback_stops_the_newest_refunds_that_no_longer_fit(left, stopped):
    parts = [part("a", 10, "SUCCEEDED"), part("a", 20, "PENDING"), part("a", 30, "CREATED")]

    assert [each.amount_cents for each in beyond(left, parts)] == stopped


@pytest.mark.parametrize(
    ("changes", "after", "day"),
    [
        ({}, "2027-03-09T09:59+11:00", "2027-03-09"),
        ({}, "2027-03-09T10:00+11:00", "2027-03-10"),
        # Good Friday and Easter Monday are the 26th and the 29th.
        ({}, "2027-03-25T12:00+11:00", "2027-03-30"),
        ({"interval": "weekly", "weekday": 3}, "2027-03-10T10:00+11:00", "2027-03-17"),
        ({"interval": "weekly", "weekday": 5}, "2027-03-22T12:00+11:00", "2027-03-30"),
        ({"interval": "weekly", "weekday": 5}, "2027-03-28T12:00+11:00", "2027-03-30"),
        ({"interval": "weekly", "weekday": 5}, "2027-03-30T10:00+11:00", "2027-04-02"),
        ({"interval": "monthly", "day_of_month": 31}, "2027-04-02T12:00+11:00", "2027-04-30"),
        ({"interval": "monthly", "day_of_month": 31}, "2027-02-02T12:00+11:00", "2027-03-01"),
        ({"interval": "monthly", "day_of_month": 31}, "2027-03-01T10:00+11:00", "2027-03-31"),
        ({"interval": "manual"}, "2027-03-09T09:00+11:00", None),
        ({"paused": True}, "2027-03-09T09:00+11:00", None),
    ],
)
def test_the_next_scheduled_payout(changes, after, day):
    settings = default_settings()
    settings.MergeFrom(MerchantSettings(payouts=changes))
    found = next_payout_at(settings, Calendar(), after=at(after))

    local = found and found.astimezone(SYDNEY)
    assert (local and (local.date(), local.hour)) == (day and (date.fromisoformat(day), 10))
