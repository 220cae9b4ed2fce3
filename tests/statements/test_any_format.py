"""What holds for every format: as saved, cut short, damaged, large, and from the command line."""

import io
import json
import os
import random
import tracemalloc
from collections import deque
from functools import partial
from pathlib import Path

import pytest
from command_line import sparelane
from statement_files import (
    DAY,
    WRITERS,
    amounts,
    bai2,
    bank_csv,
    direct_entry,
    lines,
    read,
    summary,
)

from sparelane.statements.model import End, Line, Start, StatementError
from sparelane.statements.read import read_statement
from sparelane.statements.text import FILE_BYTES_MAX

CENTS = [123_456, -7_890, 501, -7_890, 20_000]
SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "ctrl-z": lambda text: text.encode() + b"\x1a",
}
NOISE = [*(bytes([each]) for each in b'0189,./-+"<>&\n \0\xff\x1a'), b"9" * 5000, "٣²".encode()]
every_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@every_format
def test_a_file_reads_the_same_however_it_was_saved(write):
    for name, save in SAVINGS.items():
        data = save(write(CENTS))
        assert amounts(data) == CENTS, name
        assert all(line.text.startswith("Café") for line in lines(data)), name
        assert summary(data).control_totals_agree, name


@every_format
def test_a_file_cut_anywhere_names_its_line_or_loses_nothing(write):
    text = write(CENTS[:3])
    for size in range(1, len(text), 3):
        cut = text[:size]
        try:
            *_, total = read(cut)
        except StatementError as error:
            refused = error
        else:
            if total.format == "bank-csv":
                # With no trailer, whole rows can go unnoticed, and a first row has no pattern.
                assert total.entries < 2 or amounts(cut) == CENTS[: total.entries], cut
            else:
                assert amounts(cut) == CENTS[:3], cut
            continue
        last = cut.count("\n") + 1
        assert refused.line_number in (last - 1, last), (cut, refused)


@every_format
def test_damage_gives_an_error_a_disagreement_or_the_same_money(write):
    whole, seeded = write(CENTS).encode(), random.Random(1)
    refusals = []
    for _ in range(500):
        at = seeded.randrange(len(whole))
        data = whole[:at] + seeded.choice([b"", *NOISE]) + whole[at + seeded.choice([0, 1, 1]) :]
        try:
            total = summary(data)
        except StatementError as error:
            refusals.append(error)
            continue
        if total.control_totals_agree:
            found = amounts(data)
            if total.format == "bank-csv":
                # No balance vouches for the oldest row's amount.
                assert (len(found), found[1:]) == (len(CENTS), CENTS[1:]), data
            else:
                # BAI2's totals leave out the direction, which is in the type code.
                same = abs if total.format in ("bai2", "nai") else int
                assert list(map(same, found)) == list(map(same, CENTS)), data
    assert refusals
    assert all(error.line_number and len(str(error)) < 300 for error in refusals)


@every_format
def test_shuffled_pieces_give_a_whole_result_or_an_error(write):
    whole, seeded = write(CENTS).encode(), random.Random(2)
    for _ in range(300):
        data = whole
        for _ in range(seeded.randint(1, 4)):
            at, source = seeded.randrange(len(data) + 1), seeded.randrange(len(whole))
            piece = seeded.choice([whole[source : source + seeded.randrange(150)], *NOISE])
            data = data[:at] + piece + data[at + seeded.randrange(40) :]
        try:
            *items, total = read(data)
        except StatementError:
            continue
        found = [item.amount_minor for item in items if isinstance(item, Line)]
        assert (len(found), sum(found)) == (total.entries, total.credits_minor - total.debits_minor)
        edges = [type(item) for item in items if not isinstance(item, Line)]
        assert edges == [Start, End] * (len(edges) // 2)


@pytest.mark.parametrize("name", ["camt", "bai2", "aba", "csv"])
def test_memory_does_not_grow_with_the_file(name):
    def peak_bytes(count):
        write = partial(bank_csv, days_apart=0) if name == "csv" else WRITERS[name]
        text = write([100, -100] * count)
        file = io.BytesIO(text.encode())
        deque(read_statement(file), maxlen=0)
        tracemalloc.start()
        try:
            deque(read_statement(file), maxlen=0)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Keeping the further 800 lines would take twice this.
    assert peak_bytes(600) - peak_bytes(200) < 70_000


def test_a_file_past_the_limit_is_refused_unread():
    class Huge(io.BytesIO):
        def seek(self, offset, whence=0):
            return FILE_BYTES_MAX + 1

    with pytest.raises(StatementError, match="larger than the limit of 2,000 MB"):
        next(read_statement(Huge()))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"PK\x03\x04", "workbook"),
        (b"%PDF-1.7", "PDF"),
        (b"Dear customer,\nhello", "line 1: this is not camt"),
        (b"<html></html>", "line 1: the XML holds no camt"),
        ("Date,Amount\n".encode("utf-16-le"), "line 1: .*UTF-16"),
        pytest.param(b"Date,Amount\n" + b"1" * 200_000, "line 2: .*longer than", id="long"),
    ],
)
def test_another_kind_of_file_is_named(data, cause):
    with pytest.raises(StatementError, match=cause):
        read(data)


def test_direct_entry_is_instructions_or_returns_and_not_a_statement():
    start, debit, _, total = read(direct_entry([-500]))
    assert (total.format, total.kind, start.account) == ("aba", "instructions", "083047 123456789")
    assert (debit.booking_date, debit.reference, debit.type_code) == (DAY, "INV-1", "13")
    start, returned, _, total = read(direct_entry([-500], return_code="6"))
    assert (start.format, total.kind, returned.return_code) == ("de-returns", "returns", "6")


async def test_the_command_reports_totals_disagreements_and_faults(tmp_path):
    file = tmp_path / "statement"
    file.write_text(bai2([500, -200]).replace("399,500", "399,501"))
    done = await sparelane("statements", "parse", file, "--json")
    expected = {
        "format": "bai2",
        "entries": 2,
        "credits_minor": 501,
        "debits_minor": 200,
        "currency": "AUD",
        "control_totals_agree": False,
    }
    assert done.status == 0
    assert done.json.items() >= expected.items()
    assert "line 6" in (await sparelane("statements", "parse", file)).stdout
    file.write_text(bai2([500]).partition("49,")[0])
    failed = await sparelane("statements", "parse", file, "--json")
    assert (failed.status, failed.stdout) == (1, "")
    assert "line 4: the file ends before its account trailer" in failed.stderr


@pytest.mark.skipif("SPARELANE_SAMPLES" not in os.environ, reason="The samples are not here.")
def test_public_samples_read_as_expected():
    folder = Path(os.environ["SPARELANE_SAMPLES"], "statements")
    samples = json.loads((folder / "expected.json").read_text())
    keys = (
        "format",
        "entries",
        "credits_minor",
        "debits_minor",
        "currency",
        "control_totals_agree",
    )
    assert samples
    for name, expected in samples.items():
        found = summary((folder / name).read_bytes())
        assert [getattr(found, key) for key in keys] == [expected[key] for key in keys], name
