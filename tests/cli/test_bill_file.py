from datetime import date, datetime

import openpyxl
import pytest

from sparelane.files import sheets
from sparelane.files.bills import bill_form
from sparelane.files.records import Record, read_file
from sparelane.files.table import Rejected
from sparelane_cli.errors import Failure

HEADER = "external_id,customer_reference,amount,due_date"
NAMES = HEADER.split(",")
FIRST = "A-1,007,1234.50,2027-03-04"
SECOND = "A-2,008,0.29,2027-03-25"
CLEAN = f"{HEADER}\n{FIRST}\n{SECOND}\n"
BILLS = [
    ("A-1", "007", 123450, date(2027, 3, 4), 1, ""),
    ("A-2", "008", 29, date(2027, 3, 25), 1, ""),
]


def read_bills(path):
    return list(read_file(path, bill_form()))


def bill(row, *values):
    names = "external_id", "customer_reference", "amount_cents", "due_date", "version"
    body = dict(zip((*names, "description"), values, strict=True))
    return Record(row, {name: value for name, value in body.items() if value})


@pytest.fixture
def csv_file(tmp_path):
    def write(content):
        path = tmp_path / "bills.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def xlsx_file(tmp_path):
    def write(**rows_by_sheet):
        workbook = openpyxl.Workbook()
        for name, rows in rows_by_sheet.items():
            sheet = workbook.create_sheet(name)
            sheet.sheet_state = "hidden" if name == "hidden" else "visible"
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "bills.xlsx")
        return tmp_path / "bills.xlsx"

    return write


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.strip(),
    "padding": CLEAN.replace(",", " ,\xa0"),
    "padded quotes": CLEAN.replace("1234.50", ' "$1,234.50" '),
    "guarded zeros": CLEAN.replace("007", '="007"'),
    "day first": CLEAN.replace("2027-03-04", "4/3/2027").replace("2027-03-25", "25/3/2027"),
    "header as words": CLEAN.replace(HEADER, "External ID,customer-reference,Amount (AUD),DueDate"),
    "wrapped header": CLEAN.replace("due_date", '"Due\ndate"'),
    "titles": "Bills; March, 2027\n\nAmount,1234.79\n" + CLEAN,
    "blank rows": f"{HEADER}\n\n{FIRST}\n  \n{SECOND}\n,,,\n",
    "trailing separators": f"{HEADER}\n{FIRST},\n{SECOND},\n",
    "short rows": f"{HEADER},version,description\n{FIRST}\n{SECOND},\n",
    "joined exports": f"{HEADER}\n{FIRST}\n\ufeff{HEADER}\n{SECOND}\n",
    "other columns, in another order": (
        "due_date,notes,amount,currency,customer_reference,external_id\n"
        '2027-03-04,12" pipe,1234.50,aud,007,A-1\n2027-03-25,,0.29,,008,A-2\n'
    ),
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_file_as_people_save_it_gives_the_clean_result(csv_file, content):
    assert [each.body for each in read_bills(csv_file(content))] == [
        bill(0, *b).body for b in BILLS
    ]


def test_rows_are_numbered_by_the_line_they_start_on(csv_file):
    text = "Unit 2, 14 High St,\nCarlton, VIC, 3053, Australia"
    path = csv_file(f'Title\n\n{HEADER},version,description\n{FIRST},3,"{text}"\n\n{SECOND}\n')
    assert read_bills(path) == [
        bill(4, "A-1", "007", 123450, date(2027, 3, 4), 3, text),
        bill(7, *BILLS[1]),
    ]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (",C,5,2027-03-04", "external_id '' is empty"),
        ("B,1.23E+11,5,2027-03-04", "customer_reference '1.23E+11' was turned into"),
        ("B,C,5,30/02/2027", "due_date '30/02/2027' is not a day in the calendar"),
        ("B,C,5,1999-12-31", "due_date '1999-12-31' is outside"),
        ("B,C,5,2100-01-01", "due_date '2100-01-01' is outside"),
        ("B,C,5", "due_date '' is not a date"),
        ("B,C,5,2027-03-04,0", "version '0' is not a whole number"),
        ("B,C,5,2027-03-04,1.5", "version '1.5' is not a whole number"),
        ("B,C,5,2027-03-04,1,a\0", "description 'a\\x00' holds a NUL"),
        pytest.param("B,C,5,2027-03-04,1," + "x" * 501, "longer than 500", id="long"),
        ("B,C,5,2027-03-04,1,,NZD", "currency 'NZD' is not AUD"),
        ("B,C,5,2027-03-04,1,Water, March,AUD", "has 8 cells and the header has 7"),
        ("TOTAL,,,", "is a total with no figure"),
        ("'-17,C,5,2027-03-04", "begins with an apostrophe"),
    ],
)
def test_bad_row_is_rejected_and_the_rest_go_on(csv_file, line, reason):
    path = csv_file(f"{HEADER},version,description,currency\n{FIRST}\n{line}\n{SECOND}\n")
    first, rejected, second = read_bills(path)
    assert (first, second) == (bill(2, *BILLS[0]), bill(4, *BILLS[1]))
    assert rejected.row == 3
    assert reason in rejected.reason


def test_values_at_their_limits_are_accepted(csv_file):
    path = csv_file(f"{HEADER},description\nB,Total,5,2000-01-01\nC,D,5,2099-12-31,{'x' * 500}\n")
    assert read_bills(path) == [
        bill(2, "B", "Total", 500, date(2000, 1, 1), 1, ""),
        bill(3, "C", "D", 500, date(2099, 12, 31), 1, "x" * 500),
    ]


