"""What all kinds of file share, and the kinds other than bills."""

import csv
from contextlib import closing
from dataclasses import replace
from datetime import date, datetime
from zoneinfo import ZoneInfo

import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from sparelane.files.bills import bill_form
from sparelane.files.customers import CUSTOMER_FORM
from sparelane.files.dates import parse_time
from sparelane.files.mandates import mandate_form
from sparelane.files.payments import PAYMENT_FORM
from sparelane.files.records import Record, Skipped, read_lines
from sparelane.files.rejects import Rejects
from sparelane.files.table import Rejected, Table
from sparelane.files.totals import Expected
from sparelane.formulas import guard, unguard
from sparelane_cli.errors import Failure

PERTH = ZoneInfo("Australia/Perth")
BILLS, MANDATES = bill_form(), mandate_form(PERTH)
HEADER = "external_id,customer_reference,amount,due_date"
MANDATE = "customer_reference,max_amount,rail,token,consent_date,consent_evidence"
TRIGGERS = ("=", "+", "-", "@", "\t", "\r")


@pytest.fixture
def write(tmp_path):
    def write(*lines):
        (tmp_path / "in.csv").write_text("\n".join(lines))
        return tmp_path / "in.csv"

    return write


def table(path, form=BILLS, **titles):
    return Table(path, replace(form.columns, titles=titles))


def read(path, form=BILLS, rows=None, cents=None, **titles):
    return list(read_lines(table(path, form, **titles), form, Expected(rows, cents)))


def test_named_column_wins_over_the_usual_one_and_over_a_near_miss(write):
    path = write("Invoice;Invoice #;Amount;Owing;DUE DATE;Account", "x;A-1;9.00;5.00;4/3/27;007")
    (bill,) = read(path, external_id="Invoice #", amount="owing", customer_reference="Account")
    assert list(bill.body.values()) == ["A-1", "007", 500, date(2027, 3, 4), 1]


def test_one_column_can_serve_twice(write):
    (customer,) = read(write("Account", "007"), CUSTOMER_FORM, reference="Account", name="Account")
    assert customer.body == {"reference": "007", "name": "007"}


@pytest.mark.parametrize(
    ("titles", "cause"),
    [
        ({}, "has no header with external_id"),
        ({"invoice": "No"}, "--column names 'invoice'"),
        ({"external_id": "No"}, "lacks customer_reference, amount, due_date"),
        ({"external_id": "No", "description": "Memo"}, r"'Memo' \(for description\)"),
    ],
)
def test_column_that_is_not_found_names_those_that_are(write, titles, cause):
    with pytest.raises(Failure, match=f"{cause}.* 'No', 'Who', 'Owing', 'By'"):
        read(write("March", "No;Who;Owing;By", "A;C;5;4/3/27"), **titles)


ROWS = "A,C,10.00,2027-03-04", "B,C,(2.50),2027-03-04", "D,C,5.00,never"


@pytest.mark.parametrize(
    "lines",
    [
        [*ROWS, "Total,,12.50,"],
        [*ROWS, ",Grand total:,$12.50,"],
        [*ROWS, "TOTAL,3,12.50,2027-03-04"],
        [*ROWS, "Total (3 bills),,12.50,"],
        [*ROWS, ",,12.50,"],
        [*ROWS, "Total,3 bills,,"],
        ["Total,,12.50,", *ROWS],
        [ROWS[0], "Subtotal,,10,", *ROWS[1:], "Subtotal,,2.50,", "Total,,12.50,"],
    ],
)
def test_totals_that_agree_count_every_row_and_are_no_rejection(write, lines):
    found = read(write(HEADER, *lines), rows=3, cents=1250)
    assert list(map(type, found)) == [Record, Skipped, Rejected]


