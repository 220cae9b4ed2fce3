import json
import logging

import asyncpg
import msgspec
import pytest

from sparelane.runtime import personal
from sparelane.runtime.contracts import RPCS, batch_field
from sparelane.runtime.logs import JsonLines
from sparelane.runtime.redaction import describe

NAME = "Zoë " + "Müller"
BILL = "bill_" + "0" * 24


def from_postgres(state, message, detail=""):
    return asyncpg.PostgresError.new({"C": state, "M": message, "D": detail})


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (KeyError(NAME), "KeyError: …"),
        (KeyError((NAME, BILL)), f"KeyError: … {BILL}"),
        (ValueError(f"invalid literal: {NAME!r}"), "ValueError: invalid literal: …"),
        (msgspec.ValidationError(f"Invalid value `{NAME}`"), "ValidationError: Invalid value …"),
        (
            from_postgres("23514", 'row violates "positive"', f"Failing row contains ({NAME})."),
            'CheckViolationError 23514: row violates "positive"',
        ),
        (
            from_postgres("22P02", f'invalid bigint: "{NAME}"'),
            "InvalidTextRepresentationError 22P02: invalid bigint: …",
        ),
        (
            OSError(111, "Refused ('db', 5432)"),
            "ConnectionRefusedError: [Errno 111] Refused ('db', 5432)",
        ),
    ],
)
def test_a_fault_is_told_without_its_values(error, told):
    assert describe(error) == told


def test_no_part_of_a_log_line_quotes_a_fault():
    error = ExceptionGroup("two", [KeyError(NAME), ValueError()])
    error.exceptions[1].__cause__ = IndexError([NAME])
    record = logging.LogRecord("a", 40, "", 0, "%s: %r", ("work", error), (None, error, None))

    line = json.loads(JsonLines("bills").format(record))

    assert NAME not in str(line)
    assert all(kind in line["exception"] for kind in ("KeyError", "ValueError", "IndexError"))


@pytest.mark.parametrize(
    "rpc",
    [r for r in RPCS if r.is_write and not batch_field(r.request)],
    ids=lambda r: r.descriptor.name,
)
def test_an_erasure_can_find_each_stored_answer_with_a_personal_field(rpc):
    fields = rpc.response.DESCRIPTOR.fields
    answer = rpc.response(
        **{f.name: "x" for f in fields if f.type == f.TYPE_STRING and not f.is_repeated}
    )
    cleared = rpc.response.FromString(answer.SerializeToString())
    personal.clear(cleared)

    assert bool(personal.about_id(rpc.request(), answer)) == (cleared != answer)
    assert not getattr(cleared, "customer_reference", "")