@pytest.mark.parametrize("ending", ["1,234.50", "$1,234.50,", "1,234,", "12,50,", "1,234.50,note"])
def test_amount_split_at_its_comma_is_never_charged(csv_file, ending):
    path = csv_file(f"external_id,customer_reference,due_date,amount,notes\nB,C,4/3/27,{ending}\n")
    (rejected,) = read_bills(path)
    assert "split at its comma" in rejected.reason


def test_bill_above_the_header_is_reported(csv_file):
    assert read_bills(csv_file(f"{FIRST}\n{HEADER}\n{SECOND}\n")) == [
        Rejected(1, "the row is above the header; move the header up"),
        bill(3, *BILLS[1]),
    ]


def test_month_first_date_in_another_column_leaves_iso_dates_alone(csv_file):
    path = csv_file(f"{HEADER},issued\n{FIRST},02/25/2027\n")
    assert read_bills(path) == [bill(2, *BILLS[0])]


LONG = f"{HEADER},description\n" + f"{FIRST}\n" * 1000
REFUSED = {
    "is empty": " \n\n",
    "a header and no bills": f"{HEADER}\n",
    "has no header": f"{FIRST}\n",
    "row 1: the header lacks amount. It has .*'amount_cents'": CLEAN.replace("nt,", "nt_cents,"),
    "has amount twice": f"{HEADER},Amount\n{FIRST},5\n",
    "is not UTF-8": CLEAN.encode("utf-16"),
    'save it as "CSV UTF-8"': f"{LONG}{SECOND},Café\n".encode("cp1252"),
    "is damaged": b"PK\x03\x04 cut short",
    "row 1002: '03/25/2027' has the month first": f"{LONG}B,C,5,03/25/2027\n",
    "row 2: '2/25/27' has the month first": f"{HEADER},issued\n{FIRST},2/25/27\nB,C,5,3/4/27\n",
    "row 1002: a quote": f'{LONG}{FIRST},"Water\n{SECOND}\n',
    "row 2: a quote": f'{HEADER},notes\n{FIRST},"Water\n{SECOND},"Gas"\n',
    "row 3: a quote": f'{HEADER},notes\n\n{FIRST},"Water\n{SECOND},Pipe 12"\n',
    "row 4: a second table": f"{CLEAN}customer_reference,external_id,amount,due_date\n{FIRST}\n",
}


@pytest.mark.parametrize(("cause", "content"), REFUSED.items(), ids=list(REFUSED))
def test_faulty_file_is_refused_before_any_row(csv_file, cause, content):
    with pytest.raises(Failure, match=cause):
        read_bills(csv_file(content))


@pytest.mark.parametrize(("name", "cause"), [("absent.csv", "No such file"), (".", "is a folder")])
def test_path_that_is_no_file_is_refused(tmp_path, name, cause):
    with pytest.raises(Failure, match=cause):
        read_bills(tmp_path / name)


def test_size_limit_counts_a_workbook_unpacked(csv_file, xlsx_file, monkeypatch):
    monkeypatch.setattr(sheets, "SIZE_MB_MAX", 1)
    workbook = xlsx_file(bills=[NAMES, *[[f"{n}" + "x" * 30_000] for n in range(40)]])
    assert workbook.stat().st_size < 1_000_000
    for path in (workbook, csv_file(CLEAN + "\n" * 1_000_000)):
        with pytest.raises(Failure, match="limit of 1 MB"):
            read_bills(path)


def test_workbook_cells_keep_their_exact_values(xlsx_file):
    rows = [
        [],
        [None, *NAMES, "version"],
        [None, 1001, 123456789012345, 0.29, date(2027, 3, 4), 2],
        [None, "A-2", "007", 1234.56 - 1200, datetime.fromisoformat("2027-03-25T09:30")],
        [None, "A-3", "008", "$1,234.50", "4/3/2027"],
    ]
    path = xlsx_file(notes=[["Amount"]], bills=rows, hidden=rows)
    assert read_bills(path) == [
        bill(3, "1001", "123456789012345", 29, date(2027, 3, 4), 2, ""),
        bill(4, "A-2", "007", 3456, date(2027, 3, 25), 1, ""),
        bill(5, "A-3", "008", 123450, date(2027, 3, 4), 1, ""),
    ]


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ([1234567890123456789, "C", 5], "external_id '1.234568E+18' was turned into"),
        ([date(2027, 1, 2), "C", 5], "external_id '2027-01-02' was turned into"),
        (["B", "#N/A", 5], "customer_reference '#N/A' is a spreadsheet error"),
        (["B", "C", 12.3456], "amount '12.3456' has a fraction of a cent"),
        (["B", "C", True], "amount 'True' is not an amount"),
    ],
)
def test_workbook_cell_that_lost_its_meaning_is_rejected(xlsx_file, cells, reason):
    (rejected,) = read_bills(xlsx_file(bills=[NAMES, [*cells, date(2027, 3, 4)]]))
    assert reason in rejected.reason


def test_bills_on_two_sheets_are_refused(xlsx_file):
    rows = [NAMES, FIRST.split(",")]
    with pytest.raises(Failure, match="several sheets: 'march', 'april'"):
        read_bills(xlsx_file(march=rows, april=rows))