@pytest.mark.parametrize(
    ("lines", "expected", "cause"),
    [
        ([], {"rows": 4}, "--expect-count is 4, and .* has 3 rows"),
        ([], {"cents": 1500}, r"--expect-total is \$15.00, .* come to \$12.50"),
        (["Total,,12.51,"], {}, r"total in row 5 is \$12.51"),
        (["Total,4,,"], {}, "total in row 5 is 4"),
        (["Subtotal,,12.50,", ROWS[0], "Grand total,,10.00,"], {}, "total in row 7"),
        (["E,C,lots,2027-03-04", "Total,,20,"], {}, "amount in row 5 cannot be read"),
    ],
)
def test_total_that_disagrees_refuses_the_file(write, lines, expected, cause):
    with pytest.raises(Failure, match=f"{cause}.* Nothing was imported"):
        read(write(HEADER, *ROWS, *lines), **expected)


@pytest.mark.parametrize(
    ("amount", "cents"),
    [("0", 0), ("$ -", 0), ("-5", -500), ("($1234.50)", -123450), ("5.00 CR", -500), ("5-", -500)],
)
def test_zero_or_credit_is_skipped_and_names_the_bill_that_it_corrects(write, amount, cents):
    (skipped,) = read(write(HEADER, f"A,C,{amount},"), bill_form(amend=True))
    assert skipped.cents == cents
    assert skipped.corrects.body == {"external_id": "A"}


def test_a_bill_may_name_its_mandate(write):
    rows = read(write(f"{HEADER},mandate_id", "A,C,1,2027-03-25,man_1", "B,C,1,2027-03-25,"))
    assert [row.body.get("mandate_id") for row in rows] == ["man_1", None]


def test_last4_is_four_digits_and_gets_its_zeros_back(write):
    rows = (f"C,1,card,ok,4/3/2021,Form,{last4}" for last4 in ("42", "4111111111114242"))
    short, whole = read(write(f"{MANDATE},last4", *rows), MANDATES)
    assert short.body["methods"] == [{"rail": "card", "token": "ok", "last4": "0042"}]
    assert "is not the last four digits" in whole.reason


@given(st.text("'=+-@\t\r\n a"))
@example(" \r")
def test_guard_is_safe_and_can_be_undone(cell):
    assert not guard(cell).lstrip(" ").startswith(TRIGGERS)
    assert unguard(guard(cell)) == cell


def reject_all(path, to=None, **titles):
    with closing(Rejects(table(path, **titles), to)) as rejects:
        for line in read(path, **titles):
            rejects.add(Rejected(line.row, "=why", line.cells))
    return rejects.path


def test_rejects_of_a_workbook_are_text_and_read_back_the_same(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["=No", *HEADER.split(",")[1:], "description", "Notes"])
    for text in "-17", "=x", "+61", "@a", "'plain", '="007"', 'a;"b", c':
        workbook.active.append([text, text, 5.5, date(2027, 3, 4), f"'{text}\nmore", "\t=1"])
    for row in workbook.active:
        row[0].data_type = row[1].data_type = "s"
    workbook.save(source := tmp_path / "in.xlsx")

    first = reject_all(source, external_id="=No")
    second = reject_all(first, external_id="=No")

    assert (first.name, second.name) == ("in.rejects.csv", "in.rejects-2.csv")
    originals = [(bill.body, bill.cells) for bill in read(source, external_id="=No")]
    assert [body["external_id"] for body, _ in originals][:2] == ["-17", "=x"]
    for path in first, second:
        assert [(bill.body, bill.cells) for bill in read(path, external_id="=No")] == originals
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.reader(file))
        assert rows[0][:3] == ["rejected_row", "rejected_reason", "'=No"]
        assert not [cell for row in rows for cell in row if cell.startswith(TRIGGERS)]


