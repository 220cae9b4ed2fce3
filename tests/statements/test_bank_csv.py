from datetime import date

import pytest
from statement_files import OPENING, amounts, bank_csv, lines, read, summary

from sparelane.statements.model import End, Start, StatementError

# Each has a credit of $1,200.00 on 14 March and a debit of $45.50 on the 15th.
LAYOUTS = {
    "unsigned debits": (
        "Transaction Date,Details,Account,Category,Debit,Credit,Balance,Original Description\n"
        '"15 Mar 2027","Power","Main","Bills","45.5","","1154.5","POWER"\n'
        '"14 Mar 2027","Rent","Main","Income","","1200","1200","RENT"\n'
    ),
    "signed debits": (
        "Date,Description,Credit,Debit,Balance\n"
        "14/03/2027,Rent,1200.00,0.00,1200.00\n15/03/2027,Power,,-45.50,1154.50\n"
    ),
    "titles and dollar signs": (
        '"Account History for Account:","Business - 123456789"\n"Current balance","$1,154.50"\n'
        '"15/03/2027","Power","-$45.50","$1,154.50"\n"14/03/2027","Rent","$1,200.00","$1,200.00"\n'
    ),
    "a total beside a foreign amount": (
        "Time,BSB / Account Number,Payee,Subtotal (AUD),Currency,Total (AUD),Settled Date\n"
        "2027-03-16T09:00:00+11:00,633-123 / 1,Held,-9.00,AUD,-9.00,\n"
        "2027-03-15T08:00:00+11:00,633-123 / 1,Power,-45.00,USD,-45.50,2027-03-15\n"
        "2027-03-14 00:10:00 +11:00,633-123 / 1,Rent,1200.00,AUD,1200.00,2027-03-14\n"
    ),
    "CR and DR": (
        "Date;Narrative;Amount;Balance\n14.03.27;Rent;1200,00 CR;10,00 CR\n"
        "15.03.27;Power;45,50 DR;35,50 DR\n"
    ),
    "a column for the side": (
        "Posted Date\tAmount\tType\n20270314\t1200.00\tCredit\n20270315\t45.50\tDebit\n"
    ),
    "bare, credit first": "14/03/2027,Rent,1200.00,,1200.00\n15/03/2027,Power,,45.50,1154.50\n",
    "no header, a reference first": (
        "14/03/2027,1001,Rent,1200.00,1200.00\n15/03/2027,1002,Power,-45.50,1154.50\n"
    ),
    "no header, uneven rows": '15/03/2027,"-45.50",Power\n14/03/2027,1200,Rent,A,,771,March\n',
    "balances, a total and a note": (
        "Date,Description,Debit,Credit,Balance\n13/03/2027,Opening Balance,,,0.00\n"
        '14/03/2027,"Rent\nfor March",,1200.00,1200.00\nDate,Description,Debit,Credit,Balance\n'
        "15/03/2027,Power,45.50,,1154.50\n,Total,45.50,1200.00,\nThank you for banking with us\n"
    ),
    "a dated total, and a payee that is none": (
        "Date,Description,Amount\n14/03/2027,Total Tools,1200.00\n15/03/2027,Power,-45.50\n"
        "31/03/2027,Total,1154.50\n"
    ),
    "statuses": (
        "Date,Amount,Status\n14/03/2027,1200.00,Completed\n15/03/2027,-45.50,CLEARED\n"
        "16/03/2027,7.00,Rejected\n17/03/2027,8.00,Processing\n"
    ),
    "pending rows": (
        "Date,Amount,Description,Balance,Status\n16/03/2027,-1.00,Tea,1153.50,Pending\n"
        "16/03/2027,-2.00,PENDING - Cake,,\n"
        "15/03/2027,-45.50,Power,1154.50,Posted\n14/03/2027,1200.00,Rent,1200.00,Posted\n"
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_columns_are_known_by_their_meaning(layout):
    found = {line.booking_date: line.amount_minor for line in lines(LAYOUTS[layout])}
    assert found == {date(2027, 3, 14): 120_000, date(2027, 3, 15): -4550}
    total = summary(LAYOUTS[layout])
    assert (total.entries, total.disagreements) == (2, ())


def test_a_title_names_the_account():
    assert {line.account for line in lines(LAYOUTS["titles and dollar signs"])} == {"123456789"}


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("newest_first", [True, False])
@pytest.mark.parametrize("days_apart", [0, 1])
def test_the_balance_is_followed_in_either_order(header, newest_first, days_apart):
    cents = [500, -120, -120, 9000, 35]
    file = bank_csv(cents, header=header, newest_first=newest_first, days_apart=days_apart)
    *_, end, total = read(file)
    assert (end.opening_minor, end.closing_minor) == (OPENING, OPENING + sum(cents))
    assert (total.entries, total.control_totals_agree) == (5, True)
    rows = file.splitlines(keepends=True)
    del rows[-3]
    (fault,) = summary("".join(rows)).disagreements
    assert fault.line_number == len(rows) - 1


def test_each_account_has_its_own_balance():
    items = read(
        "Bank Account,Date,Amount,Balance\n"
        "1,14/03/2027,5.00,5.00\n2,14/03/2027,7.00,107.00\n1,15/03/2027,-1.00,4.00\n"
    )
    assert [item.account for item in items if isinstance(item, Start)] == ["1", "2", "1"]
    ends = [(item.opening_minor, item.closing_minor) for item in items if isinstance(item, End)]
    assert ends == [(0, 500), (10_000, 10_700), (500, 400)]
    assert items[-1].control_totals_agree


def test_a_balance_on_only_some_rows_is_still_checked():
    file = "Date,Amount,Balance\n14/03/2027,1,1\n15/03/2027,2,\n15/03/2027,4,{}\n"
    assert [summary(file.format(n)).control_totals_agree for n in (7, 5)] == [True, False]


def test_a_debit_with_the_other_sign_is_money_coming_back():
    file = "Date,Debit,Credit\n14/03/2027,5.00,\n14/03/2027,6.00,\n15/03/2027,-5.00,\n"
    assert amounts(file) == [-500, -600, 500]


def test_a_stated_currency_has_its_own_minor_unit():
    file = "Date,Amount,Currency\n14/03/2027,1200,JPY\n14/03/2027,1.234,KWD\n"
    assert amounts(file) == [1200, 1234]


@pytest.mark.parametrize(
    ("file", "cents"),
    [
        ("01/03/2027,A,100.00,,900.00\n02/03/2027,B,50.00,,850.00\n", [-10_000, -5000]),
        ("01/03/2027,A,100.00,,900.00\n02/03/2027,B,100.00,,800.00\n", [-10_000, -10_000]),
        ("02/03/2027,A,,100.00,900.00\n01/03/2027,B,,100.00,800.00\n", [10_000, 10_000]),
        ("01/03/2027,A,+100.00,,900.00\n", [10_000]),
    ],
)
def test_a_column_beside_an_empty_one_takes_its_sign_from_the_balance(file, cents):
    assert (amounts(file), summary(file).disagreements) == (cents, ())


TYPED = "01/03/2027,100.00,Credit\n02/03/2027,50.00,Debit\n03/03/2027,5.00,Fee\n"
HEADER = "Date,Amount,Description\n"


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (HEADER + "03/25/2027,1.00,Rent\n", "line 2: the date '03/25/2027' has its month first"),
        (HEADER + ",1.00,Rent\n", "line 2: the date '' is not a date"),
        (HEADER + "14/03/2027,,Rent\n", "line 2: the row has neither an amount nor a balance"),
        (HEADER + "14/03/2027,1.234,Rent\n", "line 2: the amount '1.234' could mean"),
        (HEADER + "14/03/2027,1,234.50,Rent\n", "line 2: the row has 4 cells"),
        (HEADER + '14/03/2027,1.00,"Rent\n15/03/2027,2.00,Tea\n', "line 2: a quote"),
        ("14/03/2027,1.00,Rent\n" + HEADER, "line 1: the row is above the header"),
        (HEADER + "14/03/2027,1.00,Rent\nAmount,Date\n", "line 3: a second table"),
        ("Date,Amount,Amount\n14/03/2027,1,2\n", "line 1: two columns are both the amount"),
        ("Date,Amount,Type\n" + TYPED, "line 4: the amounts have no sign, and 'fee' is neither"),
        (TYPED, "line 3: the amounts have no sign, and 'fee' is neither"),
        pytest.param(
            "Date,Amount,Type\n" + "01/03/2027,5.00,Fee\n" * 200 + TYPED,
            "line 203: the amounts have no sign",
            id="a late debit",
        ),
        (HEADER + "14/03/2027,1.00,Rent\n31/03/2027,150.00,Total\n", "line 3: .*named as a total"),
        ("Date,Amount,Status\n14/03/2027,1.00,Reversed\n", "line 2: the status 'Reversed'"),
        ("01/03/2027,A,100.00,,900.00\n", "line 1: .*debits or credits"),
        ("01/03/2027,A,1.00,,9.00\n01/03/2027,B,1.00,,8.00\n", "line 1: .*debits or credits"),
        ("Date,Debit,Credit\n14/03/2027,1,2\n", "line 2: the row has both"),
        ("Date,Amount\n14/03/2027,1.00\n15/03/2027,12", "line 3: .*cut short"),
        ("14/03/2027,Rent,1.00,\n15/03/2027,Tea,,2.00\n", "line 1: the file has no header"),
        ("34/03/2027,1.00,Rent\n15/03/2027,2.00,Tea\n", "line 1: the date '34/03/2027'"),
        ("14/03/2027,1.O0,Rent,1.00\n15/03/2027,2.00,Tea,3.00\n", "line 1: the amount '1.O0'"),
        (
            "14/03/2027,2.00,Tea\n" * 2 + "15/03/2027,1,234.50,Rent\n",
            "line 3: .*split at its comma",
        ),
    ],
)
def test_a_row_that_could_be_misread_is_refused(file, cause):
    with pytest.raises(StatementError, match=cause):
        read(file)
