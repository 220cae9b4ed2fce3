"""Dates as Australians write them: ISO, day first, or with the month's name."""

import re
from datetime import date, datetime, time, timedelta, tzinfo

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
_CLOCK = re.compile(
    r"""[t,\ ] (?P<hour>\d\d?) : (?P<minute>\d\d) (?: :(?P<second>\d\d) (?:\.\d+)? )?
        \ ?(?P<half>[ap]m)? \ ?(?P<zone> z | utc | gmt | a[ecw][sd]t | [+-]\d\d(?::?\d\d)? )? $""",
    re.IGNORECASE | re.ASCII | re.VERBOSE,
)
_OFFSETS = {
    **dict.fromkeys(("z", "utc", "gmt"), "+00"),
    **{"aest": "+10", "aedt": "+11", "acst": "+09:30", "acdt": "+10:30", "awst": "+08"},
}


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


def parse_time(text: str, zone: tzinfo, *, end_of_day: bool = False) -> datetime:
    """In `zone`, unless the text has its own. A date alone is that day's start, or its end."""
    day_text, clock = _split_clock(text)
    day = parse_date(day_text)
    if not 1971 <= day.year <= 2098:
        raise ValueError("is outside the years 1971 to 2098; correct it")
    if day.year > 2070 and str(day.year) not in text:
        raise ValueError("could be in either century; write the year in full")
    if not clock:
        return datetime.combine(day + timedelta(days=end_of_day), time(), zone)
    hour = int(clock["hour"])
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"].lower() == "pm" else 0)
    offset = (clock["zone"] or "").lower()
    try:
        at = time.fromisoformat(
            f"{hour:02}:{clock['minute']}:{clock['second'] or '00'}{_OFFSETS.get(offset, offset)}"
        )
    except ValueError:
        raise ValueError("is not a time of day; write it like 2027-03-25 14:30") from None
    return datetime.combine(day, at, at.tzinfo or zone)


def _split_clock(text: str) -> tuple[str, re.Match[str] | None]:
    text = " ".join(text.split())
    clock = _CLOCK.search(text) if ":" in text else None
    return (text[: clock.start()].rstrip(", ") if clock else text), clock


def is_month_first(text: str) -> bool:
    """True of 03/25/2027, which is a date only when the month comes first."""
    day_first, month_first = _readings(text)
    return month_first is not None and day_first is None


def reads_both_ways(text: str) -> bool:
    """True of 03/04/2027, which is another date when the month comes first."""
    day_first, month_first = _readings(text)
    return day_first is not None and month_first not in (None, day_first)


def _readings(text: str) -> tuple[date | None, date | None]:
    match = _DAY_FIRST.fullmatch(_split_clock(text)[0])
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
