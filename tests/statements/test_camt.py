from datetime import date

import pytest
from statement_files import (
    DAY,
    OPENING,
    amounts,
    camt,
    camt_amount,
    camt_balance,
    camt_document,
    camt_entry,
    lines,
    read,
    summary,
)

from sparelane.statements import camt_xml
from sparelane.statements.model import End, Start, StatementError, Transaction


@pytest.mark.parametrize("version", [2, 3, 4, 6, 7, 8, 10, 13])
def test_each_version_gives_the_same_statement(version):
    start, credit, debit, end, total = read(camt([1250, -300], version=version))
    assert start == Start(
        format="camt.053", line_number=4, account="123456789", currency="AUD", statement_id="S1"
    )
    assert (credit.amount_minor, credit.line_number, credit.booking_date) == (1250, 7, DAY)
    assert (debit.amount_minor, debit.text) == (-300, "Café rent")
    assert end == End(line_number=9, opening_minor=OPENING, closing_minor=OPENING + 950, as_of=DAY)
    assert total.control_totals_agree


def test_a_batch_is_one_line_with_its_transactions():
    details = "".join(
        f"<TxDtls><Refs><EndToEndId>{reference}</EndToEndId></Refs>{camt_amount(cents)}</TxDtls>"
        for reference, cents in [("E1", 700), ("NOTPROVIDED", -200)]
    )
    more = f"<NtryDtls><Btch><PmtInfId>RUN-9</PmtInfId></Btch>{details}</NtryDtls>"
    file = camt_document(camt_entry(500, version=8, more=more), version=8, message="054")
    (line,) = lines(file)
    assert (line.amount_minor, line.reference) == (500, "RUN-9")
    assert line.transactions == (
        Transaction(amount_minor=700, currency="AUD", reference="E1"),
        Transaction(amount_minor=-200, currency="AUD"),
    )
    assert (summary(file).kind, summary(file).control_totals_agree) == ("notification", None)


@pytest.mark.parametrize(
    ("time", "day"),
    [("22:00:00Z", 2), ("12:59:59Z", 1), ("23:00:00+11:00", 1), ("22:00:00", 1)],
)
def test_a_time_with_an_offset_is_booked_on_its_day_in_sydney(time, day):
    entry = camt_entry(500).replace("<Dt>2027-03-15</Dt>", f"<DtTm>2027-03-01T{time}</DtTm>")
    (line,) = lines(camt_document(entry, message="054"))
    assert line.booking_date == date(2027, 3, day)


def test_a_reversal_keeps_its_direction_references_and_reason():
    more = (
        "<RvslInd>true</RvslInd><ValDt><DtTm>2027-03-16T00:30:00+11:00</DtTm></ValDt>"
        "<AcctSvcrRef>B7</AcctSvcrRef><BkTxCd><Domn><Cd>PMNT</Cd><Fmly><Cd>IDDT</Cd>"
        "<SubFmlyCd>UPDD</SubFmlyCd></Fmly></Domn></BkTxCd><NtryDtls><TxDtls>"
        "<Refs><EndToEndId>E1</EndToEndId></Refs><RmtInf><Ustrd>Rent &amp; power</Ustrd></RmtInf>"
        "<RtrInf><Rsn><Cd>AM04</Cd></Rsn></RtrInf></TxDtls></NtryDtls>"
    )
    (line,) = lines(camt_document(camt_entry(-500, more=more)))
    assert (line.amount_minor, line.is_reversal, line.return_code) == (-500, True, "AM04")
    assert (line.bank_reference, line.reference, line.text) == ("B7", "E1", "Rent & power")
    assert (line.type_code, line.value_date) == ("PMNT/IDDT/UPDD", date(2027, 3, 16))


@pytest.mark.parametrize(("version", "status"), [(2, "PDNG"), (2, "INFO"), (8, "FUTR")])
def test_an_entry_that_is_not_booked_is_not_money(version, status):
    body = camt_balance("PRCD", 0) + camt_balance("CLBD", 100)
    body += camt_entry(100, version=version) + camt_entry(900, version=version, status=status)
    found = summary(camt_document(body, version=version))
    assert (found.entries, found.unbooked, found.credits_minor) == (1, 1, 100)
    assert found.control_totals_agree


@pytest.mark.parametrize(
    ("currency", "written", "minor"),
    [("JPY", "1200", 1200), ("KWD", "1.234", 1234), ("EUR", "8.85000", 885), ("AUD", ".5", 50)],
)
def test_a_currency_has_its_own_minor_unit(currency, written, minor):
    file = camt_document(camt_entry(100).replace('"AUD">1.00', f'"{currency}">{written}'))
    assert amounts(file) == [minor]


