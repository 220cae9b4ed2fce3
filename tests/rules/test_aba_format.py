"""The Direct Entry layout, written and read."""

import json
import os
from datetime import date, time
from pathlib import Path

import pytest
from bank import accept, at, returns_file
from samples import at as instant

from sparelane.calendar import Calendar
from sparelane.files.direct_entry import Unreadable
from sparelane.provider.aba import reading, writing
from sparelane.provider.aba.file import processing_date
from sparelane.provider.bank_accounts import Details

SENDER = writing.Sender(
    "NAB", "301500", Details("083047", "1234567", "Société des Eaux de la Côte Est"), "Eaux"
)


def written(*names, cents=12_345):
    account = Details("062000", "0012345", "")
    details = [
        writing.detail(SENDER, writing.DEBIT, account._replace(name=name), cents, f"REF{n}")
        for n, name in enumerate(names)
    ]
    end = writing.trailer(credits_cents=0, debits_cents=cents * len(names), count=len(names))
    return "".join([writing.header(SENDER, "WATER", date(2027, 3, 9)), *details, end])


RETURNS = returns_file(*zip(accept(written("Ann", "Bob")), (6, 3), strict=True))
HEADER, FIRST, SECOND, END = RETURNS.splitlines()


def test_a_written_file_matches_the_layout_column_by_column():
    records = written("Zoë Müller").split("\r\n")
    layout = [
        {
            (1, 1): "0",
            (2, 18): "",
            (19, 20): "01",
            (21, 23): "NAB",
            (24, 30): "",
            (31, 56): "Societe des Eaux de la Cot",
            (57, 62): "301500",
            (63, 74): "WATER",
            (75, 80): "090327",
            (81, 120): "",
        },
        {
            (1, 1): "1",
            (2, 8): "062-000",
            (9, 17): "  0012345",
            (18, 18): "",
            (19, 20): "13",
            (21, 30): "0000012345",
            (31, 62): "Zoe Muller",
            (63, 80): "REF0",
            (81, 87): "083-047",
            (88, 96): "  1234567",
            (97, 112): "Eaux",
            (113, 120): "00000000",
        },
        {
            (1, 1): "7",
            (2, 8): "999-999",
            (9, 20): "",
            (21, 30): "0000012345",
            (31, 40): "0000000000",
            (41, 50): "0000012345",
            (51, 74): "",
            (75, 80): "000001",
            (81, 120): "",
        },
        {},
    ]
    assert list(map(len, records)) == [120, 120, 120, 0]
    for record, columns in zip(records, layout, strict=True):
        assert {span: at(record, *span).rstrip() for span in columns} == columns


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("Nguyễn Thị Đào", "Nguyen Thi Dao"),
        ("Jose\u0301 O\u2019Brien-Weiß", "Jose O'Brien-Weiss"),
        ("Мария Петрова", "Mariya Petrova"),
        ("王小明", "WangXiaoMing"),
        ("ß" * 40, "s" * 32),
        ("A" * 31 + " B", "A" * 31),
        ('  Line\r\n7999-999\t"break" <b>', "Line 7999-999 break b"),
        ("~ | ~", "ACCOUNT HOLDER"),
        ("\u200b\ue000", "ACCOUNT HOLDER"),
    ],
)
def test_any_name_fits_its_columns(name, shown):
    assert [item.name for item in accept(written(name))] == [shown]


def test_ten_digits_are_the_most_for_an_amount_and_for_a_total():
    assert accept(written("Ann", cents=9_999_999_999))[0].cents == 9_999_999_999
    for names, cents in (["Ann"], 10**10), (["Ann", "Bob"], 5 * 10**9), (["Ann"], -1):
        with pytest.raises(ValueError, match="ten digits"):
            written(*names, cents=cents)


