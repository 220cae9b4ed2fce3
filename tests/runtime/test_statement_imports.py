"""Which of a file's lines are new, and what a month's report says of its statements."""

from datetime import date
from functools import partial

import pytest
from samples import at
from statement_files import camt_document, camt_entry

from sparelane.reconciler.v1.periods_pb2 import ClosePeriodRequest
from sparelane.reconciler.v1.statements_pb2 import UploadStatementRequest
from sparelane.rows import replace
from sparelane.runtime.auth import ROOT
from sparelane.runtime.writes import Command
from sparelane_reconciler import closing
from sparelane_reconciler.bank import imports
from sparelane_reconciler.bank.records import Expected
from sparelane_reconciler.bank.store import EXPECTED, STATEMENTS

APRIL = at("2027-04-12T12:00+10:00")


@pytest.fixture
async def in_april(lab):
    transact = (await lab.service("reconciler")).database.transact

    async def then(work, tx):
        tx.now = APRIL
        return await work(tx)

    return lambda work: transact(partial(then, work))


async def step(statement_id, tx):
    await imports.work(tx, list((await STATEMENTS.by_id(tx, [statement_id])).values()))
    return (await STATEMENTS.by_id(tx, [statement_id]))[statement_id]


async def stored(in_april, content):
    """Its lines are stored, and not yet matched."""
    request = UploadStatementRequest(content=content.encode(), account="main", is_last=True)
    (sent,) = await in_april(lambda tx: imports.upload(tx, [Command(request, "", ROOT)]))
    statement = await in_april(partial(step, sent.id))
    assert statement.state == "MATCHING", statement.detail
    return statement


def row(balance, reference=""):
    return (
        f"Date,Amount,Description,Reference,Balance\n01/03/2027,42.42,Rent,{reference},{balance}\n"
    )


def entry(message, day, reference, cents=500):
    written = f"<DtTm>{day}</DtTm>" if "T" in day else f"<Dt>{day}</Dt>"
    text = camt_entry(cents, more=f"<AcctSvcrRef>{reference}</AcctSvcrRef>")
    return camt_document(text.replace("<Dt>2027-03-15</Dt>", written), message=message)


async def test_each_real_line_is_stored_once(in_april):
    files = [
        (row("142.42"), 1),
        (row("184.84"), 1),
        (row("184.84"), 0),
        (row("142.42"), 0),
        (row("300.00", "INV1").replace("42.42", "7.00"), 1),
        (row("307.00", "INV1").replace("42.42", "7.00"), 1),
        (row("307.00", "INV1").replace("42.42", "7.00"), 0),
        (entry("054", "2027-03-01T22:00:00Z", "B1"), 1),
        (entry("053", "2027-03-02", "B1"), 0),
        (entry("054", "2027-03-05", "B2"), 1),
        (entry("053", "2027-03-08", "B2"), 0),
        (entry("053", "2027-03-08", "B2"), 0),
        (entry("053", "2027-03-08", "B2", cents=501), 1),
        (entry("053", "2027-03-08", "B3"), 1),
        # A bank that uses its references again.
        (entry("053", "2027-03-09", "B3"), 1),
        (entry("053", "2027-03-11", "B2"), 1),
    ]
    found = [(await stored(in_april, content)).new_lines for content, _ in files]
    assert found == [new_lines for _, new_lines in files]


async def test_a_month_is_closed_with_the_faults_of_a_statement_that_came_after_it(in_april):
    missing = Expected(
        id="top_1",
        kind="top_up",
        amount_cents=900,
        reference="TOP1",
        clue="TOP1",
        day=date(2027, 3, 30),
        due_day=date(2027, 4, 2),
    )
    later = replace(missing, id="top_2", day=date(2027, 4, 1), due_day=date(2027, 4, 6))
    alike = replace(missing, id="top_3", amount_cents=300)
    await in_april(lambda tx: EXPECTED.insert(tx, [missing, later, alike]))
    statement = await stored(
        in_april,
        "Date,Amount\n01/03/2027,1.00\n30/03/2027,3.00\n31/03/2027,-20.00\n01/04/2027,50.00\n"
        "09/04/2027,60.00\n",
    )
    asked = Command(ClosePeriodRequest(period="2027-03"), "", ROOT), at("2027-03-01T12:00+11:00")
    close = partial(closing._freeze_all, asked=[asked])
    while statement.state == "MATCHING":
        assert (await in_april(close))[0].code == "STATEMENT_IMPORTING"
        statement = await in_april(partial(step, statement.id))

    (report,) = await in_april(close)
    assert [(each.kind, each.cases, each.amount_cents) for each in report.unreconciled] == [
        ("MATCH_SUGGESTED", 1, 300),
        ("NOT_AT_BANK", 1, 900),
        ("UNMATCHED_BANK_LINE", 2, 2100),
    ]
    (reach,) = report.statements
    assert (reach.account, reach.first_day, reach.last_day) == ("main", "2027-03-01", "2027-04-09")
