from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparelane.files.amounts import AMOUNT_CENTS_MAX, parse_dollars
from sparelane.files.dates import parse_date
from sparelane.files.references import parse_reference


def cases(table):
    return [(text, expected) for expected, texts in table.items() for text in texts]


AMOUNTS = {
    1: ["0.01", ".01", "0.010"],
    29: ["0.29", "0,29"],
    1200: ["12", "12.0", "12.0000", "+12", "AUD 12.00", "12.00 aud", "A$12", "AU$ 12", "12.00 DR"],
    123400: ["1234", "$1,234", "1 234", "1,234.00", "1234.000"],
    123450: ["1234.5", "$1,234.50", "$ 1,234.50", "1.234,50", "1\u202f234,5", "1'234.50"],
    123456700: ["1,234,567", "1.234.567"],
    AMOUNT_CENTS_MAX: ["99,999,999.99"],
}
BAD_AMOUNTS = {
    "could mean thousands": ["1.234", "1,234", "12.000", "$1.234"],
    "has a fraction of a cent": ["0.001", "1234.505", "12.3456", "1,234.567"],
    "is zero": ["0", "0.00", "$0.00"],
    "credit": ["-12", "-$12.00", "$-12", "\u221212", "(12.00)", "$(12)", "12.00 CR", "12.00-"],
    "above the limit": ["100000000.00"],
    "too long": ["9" * 5000],
    "not an amount": [
        *["", "$", "NaN", "inf", "n/a", "1.23E+03", "1_000", "12c", "12%", "about 12"],
        *["US$12", "NZD 12", "€12", "12 50", "1,23.50", "1,234,50", "1234,500", "1.2.3", "12²"],
    ],
}
DATES = {
    date(2027, 3, 4): [
        *["2027-03-04", "2027/3/4", "20270304", "04/03/2027", "4/3/27", "04-03-2027", "4.3.2027"],
        *["4 Mar 2027", "04-MAR-27", "04Mar2027", "4th of March, 2027", "March 4, 2027"],
        *["Thursday, 4 March 2027", "4/03/2027 12:00:00 AM", "2027-03-04 23:59"],
        *["2027-03-04T00:00:00Z", "2027-03-04T00:00:00.000+10:00"],
    ],
    date(2027, 9, 30): ["30 Sept 2027"],
    date(2028, 2, 29): ["29/02/2028"],
}
BAD_DATES = {
    "not a day in the calendar": ["29/02/2027", "2027-13-01", "0/1/2027", "4 Marble 2027"],
    "day number": ["46450"],
    "not a date": ["", "4/3", "March 2027", "Mar-27", "soon", "2027-03-04T14:00:00Z"],
}
BAD_REFERENCES = {
    "is empty": [""],
    "longer than 200": ["x" * 201],
    "rounded number": ["1.23E+11", "1,23E+11", "1e+15", "1.23E11"],
    "spreadsheet error": ["#N/A", "#REF!", "#####"],
    "control character": ["A\nB", "A\tB"],
}


@pytest.mark.parametrize(("text", "cents"), cases(AMOUNTS))
def test_dollars_become_exact_cents(text, cents):
    assert parse_dollars(text) == cents


@given(st.integers(1, AMOUNT_CENTS_MAX))
def test_every_amount_survives_being_written(cents):
    dollars, rest = divmod(cents, 100)
    assert parse_dollars(f"${dollars:,}.{rest:02}") == cents
    assert parse_dollars(f"{dollars},{rest:02}") == cents


@pytest.mark.parametrize(("text", "cause"), cases(BAD_AMOUNTS), ids=lambda text: text[:20])
def test_doubtful_amount_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_dollars(text)


@pytest.mark.parametrize(("text", "expected"), cases(DATES))
def test_dates_are_iso_or_day_first(text, expected):
    assert parse_date(text) == expected


@pytest.mark.parametrize(("text", "cause"), cases(BAD_DATES))
def test_doubtful_date_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_date(text)


@pytest.mark.parametrize("text", ["00042", "12E3", "#1001", "1001.0", "x" * 200])
def test_reference_is_kept_as_written(text):
    assert parse_reference(text) == text


@pytest.mark.parametrize(("text", "cause"), cases(BAD_REFERENCES))
def test_damaged_reference_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_reference(text)
