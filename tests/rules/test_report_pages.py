"""A report's next page is read while the owners hear the last."""

import asyncio
from types import SimpleNamespace

import pytest
from samples import NOW

from sparelane.payments.v1.payments_pb2 import Observation, ObserveResponse
from sparelane.provider.adapter import Report
from sparelane.refusal import Refusal
from sparelane_reconciler import report
from sparelane_reconciler.store import ReportReader

DOWN = Refusal("UNAVAILABLE", "DOWN", "It is down.")


async def read(read_report, call):
    adapters, reader = (
        {"p": SimpleNamespace(read_report=read_report)},
        ReportReader(provider="p", read_at=NOW),
    )
    (page,) = await report.read_pages(adapters, SimpleNamespace(call=call), [reader])
    return page


def page_after(cursor):
    number = int(cursor or 0) + 1
    return Report([Observation(kind="charge", event_id=str(number))], str(number), number == 5)


@pytest.mark.parametrize(
    ("most", "fails_after", "pages"), [(99, None, 5), (3, None, 3), (99, "2", 2)]
)
async def test_each_line_is_told_once_and_kept_with_its_verdict(
    monkeypatch, most, fails_after, pages
):
    monkeypatch.setattr(report, "_LINES_MAX", most)
    told = []

    async def read_report(cursor):
        if cursor == fails_after:
            raise DOWN
        return page_after(cursor)

    async def call(request, response, *, to):
        told.extend(ids := [each.event_id for each in request.observations])
        return ObserveResponse(verdicts=ids)

    _, whole, verdicts = await read(read_report, call)
    assert told == verdicts == [each.event_id for each in whole.lines] == list("12345"[:pages])
    assert (whole.cursor, whole.is_last) == (str(pages), pages == 5)


async def test_no_read_goes_on_after_an_owner_has_failed():
    began, reads = asyncio.Event(), []

    async def read_report(cursor):
        if cursor:
            reads.append(asyncio.current_task())
            began.set()
            await asyncio.Future()
        return page_after(cursor)

    async def call(request, response, *, to):
        await began.wait()
        raise DOWN

    with pytest.raises(Refusal):
        await read(read_report, call)
    assert [each.cancelling() for each in reads] == [1]