def test_row_that_is_not_corrected_is_rejected_again(write, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(HEADER.split(","))
    workbook.active.append([date(2027, 1, 2), "C", 5, date(2027, 3, 4)])
    workbook.save(tmp_path / "in.xlsx")
    text = write(HEADER, "A,C,1,234.50,2027-03-04", "B,C,5,2027-03-04,extra")
    for source, rows in (tmp_path / "in.xlsx", 1), (text, 2):
        assert list(map(type, read(reject_all(source)))) == [Rejected] * rows


def test_rejects_never_overwrite_the_input(write, tmp_path):
    source = write(HEADER, ROWS[2])
    (link := tmp_path / "link.csv").symlink_to(source)
    for path, cause in (link, "itself"), (tmp_path / "absent" / "r.csv", "Cannot write"):
        with pytest.raises(Failure, match=cause):
            reject_all(source, path)
    assert source.read_text() == f"{HEADER}\n{ROWS[2]}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4/3/2021", "2021-03-04T00:00+08:00"),
        ("4 Mar 2021, 12:05 am", "2021-03-04T00:05+08:00"),
        ("04/03/2021 2:30:15 PM", "2021-03-04T14:30:15+08:00"),
        ("2021-03-04T14:30:15.250Z", "2021-03-04T14:30:15+00:00"),
        ("2021-03-04 14:30 +1030", "2021-03-04T14:30+10:30"),
        ("4/3/21 14:30 AEDT", "2021-03-04T14:30+11:00"),
    ],
)
def test_time_is_the_merchants_unless_it_has_a_zone(text, expected):
    assert parse_time(text, PERTH) == datetime.fromisoformat(expected)


def test_derived_mandate_id_follows_the_customer_and_method_only(write):
    rows = "C,5,card,a,4/3/21,F", "C,9.00,CARD,a,5/3/21,G", "C,5,card,b,4/3/21,F"
    first, corrected, other = (m.body["external_id"] for m in read(write(MANDATE, *rows), MANDATES))
    assert first == corrected != other


@pytest.mark.parametrize(
    ("form", "lines", "reason"),
    [
        (MANDATES, [MANDATE, "C,5,cheque,t,4/3/21,F"], "rail 'cheque' is not one of"),
        (MANDATES, [MANDATE, "C,0,card,t,4/3/21,F"], "max_amount '0' is zero"),
        (MANDATES, [MANDATE, "C,5,card,t,4/3/21,"], "consent_evidence '' is empty"),
        (MANDATES, [MANDATE, "C,5,card,t,4/3/21 25:00,F"], "is not a time of day"),
        (MANDATES, [MANDATE, "C,5,card,t,4/3/21 9:00 EST,F"], "is not a date"),
        (MANDATES, [MANDATE, "C,5,card,t,4/3/98,F"], "write the year in full"),
        (MANDATES, [f"{MANDATE},backup_rail", "C,5,card,t,4/3/21,F,becs"], "backup_token ''"),
        (MANDATES, [f"{MANDATE},Status", "C,5,card,t,4/3/21,F,closed"], "state 'closed'"),
        (MANDATES, [f"{MANDATE},days_after_due", "C,5,card,t,4/3/21,F,366"], "0 to 365"),
        (CUSTOMER_FORM, ["reference,name", "7,#N/A"], "name '#N/A' is a spreadsheet error"),
        (CUSTOMER_FORM, ["reference,name,email", "7,N,a@b.au; c@d.au"], "not one email"),
        (PAYMENT_FORM, ["external_id,amount,reference", "A,5.00 CR,R"], "negative or a credit"),
        (bill_form(amend=True), [f"{HEADER},version", "A,C,5,4/3/27,2"], "amending numbers"),
    ],
)
def test_bad_row_is_rejected_with_its_cause(write, form, lines, reason):
    (rejected,) = read(write(*lines), form)
    assert reason in rejected.reason


def test_month_first_consent_refuses_the_file(write):
    with pytest.raises(Failure, match="month first"):
        read(write(MANDATE, "C,5,card,t,3/4/21,F", "D,5,card,u,3/25/21 9:30 AEST,F"), MANDATES)
