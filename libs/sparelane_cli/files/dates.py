"""Dates as Australians write them: ISO, day first, or with the month's name."""

import re
from datetime import date

# Spelled out, because the calendar module's names follow the locale.
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), start=1)
    for spelling in (name, name[:3], name[:4])
}

_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
# With a zone, any time but midnight may fall on another day for the merchant.
_TIME = r"(?:[t, ]+(?:\d\d?:\d\d(?::[\d.]+)? ?(?:[ap]m)?|00:00:[0.]+ ?(?:z|[+-][\d:]+)))?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_ISO, _DAY_FIRST, *_OTHER_FORMS = (
    re.compile(_WEEKDAY + form + _TIME, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"{_DAY}[-/. ]+(?P<month>\d\d?)[-/. ]+{_YEAR}",
        rf"{_DAY}[-/. ]*(?:of )?(?P<month>[a-z]+)[-/., ]*{_YEAR}",
        rf"(?P<month>[a-z]+)[-/. ]+{_DAY}[-/, ]+(?P<year>\d{{4}})",
        r"(?P<year>20\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    )
)


def parse_date(text: str) -> date:
    """The date, or a ValueError that gives the cause and the fix."""
    text = " ".join(text.split())
    for form in (_ISO, _DAY_FIRST, *_OTHER_FORMS):
        if match := form.fullmatch(text):
            if found := _date(year=match["year"], month=match["month"], day=match["day"]):
                return found
            raise ValueError("is not a day in the calendar; correct it")
    if re.fullmatch(r"\d{5}(\.\d+)?", text):
        raise ValueError("is a spreadsheet's day number; format the column as dates")
    raise ValueError("is not a date; write it like 2027-03-25 or 25/03/2027")


def is_month_first(text: str) -> bool:
    """True of 03/25/2027, which is a date only when the month comes first."""
    day_first, month_first = _readings(text)
    return month_first is not None and day_first is None


def reads_both_ways(text: str) -> bool:
    """True of 03/04/2027, which is another date when the month comes first."""
    day_first, month_first = _readings(text)
    return day_first is not None and month_first not in (None, day_first)


def _readings(text: str) -> tuple[date | None, date | None]:
    match = _DAY_FIRST.fullmatch(" ".join(text.split()))
    if not match:
        return None, None
    first, second, year = match.group("day", "month", "year")
    return _date(year=year, month=second, day=first), _date(year=year, month=first, day=second)


def _date(*, year: str, month: str, day: str) -> date | None:
    century = 2000 if len(year) == 2 else 0
    try:
        return date(century + int(year), _MONTHS.get(month.lower()) or int(month), int(day))
    except ValueError:
        return None
