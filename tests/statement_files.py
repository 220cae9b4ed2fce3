"""Bank statements for tests, written from a list of signed cents."""

import io
from datetime import date, timedelta

from sparelane.statements.model import Line
from sparelane.statements.read import read_statement

OPENING = 100_000
DAY = date(2027, 3, 15)


def read(content):
    data = content.encode() if isinstance(content, str) else content
    return list(read_statement(io.BytesIO(data)))


def summary(content):
    return read(content)[-1]


def lines(content):
    return [item for item in read(content) if isinstance(item, Line)]


def amounts(content):
    return [line.amount_minor for line in lines(content)]


def decimal(cents):
    return f"{'-' if cents < 0 else ''}{abs(cents) // 100}.{abs(cents) % 100:02}"


def camt_amount(cents):
    side = "DBIT" if cents < 0 else "CRDT"
    return f'<Amt Ccy="AUD">{decimal(abs(cents))}</Amt><CdtDbtInd>{side}</CdtDbtInd>'


def camt_balance(code, cents):
    kind = f"<Tp><CdOrPrtry><Cd>{code}</Cd></CdOrPrtry></Tp>"
    return f"<Bal>{kind}{camt_amount(cents)}<Dt><Dt>{DAY}</Dt></Dt></Bal>\n"


def camt_entry(cents, *, version=2, status="BOOK", more=""):
    status = status if version < 7 else f"<Cd>{status}</Cd>"
    day = f"<BookgDt><Dt>{DAY}</Dt></BookgDt>"
    return f"<Ntry>{camt_amount(cents)}<Sts>{status}</Sts>{day}{more}</Ntry>\n"


def camt_document(body, *, version=2, message="053"):
    outer, inner = {
        "053": ("BkToCstmrStmt", "Stmt"),
        "054": ("BkToCstmrDbtCdtNtfctn", "Ntfctn"),
    }[message]
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.{message}.001.{version:02}">\n'
        f"<{outer}><GrpHdr><MsgId>M1</MsgId></GrpHdr>\n"
        f"<{inner}><Id>S1</Id><Acct><Id><Othr><Id>123456789</Id></Othr></Id></Acct>\n"
        f"{body}</{inner}></{outer}></Document>\n"
    )


def camt(cents, *, version=2):
    balances = camt_balance("OPBD", OPENING) + camt_balance("CLBD", OPENING + sum(cents))
    more = "<AddtlNtryInf>Café rent</AddtlNtryInf>"
    entries = "".join(camt_entry(each, version=version, more=more) for each in cents)
    return camt_document(balances + entries, version=version)


def bai_file(records, total, *, sender="BANK", status=1):
    """One account, whose header is the first of `records`."""
    count = len(records)
    return "\n".join(
        [
            f"01,{sender},US,270316,0400,1,,,2/",
            f"02,US,{sender},{status},270315,,AUD,2/",
            *records,
            f"49,{total},{count + 1}/",
            f"98,{total},1,{count + 3}/",
            f"99,{total},1,{count + 5}/\n",
        ]
    )


def bai2(cents):
    closing = OPENING + sum(cents)
    details = [f"16,{699 if each < 0 else 399},{abs(each)},Z,B1,,Café rent/" for each in cents]
    header = f"03,123456789,,010,{OPENING},,,015,{closing},,/"
    return bai_file([header, *details], OPENING + closing + sum(map(abs, cents)))


def nai(cents):
    total = -500 + sum(map(abs, cents))
    return "\n".join(
        [
            "01,,US,270316,0400,1,78,78/",
            "02,US,NATAAU3M,1,270315,0000/",
            "03,123456789,AUD,015,500-,966/",
            "88,125/",
            *(f"16,{950 if each < 0 else 910},{abs(each)},0,0,Café rent/" for each in cents),
            f"49,{total + 125},{total}/",
            f"98,{total + 125},1,{total}/",
            f"99,{total + 125},1,{len(cents) + 7},{total}/\n",
        ]
    )


def direct_entry(cents, *, return_code=""):
    credits = sum(each for each in cents if each > 0)
    debits = credits - sum(cents)
    records = [f"0{'':17}01NAB{'':7}{'SPARELANE':26}123456{'BILLS':12}150327"]
    for each in cents:
        records.append(
            f"{2 if return_code else 1}062-000 11112222{return_code or ' '}"
            f"{13 if each < 0 else 50}{abs(each):010}{'Café Rent':32}{'INV-1':18}"
            f"083-047123456789{'SPARELANE':16}{0:08}"
        )
    totals = f"{abs(credits - debits):010}{credits:010}{debits:010}"
    records.append(f"7999-999{'':12}{totals}{'':24}{len(cents):06}")
    return "".join(f"{record:120}\n" for record in records)


def bank_csv(cents, *, header=True, newest_first=False, days_apart=1):
    balance, rows = OPENING, []
    for place, each in enumerate(cents):
        balance += each
        day = DAY + timedelta(days=place * days_apart)
        rows.append(f'{day:%d/%m/%Y},{decimal(each)},"Café rent",{decimal(balance)}\n')
    title = "Date,Amount,Description,Balance\n" if header else ""
    return title + "".join(reversed(rows) if newest_first else rows)


WRITERS = {
    "camt": camt,
    "camt-v08": lambda cents: camt(cents, version=8),
    "bai2": bai2,
    "nai": nai,
    "aba": direct_entry,
    "returns": lambda cents: direct_entry(cents, return_code="6"),
    "csv": bank_csv,
    "csv-bare": lambda cents: bank_csv(cents, header=False),
}
