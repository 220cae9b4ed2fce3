"""`sparelane trace`: a payment's story across all services."""

from sparelane.messages import instant
from sparelane.money import dollars
from sparelane.reconciler.v1.reconciler_pb2 import Timeline, TraceRequest, TraceResponse
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client
from sparelane_cli.errors import Failure
from sparelane_cli.stack.ready import Ready
from sparelane_cli.text import print_columns, print_json, printable, sydney_time


async def read_trace(ready: Ready, reference: str) -> TraceResponse:
    client = Client(ready.grpc, ready.operator_key)
    # An argument can hold bytes that are not UTF-8, and a request cannot.
    request = TraceRequest(reference=reference.encode(errors="replace").decode())
    try:
        return await client.call(request, TraceResponse)
    except Refusal as refusal:
        if refusal.status == "UNAVAILABLE":
            raise Failure("A service did not answer. `sparelane status` shows which.") from None
        raise Failure(printable(refusal.detail)) from None
    finally:
        await client.close()


def print_trace(trace: TraceResponse, *, as_json: bool) -> None:
    if as_json:
        print_json({"timelines": list(map(_fields, trace.timelines)), "truncated": trace.truncated})
        return
    for place, timeline in enumerate(trace.timelines):
        if place:
            print()
        _print_timeline(timeline)
    if trace.truncated:
        print(f"\nOnly the first {len(trace.timelines)} are shown. Trace a bill's id for another.")


def _fields(timeline: Timeline) -> dict[str, object]:
    entries = [
        {
            "occurred_at": instant(entry.occurred_at),
            "service": entry.service,
            "type": entry.type,
            "about_id": entry.about_id,
            "state": entry.state,
            "reason": entry.reason,
            "amount_cents": entry.amount_cents if entry.HasField("amount_cents") else None,
            "trace_id": entry.trace_id,
        }
        for entry in timeline.data
    ]
    return {"subject_id": timeline.subject_id, "external_id": timeline.external_id, "data": entries}


def _print_timeline(timeline: Timeline) -> None:
    name = timeline.subject_id
    title = f"Bill {timeline.external_id} ({name})" if timeline.external_id else f"Payout {name}"
    print(printable(title))
    rows, last_time = [["TIME", "SERVICE", "EVENT", "AMOUNT", "REASON", "ABOUT"]], ""
    for entry in timeline.data:
        time = sydney_time(instant(entry.occurred_at))
        rows.append(
            [
                # Most events come in bursts, and the gaps between those are the story.
                "" if time == last_time else time,
                entry.service,
                entry.type,
                dollars(entry.amount_cents) if entry.HasField("amount_cents") else "",
                entry.reason,
                "" if entry.about_id == name else entry.about_id,
            ]
        )
        last_time = time
    print_columns(rows)
    if trace_ids := dict.fromkeys(entry.trace_id for entry in timeline.data if entry.trace_id):
        print("Trace ids:", *trace_ids)
