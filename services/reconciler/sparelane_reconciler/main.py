from functools import partial

from sparelane.core.v1.recovery_pb2 import ReadKeptEventsRequest
from sparelane.provider.adapter import Reporting
from sparelane.provider.profiles import Providers, Rate, connect_providers
from sparelane.reconciler.v1 import reconciler_pb2 as pb
from sparelane.runtime import contracts
from sparelane.runtime.audit import check_guards
from sparelane.runtime.catalogue import types_of
from sparelane.runtime.consumer import ANY_TYPE
from sparelane.runtime.service import Service
from sparelane_reconciler import (
    cases,
    casework,
    closing,
    erasure,
    measures,
    report,
    report_checks,
    spells,
    strays,
    timelines,
    watches,
)
from sparelane_reconciler.bank.serve import serve_statements
from sparelane_reconciler.store import (
    AWAITED,
    CASES,
    CHAPTERS,
    LINES,
    READERS,
    STRAYS,
    WATCHES,
)
from sparelane_reconciler.tracing import Tracer


def build(service: Service) -> None:
    service.history += [CHAPTERS, LINES]
    service.audits.append(partial(check_guards, ["notes_are_kept", "notes_are_only_erased"]))
    service.erasers.append(partial(erasure.erase_notes, service.memory))

    # Its own log too: it raises cases as the others do, and they belong in timelines.
    for producer in "gateway", "bills", "attempts", "ledger", "payouts", "notifier", "reconciler":
        service.consume(
            producer,
            {
                (ANY_TYPE,): partial(timelines.keep_events, producer),
                ("payment.unresolved", "payment.resolved"): watches.note_payments,
                # After that, which locks out the timer that finds a payment overdue.
                spells.EVENTS: spells.note_payments,
                ("case.raised", "case.cleared"): cases.note_concerns,
                types_of("correction"): cases.note_corrections,
            },
        )
    kept = partial(timelines.read_kept, service.database)
    service.handlers[contracts.find(ReadKeptEventsRequest, service.name)] = kept
    service.timer(WATCHES, "check_at", watches.ask_for_look_ups)
    service.timer(CASES, "due_at", cases.act_on_due)
    casework.serve_casework(service)
    closing.serve_closing(service)

    providers = connect_providers(service)
    profiles = providers.by_name.items()
    measures.serve_measures(service, list(providers.by_name))
    adapters = {name: adapter for name, adapter in profiles if isinstance(adapter, Reporting)}
    start_reading = partial(report.start_reading, adapters)
    service.on_start.append(partial(service.database.transact, start_reading))
    read_pages = partial(report.read_pages, adapters, service.client)
    service.timer(READERS, "read_at", report.store_pages, prepare=read_pages)
    ask_again = partial(strays.ask_again, service.client)
    service.timer(STRAYS, "retry_at", strays.note_answers, prepare=ask_again)
    _check_reports(service, providers)
    serve_statements(service)

    tracer = Tracer(service.database, service.client)
    service.answer(pb.GetTimelineRequest, tracer.get_timeline)
    service.answer(pb.TraceRequest, tracer.trace)
    service.read(pb.ListReadLinesRequest, report.list_lines)


def _check_reports(service: Service, providers: Providers) -> None:
    rates: dict[tuple[str, str], Rate] = {
        (adapter.name, rail): rate
        for profile, adapter in providers.serving(None)
        for rail, rate in profile.fees.items()
    }
    if rates:
        service.consume(
            "attempts", {("attempt.settled",): partial(report_checks.check_fees, rates)}
        )
    endings = ("payment.arrived", "payment.reported", "payment.failed", "payment.returned")
    service.consume("payouts", {endings: report_checks.await_report})
    service.timer(AWAITED, "due_at", report_checks.note_unreported)
