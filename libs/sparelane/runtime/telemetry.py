"""Logs, and trace context that follows a payment through calls, events and timers."""

import logging
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

# A recorded span costs as much as 15 rows.
SAMPLED_SHARE = 0.01

_tracer = trace.get_tracer("sparelane")
_propagator = TraceContextTextMapPropagator()


def configure(service: str) -> None:
    logging.basicConfig(level="INFO", format=f"%(asctime)s %(levelname)s {service} %(message)s")
    sampler = (
        None if "OTEL_TRACES_SAMPLER" in os.environ else ParentBasedTraceIdRatio(SAMPLED_SHARE)
    )
    provider = TracerProvider(sampler, Resource.create({SERVICE_NAME: f"sparelane-{service}"}))
    if os.environ.keys() & {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"}:
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def serving(name: str, headers: Mapping[str, str]) -> AbstractContextManager[trace.Span]:
    """A span for an incoming call, in the caller's trace."""
    parent = _propagator.extract(headers)
    # An error's text may quote the caller's input.
    return _tracer.start_as_current_span(
        name, parent, trace.SpanKind.SERVER, record_exception=False, set_status_on_exception=False
    )


def current_traceparent(span: trace.Span | None = None) -> str:
    carrier: dict[str, str] = {}
    _propagator.inject(carrier, trace.set_span_in_context(span) if span else None)
    return carrier.get("traceparent", "")


def new_trace(name: str) -> str:
    """For work that no one request caused."""
    span = _tracer.start_span(name, Context())
    span.end()
    return current_traceparent(span)


def mark(traceparent: str, name: str, subject_id: str) -> str:
    """Records one step of a sampled trace, and returns the context for what follows from it."""
    if not traceparent or not int(traceparent[-2:], 16) & trace.TraceFlags.SAMPLED:
        return traceparent
    parent = _propagator.extract({"traceparent": traceparent})
    span = _tracer.start_span(name, parent, attributes={"sparelane.subject_id": subject_id})
    span.end()
    return current_traceparent(span)


def trace_id(traceparent: str) -> str:
    return traceparent[3:35]
