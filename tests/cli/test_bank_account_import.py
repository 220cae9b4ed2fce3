"""Bank details in a file of mandates."""

import csv

import openpyxl
import pytest

from sparelane.calendar import SYDNEY
from sparelane.files.mandates import mandate_form
from sparelane.files.records import read_file
from sparelane.files.rejects import Rejects
from sparelane.files.table import Table
from sparelane.importing.spool import open_spool

FORM = mandate_form(SYDNEY)
HEADER = "customer_reference,max_amount,rail,account_name,bsb,account_number,consent_date,evidence"


def file_of(folder, *details):
    rows = [f"c{n},900,becs,{each},2027-01-01,Form" for n, each in enumerate(details)]
    (path := folder / "mandates.csv").write_text("\n".join([HEADER, *rows]))
    return path


@pytest.mark.parametrize("details", ["Ann,062000,00918273", 'Ann,062 000,="0091-8273"'])
def test_leading_zeros_are_kept(tmp_path, details):
    (record,) = read_file(file_of(tmp_path, details), FORM)
    account = {"bsb": "062000", "number": "00918273", "name": "Ann"}
    assert record.body["methods"] == [{"rail": "becs", "bank_account": account}]


@pytest.mark.parametrize(
    ("details", "cause"),
    [
        ("Ann,62000,918273", "bsb has lost its leading zero"),
        ("Ann,00918273,062-000", "bsb is not six digits"),
        ("Ann,062000,9182736450", "account_number is not 4 to 9 digits"),
        (",062000,918273", "account_name '' is empty"),
        ("Lee, Ann,062000,918273", "the row has 9 cells"),
        ("062000,0918273", "bsb is not six digits"),
    ],
)
def test_a_rejected_row_names_the_cause_and_leaves_its_number_out(tmp_path, details, cause):
    path = file_of(tmp_path, details)
    (rejected,) = read_file(path, FORM)
    rejects = Rejects(Table(path, FORM.columns), None)
    rejects.add(rejected)
    rejects.close()

    assert cause in rejected.reason
    kept = rejects.path.read_text()
    assert "918273" not in kept
    assert list(csv.reader(kept.splitlines()))[1][2] == "c0"


def test_a_workbook_that_stores_a_short_number_as_a_number_may_have_lost_zeros(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(HEADER.split(","))
    for number in 918273, "00918273", 918273645:
        book.active.append(["c", 900, "becs", "Ann", 733000, number, "2027-01-01", "Form"])
    book.save(path := tmp_path / "mandates.xlsx")

    doubtful, *sound = read_file(path, FORM)

    assert "may have lost zeros" in doubtful.reason
    numbers = [each.body["methods"][0]["bank_account"]["number"] for each in sound]
    assert numbers == ["00918273", "918273645"]


def test_neither_the_spool_nor_a_derived_id_gives_a_number_away(tmp_path):
    lines = list(read_file(file_of(tmp_path, "Ann,062000,918273645"), FORM))
    with open_spool(FORM) as spool:
        spool.add(lines)
        stored = [line for (line,) in spool._database.execute("SELECT line FROM lines")]
        assert [item.record for item in spool.read()] == lines
    assert [b"918273645" in line for line in stored] == [False]

    (other,) = read_file(file_of(tmp_path, "Ann,062000,111111645"), FORM)
    assert other.body["external_id"] == lines[0].body["external_id"]
