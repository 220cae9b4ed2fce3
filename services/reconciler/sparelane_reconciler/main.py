from functools import partial

from sparelane.provider.adapter import Reporting
from sparelane.provider.profiles import connect_providers
from sparelane.reconciler.v1 import reconciler_pb2 as pb
from sparelane.runtime.service import Service
from sparelane_reconciler import cases, casework, report, timelines, watches
from sparelane_reconciler.store import CASES, CHAPTERS, LINES, NOTES, READERS, WATCHES
from sparelane_reconciler.tracing import Tracer


def build(service: Service) -> None:
    service.history += [CHAPTERS, NOTES, LINES]

    # Its own log too: it raises cases as the others do, and they belong in timelines.
    for producer in "gateway", "bills", "attempts", "ledger", "payouts", "notifier", "reconciler":
        service.consume(
            producer,
            {
                ("",): partial(timelines.keep_events, producer),
                ("payment.unresolved", "payment.resolved"): watches.note_payments,
                ("case.raised", "case.cleared"): cases.note_concerns,
                ("correction.",): cases.note_corrections,
            },
        )
    service.timer(WATCHES, "check_at", watches.ask_for_look_ups)
    service.timer(CASES, "due_at", cases.act_on_due)
    casework.serve_casework(service)

    profiles = connect_providers(service).by_name.items()
    adapters = {name: adapter for name, adapter in profiles if isinstance(adapter, Reporting)}
    start_reading = partial(report.start_reading, adapters)
    service.on_start.append(partial(service.database.transact, start_reading))
    read_pages = partial(report.read_pages, adapters, service.client)
    service.timer(READERS, "read_at", report.store_pages, prepare=read_pages)

    tracer = Tracer(service.database, service.client)
    service.answer(pb.GetTimelineRequest, tracer.get_timeline)
    service.answer(pb.TraceRequest, tracer.trace)
    service.read(pb.ListReadLinesRequest, report.list_lines)