@pytest.mark.skipif("SPARELANE_SAMPLES" not in os.environ, reason="The samples are not here.")
def test_public_samples_read_as_expected():
    folder = Path(os.environ["SPARELANE_SAMPLES"], "statements")
    expected = json.loads((folder / "expected.json").read_text())
    paths = [*folder.glob("aba/*"), *folder.glob("de-returns/*")]
    assert len(paths) >= 4
    for path in paths:
        file = reading.read(path.read_bytes().decode())
        found = (file.format, *reading.totals_of(file.entries), file.totals_agree)
        names = ("format", "credits_minor", "debits_minor", "entries", "control_totals_agree")
        assert found == tuple(expected[str(path.relative_to(folder))][name] for name in names)


def facts(text):
    entries = reading.read_returns(text).entries
    return [(e.reference, e.return_code, e.cents, e.is_debit, e.accounts[1]) for e in entries]


@pytest.mark.parametrize(
    "text",
    [
        RETURNS,
        RETURNS.replace("\r\n", "\n"),
        RETURNS.replace("\r\n", "\r"),
        RETURNS.replace("\r\n", "\r\r\n"),
        RETURNS.replace("\r\n", ""),
        RETURNS.replace("Ann", "Añn"),
        f"\ufeff{RETURNS}\x1a",
        f"\n{RETURNS}\nEnd-Of-File",
        "\n".join(line.rstrip() for line in RETURNS.splitlines()),
        "\n".join(f"{line}  " for line in RETURNS.splitlines()),
        "".join(reading.rebuild(HEADER, [entry]) for entry in reading.read(RETURNS).entries),
    ],
)
def test_returns_read_the_same_however_they_were_saved(text):
    assert facts(text) == [
        ("REF0", "6", 12_345, True, "062000 12345"),
        ("REF1", "3", 12_345, True, "062000 12345"),
    ]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([], "empty"),
        (["reference,code", "REF0,6"], "Line 1 is not a Direct Entry header"),
        ([FIRST, SECOND, END], "Line 1 is not a Direct Entry header"),
        ([HEADER, FIRST, SECOND], "cut short"),
        ([HEADER, FIRST, END], r"line 3 give 2 records, .* \$246.90 of debits, .* has 1 records"),
        ([HEADER, FIRST, SECOND.replace("0000012345", "0000012346", 1), END], r"\$246.91"),
        ([HEADER, FIRST, SECOND, END.replace("24690", "24691", 1)], "net total in line 4"),
        ([HEADER, FIRST.replace("Ann", "Anne"), SECOND, END], "Line 2 .* shifted"),
        ([HEADER, FIRST.replace("Ann", "An"), SECOND, END], "Line 2 .* shifted"),
        ([HEADER, FIRST, SECOND[:17] + " " + SECOND[18:], END], "Line 3 has no return code"),
        ([HEADER, FIRST, SECOND, END, FIRST], "Line 5 is not a Direct Entry header"),
        (written("Ann").splitlines(), "Line 2 is a payment"),
        ([RETURNS.encode("utf-16").decode(errors="replace")], "UTF-16"),
        (["\n" * reading.CHARACTERS_MAX, ""], "longer than the limit"),
    ],
)
def test_a_damaged_returns_file_is_refused_with_its_cause_and_no_account_number(lines, cause):
    with pytest.raises(Unreadable, match=cause) as refused:
        reading.read_returns("\n".join(lines))
    assert "12345" not in str(refused.value)


@pytest.mark.parametrize(
    ("now", "day"),
    [
        ("2027-03-25T16:59+11:00", "2027-03-25"),
        # Easter follows.
        ("2027-03-25T17:00+11:00", "2027-03-30"),
        ("2027-03-27T09:00+11:00", "2027-03-30"),
        ("2027-03-29T14:00Z", "2027-03-30"),
    ],
)
def test_a_file_is_dated_for_the_first_banking_day_that_it_can_make(now, day):
    assert str(processing_date(Calendar(), time(17), now=instant(now))) == day
