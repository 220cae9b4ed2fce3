"""Reads an uploaded bill run, as `sparelane bills import` does, in a process of its own.

A workbook can ask for any amount of memory, and the gateway must go on serving meanwhile.
"""

import asyncio
import os
import pickle
import resource
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Final

import msgspec

from sparelane.batches import batches
from sparelane.failure import Failure
from sparelane.files.bills import bill_form
from sparelane.files.records import Line, Skipped, read_lines
from sparelane.files.table import Table
from sparelane.files.totals import Expected
from sparelane.importing.spool import open_spool

ROWS_MAX: Final = 50_000
_MEMORY_BYTES_MAX: Final = 400 * 2**20
_SECONDS_MAX: Final = 60
# Messages call the file by its name.
_FILE: Final = Path("the file")
_INSTEAD: Final = "Split it, or use `sparelane bills import`."


class Options(msgspec.Struct):
    amend: bool
    # What the file calls a column, by name.
    titles: dict[str, str]


class Run(msgspec.Struct):
    header: list[str] = []
    unread: list[str] = []
    # Each is a pickled list of entries, to be unpacked in its turn.
    batches: list[bytes] = []
    failure: str = ""


async def read_run(content: bytes, options: Options) -> Run:
    """Raises Failure for a fault of the file as a whole."""
    with tempfile.TemporaryDirectory(prefix="sparelane-") as folder:
        await asyncio.to_thread((folder / _FILE).write_bytes, content)
        reader = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", __name__),
            cwd=folder,
            # It needs none of the gateway's secrets.
            env={name: value for name, value in os.environ.items() if name.startswith("PYTHON")},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
        )
        try:
            async with asyncio.timeout(_SECONDS_MAX):
                answer, _ = await reader.communicate(msgspec.json.encode(options))
        except TimeoutError:
            raise Failure(f"The file takes too long to read. {_INSTEAD}") from None
        finally:
            if reader.returncode is None:
                reader.kill()
                await reader.wait()
    if reader.returncode:
        raise Failure("The file is damaged, or takes too much memory to read. Save it as a CSV.")
    if (run := msgspec.msgpack.decode(answer, type=Run)).failure:
        raise Failure(run.failure)
    return run


def _read(options: Options) -> Run:
    form = bill_form(amend=options.amend)
    columns = replace(form.columns, titles=options.titles, how_to_name="under Column titles")
    table = Table(_FILE, columns)

    def as_text(line: Line) -> Line:
        return line if isinstance(line, Skipped) else replace(line, cells=table.as_text(line.cells))

    with open_spool(form) as spool:
        for lines in batches(read_lines(table, form, Expected())):
            spool.add(list(map(as_text, lines)))
            if spool.size > ROWS_MAX:
                raise Failure(f"The file has more than {ROWS_MAX:,} rows. {_INSTEAD}")
        return Run(table.header, table.unread, list(map(pickle.dumps, batches(spool.read()))))


def _main() -> None:
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES_MAX, _MEMORY_BYTES_MAX))
    try:
        run = _read(msgspec.json.decode(sys.stdin.buffer.read(), type=Options))
    except Failure as failure:
        run = Run(failure=str(failure))
    sys.stdout.buffer.write(msgspec.msgpack.encode(run))


if __name__ == "__main__":
    _main()
