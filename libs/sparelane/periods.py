"""Accounting periods: calendar months in Sydney, named as 2027-03. Their names sort by time."""

from datetime import date, datetime

from sparelane.calendar import DAY, SYDNEY, at_hour


def period_at(time: datetime) -> str:
    return f"{time.astimezone(SYDNEY):%Y-%m}"


def starts_at(period: str) -> datetime:
    return at_hour(date.fromisoformat(f"{period}-01"), 0, SYDNEY)


def following(period: str) -> str:
    return period_at(starts_at(period) + 32 * DAY)


def ends_at(period: str) -> datetime:
    """The first instant that is not in it."""
    return starts_at(following(period))
