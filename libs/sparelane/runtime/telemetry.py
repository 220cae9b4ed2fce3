"""Logs, metrics, and trace context that follows a payment through calls, events and timers."""

import logging
import os
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress

from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

# A recorded span costs as much as 15 rows.
SAMPLED_SHARE = 0.01
# All that a dead collector can cost a process, as it stops.
_LAST_EXPORT_MILLIS = 1000

_tracer = trace.get_tracer("sparelane")
_propagator = TraceContextTextMapPropagator()


def configure(service: str) -> None:
    logging.basicConfig(level="INFO", format=f"%(asctime)s %(levelname)s {service} %(message)s")
    sampler = (
        None if "OTEL_TRACES_SAMPLER" in os.environ else ParentBasedTraceIdRatio(SAMPLED_SHARE)
    )
    # Each replica's counters are a series of their own.
    resource = Resource({SERVICE_INSTANCE_ID: str(uuid.uuid4())}).merge(
        Resource.create({SERVICE_NAME: f"sparelane-{service}"})
    )
    provider = TracerProvider(sampler, resource)
    if _is_exported("TRACES"):
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    if _is_exported("METRICS"):
        from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        reader = PeriodicExportingMetricReader(OTLPMetricExporter())
        metrics.set_meter_provider(MeterProvider([reader], resource, shutdown_on_exit=False))


def _is_exported(signal: str) -> bool:
    endpoints = "OTEL_EXPORTER_OTLP_ENDPOINT", f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT"
    return any(map(os.getenv, endpoints)) and os.getenv(f"OTEL_{signal}_EXPORTER") != "none"


def send_last_metrics() -> None:
    if shut_down := getattr(metrics.get_meter_provider(), "shutdown", None):
        # The SDK raises a bare Exception when the time runs out.
        with suppress(Exception):
            shut_down(_LAST_EXPORT_MILLIS)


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
