"""`sparelane trace`: a payment's story across all services."""

from datetime import datetime
from pathlib import Path

import msgspec

from sparelane.client import Refused, Unanswered
from sparelane.client.models import Timeline, TraceResponse
from sparelane.money import dollars
from sparelane_cli.errors import Failure
from sparelane_cli.operating import run_as_operator
from sparelane_cli.rest import PROMPT
from sparelane_cli.text import print_columns, print_json, printable, sydney_time


def read_trace(data: Path, url: str | None, key: str | None, reference: str) -> TraceResponse:
    try:
        return run_as_operator(data, url, key, lambda api: api.trace(reference=reference), PROMPT)
    except Refused as refusal:
        if refusal.code not in ("PAYMENT_NOT_FOUND", "INVALID_FIELD"):
            raise
        raise Failure(printable(refusal.detail)) from None
    except Unanswered as error:
        raise Failure(f"{error}\n`sparelane status` shows what is down.") from None


def print_trace(trace: TraceResponse, *, as_json: bool) -> None:
    if as_json:
        print_json(msgspec.to_builtins(trace, builtin_types=[datetime]))
        return
    for place, timeline in enumerate(trace.timelines):
        if place:
            print()
        _print_timeline(timeline)
    if trace.truncated:
        print(f"\nOnly the first {len(trace.timelines)} are shown. Trace a bill's id for another.")


def _print_timeline(timeline: Timeline) -> None:
    name = timeline.subject_id
    title = f"Bill {timeline.external_id} ({name})" if timeline.external_id else f"Payout {name}"
    print(printable(title))
    rows, last_time = [["TIME", "SERVICE", "EVENT", "AMOUNT", "REASON", "ABOUT"]], ""
    for entry in timeline.data:
        time = sydney_time(entry.occurred_at)
        rows.append(
            [
                # Most events come in bursts, and the gaps between those are the story.
                "" if time == last_time else time,
                entry.service,
                entry.type,
                "" if entry.amount_cents is None else dollars(entry.amount_cents),
                entry.reason,
                "" if entry.about_id == name else entry.about_id,
            ]
        )
        last_time = time
    print_columns(rows)
    own, *others = dict.fromkeys(each.trace_id for each in timeline.data if each.trace_id) or [""]
    if own:
        print(
            printable(f"Trace id: {own}" + (f", linked to {', '.join(others)}" if others else ""))
        )