def test_currencies_are_totalled_apart():
    found = summary(camt_document(camt_entry(100) + camt_entry(-200).replace("AUD", "NZD")))
    assert found.currency is None
    assert [(t.currency, t.credits_minor, t.debits_minor) for t in found.totals] == [
        ("AUD", 100, 0),
        ("NZD", 0, 200),
    ]


@pytest.mark.parametrize(
    ("version", "figures", "faults"),
    [
        (2, "<NbOfNtries>2</NbOfNtries><Sum>4.00</Sum>", []),
        (2, "<NbOfNtries>3</NbOfNtries>", ["number of entries is 3, and the lines give 2"]),
        (2, "<Sum>4.01</Sum>", ["sum of entries is 4.01, and the lines give 4.00"]),
        (2, "<TtlNetNtryAmt>2</TtlNetNtryAmt><CdtDbtInd>DBIT</CdtDbtInd>", []),
        (
            4,
            "<TtlNetNtry><Amt>2.00</Amt><CdtDbtInd>CRDT</CdtDbtInd></TtlNetNtry>",
            ["net amount is 2.00, and the lines give -2.00"],
        ),
    ],
)
def test_the_transaction_summary_is_checked(version, figures, faults):
    body = f"<TxsSummry><TtlNtries>{figures}</TtlNtries></TxsSummry>"
    found = summary(camt_document(body + camt_entry(100) + camt_entry(-300), version=version))
    assert [each.message for each in found.disagreements] == [f"the summary's {f}" for f in faults]
    assert found.control_totals_agree is not bool(faults)


def test_a_page_rolls_forward_between_interim_balances():
    page = camt_balance("ITBD", -100) + camt_balance("ITBD", 400)
    assert summary(camt_document(page + camt_entry(500))).control_totals_agree
    (fault,) = summary(camt_document(page + camt_entry(501))).disagreements
    assert fault.line_number == 6
    assert fault.message == "the closing balance is 4.00, and the lines give 4.01"


def test_documents_are_read_within_an_envelope():
    document = camt([100]).partition("\n")[2]
    assert amounts(f"<Envelope><AppHdr/>{document}{document}</Envelope>") == [100, 100]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("<Document", '<!DOCTYPE a [<!ENTITY b "c">]><Document', "line 2: XML with a DOCTYPE"),
        ("<Document", "<!DOCTYPE a><Document", "line 2: XML with a DOCTYPE"),
        ("Café", "&b;", "line 7: .*undefined entity"),
        ("camt.053", "camt.052", "line 2: the Document is 'camt.052.001.02'"),
        (">1.00<", ">1e2<", "line 7: Amt '1e2' is not a decimal"),
        (">1.00<", ">1.001<", "line 7: .*more decimals than AUD"),
        (">1.00<", ">-1.00<", "line 7: .*negative"),
        ("<Sts>BOOK</Sts>", "", "line 7: the entry has no status"),
        ("<Sts>BOOK", "<Sts>BOKO", "line 7: Sts cannot be 'BOKO'"),
        ("<Sts>", camt_amount(5) + "<Sts>", "line 7: 'Amt' is repeated"),
        ("<BookgDt><Dt>2027-03-15", "<BookgDt><Dt>2027-02-30", "line 7: .*(date|Dt)"),
        ("Ntry>", "Entry>", "line 7: 'Entry' .* does not belong"),
        ("<MsgId>", "<Ntry/><MsgId>", "line 3: this Ntry is not directly within"),
        pytest.param("Café", "<a>" * 100, "line 7: .*nested", id="deep"),
        pytest.param("Café", "x" * 200_000, "line 7: .*longer than the limit", id="long"),
    ],
)
def test_a_faulty_document_names_its_line(old, new, cause):
    with pytest.raises(StatementError, match=cause):
        read(camt([100]).replace(old, new))


def test_an_entry_with_too_many_transactions_is_refused(monkeypatch):
    monkeypatch.setattr(camt_xml, "TRANSACTIONS_MAX", 3)

    def batches(size):
        return camt_document(camt_entry(1, more=f"<NtryDtls>{'<TxDtls/>' * size}</NtryDtls>") * 2)

    assert amounts(batches(3)) == [1, 1]
    with pytest.raises(StatementError, match="line 5: the entry is past the limit of 3 "):
        read(batches(4))
