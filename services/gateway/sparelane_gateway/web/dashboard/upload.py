"""A bill run: choose a file, see what would come of it, and then submit it.

The preview's form carries the file, so nothing is stored meanwhile and any replica can go on.
"""

import asyncio
import base64
import io
import pickle
import zlib
from contextlib import suppress
from itertools import islice
from typing import Final

from google.protobuf.message import Message
from starlette.datastructures import UploadFile
from starlette.responses import Response

from sparelane import json_shapes
from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.failure import Failure
from sparelane.files.records import Record
from sparelane.files.rejects import write_line
from sparelane.files.table import REJECT_COLUMNS, Rejected
from sparelane.importing.api import Json
from sparelane.importing.kinds import Bills
from sparelane.importing.outcome import Imported
from sparelane.importing.sending import send_batch
from sparelane.importing.spool import Item
from sparelane.refusal import Refusal
from sparelane.runtime.validation import invalid
from sparelane_gateway.web.dashboard.frame import pages
from sparelane_gateway.web.dashboard.run_reader import ROWS_MAX, Options, read_run
from sparelane_gateway.web.visit import Visit

_FILE_MB_MAX: Final = 10
_FILE_BYTES_MAX: Final = _FILE_MB_MAX * 2**20
# Room for such a file in base64.
_FORM_BYTES_MAX: Final = 15 * 2**20
_SHOWN_ROWS: Final = 10
_TITLES: Final = {
    "external_id": "Bill number",
    "customer_reference": "Customer reference",
    "amount": "Amount",
    "due_date": "Due date",
    "description": "Description",
}
_turns: Final = asyncio.Semaphore(1)


class _Api:
    """The two calls that importing bills makes, as the visitor."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    async def get(self, path: str, **query: str) -> Json:
        return await self._call(
            pb.ListBillsRequest(external_id=query["external_id"]), pb.ListBillsResponse
        )

    async def batch(self, path: str, kind: str, items: list[Json], **options: bool) -> list[Json]:
        own = {"merchant_id": self._visit.merchant_id}
        bills = [item | own | {"due_date": str(item["due_date"])} for item in items]
        asked = pb.BatchCreateBillsRequest(bills=bills, dry_run=options["dry_run"])
        return (await self._call(asked, pb.BillResults))["results"] if bills else []

    async def _call(self, request: Message, response: type[Message]) -> Json:
        try:
            answer = await self._visit.call(request, response)
        except Refusal as refusal:
            raise Failure(refusal.detail) from refusal
        written: Json = json_shapes.writer(response.DESCRIPTOR)(answer)
        return written


@pages.get("/bills/upload")
async def choose(visit: Visit) -> Response:
    visit.require("BILLING")
    return visit.render(
        "dashboard/upload.html", titles=_TITLES, rows_max=ROWS_MAX, mb_max=_FILE_MB_MAX
    )


@pages.post("/bills/upload", again=choose, bytes_max=_FORM_BYTES_MAX)
async def preview(visit: Visit) -> Response:
    if not isinstance(file := visit.form.get("file"), UploadFile):
        raise invalid(["file: choose one"])
    if len(content := await file.read()) > _FILE_BYTES_MAX:
        raise invalid([f"file: it is larger than {_FILE_MB_MAX} MB"])
    return await _run(visit, content, dry_run=True)


@pages.post("/bills/upload/submit", again=choose, bytes_max=_FORM_BYTES_MAX)
async def submit(visit: Visit) -> Response:
    return await _run(visit, _unpack(visit.field("content"), _FILE_BYTES_MAX), dry_run=False)


@pages.post("/bills/upload/rejects", bytes_max=_FORM_BYTES_MAX)
async def download_rejects(visit: Visit) -> Response:
    headers = {"Content-Disposition": 'attachment; filename="rejects.csv"'}
    content = _unpack(visit.field("content"), 4 * _FILE_BYTES_MAX)
    return Response(content, headers=headers, media_type="text/csv")


async def _run(visit: Visit, content: bytes, *, dry_run: bool) -> Response:
    visit.require("BILLING")
    kind = Bills(dry_run, amend=bool(visit.field("amend")), draft=bool(visit.field("draft")))
    titles = {name: title for name in _TITLES if (title := visit.field(name))}
    imported, rejects = Imported(dry_run=dry_run), io.StringIO()
    first_rows: list[Record] = []
    try:
        async with _turns:
            run = await read_run(content, Options(kind.amend, titles))
        write_line(rejects, [*REJECT_COLUMNS, *run.header])
        for batch in map(pickle.loads, run.batches):
            left_out = await send_batch(_Api(visit), kind, batch, imported)
            for line in left_out:
                if isinstance(line, Rejected):
                    write_line(rejects, [str(line.row), line.reason, *line.cells])
            rows = {line.row for line in left_out}
            accepted = (e.record for e in batch if isinstance(e, Item) and e.record.row not in rows)
            first_rows += islice(accepted, _SHOWN_ROWS - len(first_rows))
    except Failure as failure:
        raise Refusal("INVALID_ARGUMENT", "IMPORT_FAILED", str(failure)) from None
    return visit.render(
        "dashboard/upload_result.html",
        imported=imported,
        first_rows=first_rows,
        unread=run.unread,
        content=await asyncio.to_thread(_pack, content) if dry_run else "",
        options={name: visit.field(name) for name in ("amend", "draft", *titles)},
        # The byte-order mark tells Excel that it is UTF-8.
        rejects=await asyncio.to_thread(_pack, rejects.getvalue().encode("utf-8-sig")),
    )


def _pack(content: bytes) -> str:
    return base64.urlsafe_b64encode(zlib.compress(content)).decode()


def _unpack(packed: str, bytes_max: int) -> bytes:
    unpacker = zlib.decompressobj()
    with suppress(ValueError, zlib.error):
        content = unpacker.decompress(base64.urlsafe_b64decode(packed), bytes_max + 1)
        if unpacker.eof:
            return content
    raise invalid(["file: it did not arrive whole, so choose it again"])
