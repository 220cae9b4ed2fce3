"""A report's line that fits no payment leaves suspense when its other side arrives."""

from functools import partial

from sparelane.core.v1.core_pb2 import Concern, Events
from sparelane.messages import data_of
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.adapter import Report
from sparelane.runtime import log
from sparelane_ledger import report_lines
from sparelane_reconciler import report, strays
from sparelane_reconciler.store import READERS


def said(event_id, reference, cents, kind="charge", **more):
    given = {"provider": "sandbox", "state": "succeeded", "kind": kind, "net_cents": cents}
    return Observation(event_id=event_id, reference=reference, **given, **more)


async def test_a_late_payment_or_an_undoing_line_clears_suspense_and_its_case(lab):
    reconciler, ledger = await lab.service("reconciler"), await lab.service("ledger")
    transact = reconciler.database.transact
    await transact(partial(report.start_reading, ["sandbox"]))
    (reader,) = await transact(READERS.select)
    lines = [
        said("late", "ch_1", 100),
        said("wrong", "ch_2", 20),
        said("undo", "ch_2", -20),
        said("left", "ch_3", 3),
        said("sweep", "swp_1", -50, "sweep", swept={"gross_cents": 104}),
    ]
    page = report.Page(reader, Report(lines, "5", True), ["unmatched"] * len(lines))
    await transact(lambda tx: report.store_pages(tx, [page]))
    answers = [strays.Answer("sandbox/late", True), strays.Answer("sandbox/left", False)]
    for _ in range(2):
        await transact(lambda tx: strays.note_answers(tx, answers))

    entries = await transact(lambda tx: log.read(tx.db, after=0, limit=100))
    events = [event for entry in entries for event in Events.FromString(entry.events).events]
    is_open = {}
    for event in (each for each in events if each.type.startswith("case.")):
        concern = data_of(event, Concern)
        is_open[concern.kind, concern.about_id] = event.type == "case.raised"
    assert {name for name, state in is_open.items() if state} == {
        ("UNMATCHED_MONEY", "sandbox/left"),
        ("SWEEP_DIFFERS", "sandbox/sweep"),
    }
    booked = [each for each in events if each.type.startswith(("report.", "line."))]
    await ledger.database.transact(lambda tx: report_lines.book_lines(tx, booked))
    balances = await lab.query(ledger, "SELECT account, balance_cents FROM balances")
    assert dict(balances) == {"provider_balance": -47, "suspense": -3, "bank": 50}
