from datetime import date, datetime
from types import SimpleNamespace

import pytest

from sparelane_attempts.agents.agent import Agent


@pytest.mark.parametrize(
    ("period", "at", "first_day"),
    [
        ("DAY", "2027-03-31T12:59:59Z", date(2027, 3, 31)),
        ("DAY", "2027-03-31T13:00:00Z", date(2027, 4, 1)),
        ("WEEK", "2027-01-03T12:59:59Z", date(2026, 12, 28)),
        ("WEEK", "2027-01-03T13:00:00Z", date(2027, 1, 4)),
        ("MONTH", "2027-03-31T12:59:59Z", date(2027, 3, 1)),
        ("QUARTER", "2027-03-31T12:59:59Z", date(2027, 1, 1)),
        ("QUARTER", "2027-03-31T13:00:00Z", date(2027, 4, 1)),
        ("YEAR", "2027-12-31T12:59:59Z", date(2027, 1, 1)),
        ("YEAR", "2027-12-31T13:00:00Z", date(2028, 1, 1)),
        ("TOTAL", "2030-01-01T00:00:00Z", date(1970, 1, 1)),
    ],
)
def test_a_period_turns_at_the_merchants_midnight(period, at, first_day):
    terms = SimpleNamespace(period=period, time_zone="Australia/Sydney")
    assert Agent.period_of(terms, datetime.fromisoformat(at)) == first_day
