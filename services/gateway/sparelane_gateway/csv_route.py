"""A report's route with `.csv` added: all its pages, streamed one at a time."""

import csv
import io
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Final

from pydantic import TypeAdapter
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from sparelane.formulas import guard
from sparelane.runtime.contracts import Rpc
from sparelane.runtime.service import Service
from sparelane_gateway import shapes
from sparelane_gateway.csv_layouts import LAYOUTS, Cells, Rows
from sparelane_gateway.rest import Route

_PAGE_ROWS: Final = 1000
_BROKEN: Final = "ERROR: this report broke off here and is incomplete. Download it again.\r\n"


class CsvRoute(Route):
    media_type = "text/csv"

    def __init__(self, service: Service, rpc: Rpc, path: str) -> None:
        super().__init__(service, rpc, "GET", f"{path}.csv")
        # A file is the whole report.
        left_out = (*self.path_fields, "limit", "cursor")
        self.input = TypeAdapter(shapes.request_shape(rpc.request.DESCRIPTOR, left_out))
        self._layout = LAYOUTS[rpc.request]

    async def respond(self, request: Request, key: str) -> Response:
        fields, _ = await self._read(request)
        rows = self._layout.rows(
            self._pages(self.rpc.request(**fields, **request.path_params), key)
        )
        # Before the status is sent, so that a refusal is an ordinary problem.
        start = f"{self._layout.mark}{self._layout.heading}\r\n{_text(await anext(rows))}"
        name = re.sub(r"[^A-Za-z0-9_.]+", "-", request.url.path.removeprefix("/v1/"))
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return StreamingResponse(_chunks(start, rows), 200, headers, self.media_type)

    async def _pages(self, request: Any, key: str) -> AsyncIterator[Any]:
        if hasattr(request, "limit"):
            request.limit = _PAGE_ROWS
        while True:
            yield (page := await self._call(request, key))
            if not (cursor := getattr(page, "next_cursor", "")):
                return
            request.cursor = cursor


async def _chunks(start: str, rows: Rows) -> AsyncIterator[str]:
    yield start
    try:
        async for page in rows:
            yield _text(page)
    except Exception:
        # The status has gone. A client may keep what it has, so the file itself must say so.
        yield _BROKEN
        raise


def _text(rows: Iterable[Cells]) -> str:
    out = io.StringIO()
    csv.writer(out).writerows([guard(c) if isinstance(c, str) else c for c in row] for row in rows)
    return out.getvalue()


def with_csv(service: Service, routes: Iterable[Route]) -> Iterator[Route]:
    for route in routes:
        yield route
        if route.rpc.request in LAYOUTS:
            yield CsvRoute(service, route.rpc, route.path)
