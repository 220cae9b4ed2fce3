"""A bank's side of a Direct Entry file. It shares no code with Sparelane's reader and writer."""

import re
from typing import NamedTuple

ALLOWED = re.compile(rb"[A-Za-z0-9 &',./+$!%()*#=:?\[\]_^@-]{120}")


def at(record, first, last):
    """Columns count from 1, as the banks' guides do."""
    return record[first - 1 : last]


class Item(NamedTuple):
    record: str
    bsb: str
    number: str
    code: str
    cents: int
    name: str
    reference: str


def accept(content):
    """The items of a file that passes a bank's checks."""
    *records, after = (content.encode() if isinstance(content, str) else content).split(b"\r\n")
    assert after == b""
    assert all(map(ALLOWED.fullmatch, records))
    first, *middle, last = (record.decode() for record in records)
    assert re.fullmatch(r"0 {17}01[A-Z]{3} {7}\S.{25}\d{6}.{12}\d{6} {40}", first)
    items = list(map(_item, middle))
    debits = sum(item.cents for item in items if item.code == "13")
    credits = sum(item.cents for item in items if item.code == "50")
    assert items
    assert last == _totals(credits, debits, len(items))
    assert len({item.reference for item in items}) == len(items)
    return items


def _item(r):
    assert re.fullmatch(r"1\d{3}-\d{3} *\d+ (13|50)", at(r, 1, 20))
    assert re.fullmatch(r"\d{3}-\d{3} *\d+", at(r, 81, 96))
    assert " " not in (at(r, 31, 31), at(r, 63, 63), at(r, 97, 97))
    assert at(r, 113, 120) == "00000000"
    name, reference = at(r, 31, 62).rstrip(), at(r, 63, 80).rstrip()
    return Item(
        r, at(r, 2, 8), at(r, 9, 17).lstrip(), at(r, 19, 20), int(at(r, 21, 30)), name, reference
    )


def _totals(credits, debits, count):
    amounts = "".join(str(n).zfill(10) for n in (abs(credits - debits), credits, debits))
    return ("7999-999".ljust(20) + amounts).ljust(74) + str(count).zfill(6).ljust(46)


def returns_file(*returned):
    """Of pairs of an item and its return code. The two accounts change places."""
    records = [
        f"2{at(item.record, 81, 96)}{code}{item.code}{item.cents:010}{item.name:32}"
        f"{item.reference:18}{item.bsb}{item.number:0>9}{at(item.record, 97, 112)}01123456"
        for item, code in returned
    ]
    debits = sum(item.cents for item, _ in returned if item.code == "13")
    credits = sum(item.cents for item, _ in returned) - debits
    header = f"0{'':17}01NAB{'':7}{'RETURNS':26}123456{'DE Returns':12}030227".ljust(120)
    return "".join(f"{r}\r\n" for r in (header, *records, _totals(credits, debits, len(records))))
