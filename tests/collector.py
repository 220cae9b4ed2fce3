"""What an OTLP receiver has been sent, in plain values."""

import asyncio
from types import SimpleNamespace


def plain(attributes):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in attributes}


def _records(collector, signal, name, field):
    """Each with the attributes of the process that sent it."""
    for request in collector.received[signal]:
        for process in getattr(request, f"resource_{name}"):
            resource = plain(process.resource.attributes)
            for scope in getattr(process, f"scope_{name}"):
                yield from ((resource, record) for record in getattr(scope, field))


def spans(collector, trace_id=None):
    return [
        SimpleNamespace(
            service=resource["service.name"].removeprefix("sparelane-"),
            name=span.name,
            trace_id=span.trace_id.hex(),
            id=span.span_id.hex(),
            parent_id=span.parent_span_id.hex(),
            links=[(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
            facts=plain(span.attributes),
        )
        for resource, span in _records(collector, "traces", "spans", "spans")
        if trace_id in (None, span.trace_id.hex())
    ]


def log_records(collector):
    return [record for _, record in _records(collector, "logs", "logs", "log_records")]


def total(collector, name, field="as_int", **wanted):
    """Over each process's latest points, as a dashboard would sum it."""
    latest = {
        resource["service.instance.id"]: getattr(metric, metric.WhichOneof("data")).data_points
        for resource, metric in _records(collector, "metrics", "metrics", "metrics")
        if metric.name == f"sparelane.{name}"
    }
    points = (point for own in latest.values() for point in own)
    return sum(getattr(p, field) for p in points if wanted.items() <= plain(p.attributes).items())


async def until_heard(collector, condition):
    async with asyncio.timeout(120):
        while not condition():
            collector.heard.clear()
            await collector.heard.wait()
