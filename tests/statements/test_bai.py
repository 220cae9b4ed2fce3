from datetime import date

import pytest
from statement_files import DAY, OPENING, amounts, bai2, bai_file, lines, nai, read, summary

from sparelane.statements.model import End, StatementError

ACCOUNT = "03,123456789,,,,,/"


def test_an_account_has_its_balances_and_its_groups_day_and_currency():
    start, line, end, total = read(bai2([-250]))
    assert (start.format, start.account, start.currency) == ("bai2", "123456789", "AUD")
    assert (line.line_number, line.booking_date, line.amount_minor) == (4, DAY, -250)
    assert end == End(line_number=5, opening_minor=OPENING, closing_minor=OPENING - 250, as_of=DAY)
    assert total.control_totals_agree


@pytest.mark.parametrize(
    ("records", "value_date"),
    [
        (["16,195,500,,B1,R1,one, two/three/"], None),
        (["16,195,500,S,100,,400,B1,R1,one,", "88,two/three"], None),
        (["16,195,500,D,2,0,100,1/", "88,400,B1,R1/", "88,one, two/three"], None),
        (["16,195,500,V,270317,0900,B1,R1,one,\ntwo/three/"], date(2027, 3, 17)),
    ],
)
def test_funds_types_and_continuations_leave_the_fields_in_place(records, value_date):
    file = bai_file([ACCOUNT, *records], 500)
    (line,) = lines(file)
    assert (line.bank_reference, line.reference, line.text) == ("B1", "R1", "one, two/three")
    assert line.value_date == value_date
    assert summary(file).control_totals_agree


@pytest.mark.parametrize(
    ("sender", "code", "cents"),
    [
        ("BANK", 399, 5),
        ("BANK", 401, -5),
        ("BANK", 959, 5),
        ("BANK", 960, -5),
        ("NATAAU3M", 905, 5),
        ("NATAAU3M", 950, -5),
    ],
)
def test_the_type_code_gives_the_direction(sender, code, cents):
    assert amounts(bai_file([ACCOUNT, f"16,{code},5,,,/"], 5, sender=sender)) == [cents]


def test_a_reversal_is_marked():
    found = lines(bai_file([ACCOUNT, "16,552,5,,,/", "16,451,5,,,/"], 10))
    assert [(line.amount_minor, line.is_reversal) for line in found] == [(-5, True), (-5, False)]


@pytest.mark.parametrize(
    ("record", "total", "status"),
    [("16,890,,,,,Closed on Monday/", 0, 1), ("16,399,5,,,/", 5, 2), ("16,399,5,,,/", 5, 4)],
)
def test_notes_deletions_and_tests_are_not_money(record, total, status):
    found = summary(bai_file([ACCOUNT, record], total, status=status))
    assert (found.entries, found.unbooked, found.control_totals_agree) == (0, 1, True)


def test_nai_has_two_totals_and_a_trailing_minus():
    file = nai([700, -200])
    *_, end, total = read(file)
    assert (total.format, total.control_totals_agree, end.closing_minor) == ("nai", True, -500)
    wrong = summary(file.replace("99,525,1,9,400", "99,525,1,9,525"))
    assert [each.message for each in wrong.disagreements] == [
        "the file's control total B is 525, and the lines give 400"
    ]


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("399,5,", "399,6,", 5, "the account's control total is 5, and the lines give 6"),
        ("49,5,3", "49,5,4", 5, "the account's number of records is 4, and the lines give 3"),
        ("98,5,1", "98,5,2", 6, "the group's number of accounts is 2, and the lines give 1"),
        ("99,5,1", "99,4,1", 7, "the file's control total is 4, and the lines give 5"),
    ],
)
def test_one_fault_is_reported_once(old, new, line, message):
    (fault,) = summary(bai_file([ACCOUNT, "16,399,5,,,/"], 5).replace(old, new)).disagreements
    assert (fault.line_number, fault.message) == (line, message)


def test_files_may_be_joined_or_have_no_line_breaks():
    for file in (bai2([5]) + bai2([-7]), bai2([5, -7]).replace("\n", "")):
        assert (amounts(file), summary(file).control_totals_agree) == ([5, -7], True)


def test_a_payers_text_is_never_a_record():
    (line,) = lines(bai_file([ACCOUNT, "16,399,5,,,,rent/ 16,399,900,,,/"], 5))
    assert line.text == "rent/ 16,399,900"


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("16,399,5.00,,,/", "the amount '5.00' is not a whole number"),
        ("16,399,-5,,,/", "the amount is negative"),
        ("16,399,,,,/", "the transaction has no amount"),
        ("16,905,5,,,/", "the type code 905 is neither"),
        ("16,399,5,X,,/", "the funds type 'X'"),
        ("16,399,5,V,270230,,,/", "the date '270230'"),
        ("17,399,5,,,/", "'17,399,5,,,/' is not a BAI2 record"),
        (ACCOUNT, r"expected transaction \(16\) or account trailer"),
        pytest.param("16,399,5,,,/" + "\n88,more" * 20_000, "the record is continued", id="long"),
    ],
)
def test_a_faulty_record_names_its_line(record, cause):
    with pytest.raises(StatementError, match=f"line 4: {cause}"):
        read(bai_file([ACCOUNT, record], 5))


def test_a_file_that_a_spreadsheet_saved_is_named_as_such():
    resaved = "\n".join(line.lstrip("0") + ",," for line in bai2([5]).splitlines())
    with pytest.raises(StatementError, match="a spreadsheet has saved"):
        read(resaved)
