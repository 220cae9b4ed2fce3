"""Tells of a fault without its values. Libraries quote their input, which may be a payer's."""

import logging
import re
import traceback
from typing import Final

from asyncpg import PostgresError

from sparelane.runtime.faults import sql_state

_VALUES: Final = re.compile(r"""['"`(\[{\n].*""", re.DOTALL)
_IDS: Final = re.compile(r"\b[a-z]{2,12}_[0-9a-f]{24,32}\b")
# Of PostgreSQL's errors, only a data exception has a value in its message. The rest use DETAIL.
_DATA_EXCEPTION: Final = "22"


def describe(error: BaseException) -> str:
    """Its type, its words up to the first quote or bracket, and any of our ids after that."""
    text = str(error)
    if isinstance(error, PostgresError) and not sql_state(error).startswith(_DATA_EXCEPTION):
        text = text.partition("\n")[0]
    # Those of the network name only hosts and causes.
    elif not isinstance(error, OSError):
        text = _VALUES.sub(lambda cut: " ".join(["…", *_IDS.findall(cut[0])[:5]]), text)
    state = sql_state(error)
    return f"{type(error).__name__}{state and f' {state}'}: {text}"


def trace_of(error: BaseException) -> str:
    """A traceback of the error, and of those that it came from or holds."""
    parts, seen, waiting = [], set(), [error]
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen.add(id(each))
        parts.append("".join([*traceback.format_tb(each.__traceback__), describe(each)]))
        waiting += getattr(each, "exceptions", ())
        if cause := each.__cause__ or (None if each.__suppress_context__ else each.__context__):
            waiting.append(cause)
    return "\nWhich came from:\n".join(parts)


def message_of(record: logging.LogRecord) -> str:
    if record.name == "asyncio":
        # The lines after the first show the task, with its exception.
        return record.getMessage().partition("\n")[0]
    if not (record.args and isinstance(record.args, tuple)):
        return record.getMessage()
    shown = (describe(each) if isinstance(each, BaseException) else each for each in record.args)
    return str(record.msg) % tuple(shown)
