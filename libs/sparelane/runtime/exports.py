"""Sends traces, metrics and logs where the OTEL_* variables say, and serves Prometheus.

Each signal is exported by a thread of its own from a bounded queue, so no work waits for it.
"""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Final

from opentelemetry import metrics, trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from sparelane.runtime import logs
from sparelane.runtime.faults import log
from sparelane.runtime.settings import Environment, Misconfigured
from sparelane.runtime.telemetry import POLICY

# A recorded span costs as much as 15 rows.
SAMPLED_SHARE: Final = 0.01
# All that a dead collector can cost: a process that has finished its work waits this long.
LAST_EXPORT_SECONDS: Final = 1.0
# Every payment of an outage is traced, and the SDK's 2,048 would drop most of such a burst.
_QUEUED_SPANS_MAX: Final = 16_384

_PACKAGES: Final = {"grpc": "grpc", "http/protobuf": "http"}
_EXPORTERS: Final = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
    "LOGS": ("log_exporter", "OTLPLogExporter"),
}

Stop = Callable[[], object]


class MetricsSettings(Environment):
    metrics_listen: str = ""


@contextmanager
def exporting(service: str) -> Iterator[None]:
    lines = logging.StreamHandler()
    lines.setFormatter(logs.JsonLines(service))
    logging.basicConfig(level="INFO", handlers=[lines])
    # One line for an export that failed, and none for each of its tries.
    logging.getLogger("opentelemetry.exporter").setLevel("ERROR")
    # Each replica's counters are a series of their own.
    own = {"service.name": f"sparelane-{service}", "service.instance.id": str(uuid.uuid4())}
    resource = Resource.create(own).merge(OTELResourceDetector().detect())
    stops = [*_export_traces(resource), *_export_logs(resource), *_export_metrics(resource)]
    try:
        yield
    finally:
        _send_the_rest(stops)


def choose_exporter(signal: str) -> Any:
    """None unless there is an endpoint, or `otlp` is asked for by name."""

    def option(name: str) -> str:
        names = f"OTEL_EXPORTER_OTLP_{signal}_{name}", f"OTEL_EXPORTER_OTLP_{name}"
        return next(filter(None, map(os.getenv, names)), "").strip()

    chosen = os.getenv(f"OTEL_{signal}_EXPORTER", "").strip().lower()
    if chosen not in ("", "otlp", "none"):
        raise Misconfigured(f"OTEL_{signal}_EXPORTER must be otlp or none.")
    is_disabled = os.getenv("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if is_disabled or chosen == "none" or not (chosen or option("ENDPOINT")):
        return None
    if not (package := _PACKAGES.get(option("PROTOCOL") or "grpc")):
        raise Misconfigured("OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf.")
    module, name = _EXPORTERS[signal]
    return getattr(import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}"), name)()


def _export_traces(resource: Resource) -> Iterator[Stop]:
    exporter = choose_exporter("TRACES")
    # Unexported traces still have their ids, for logs and timelines.
    sampler = POLICY if exporter else sampling.ALWAYS_OFF
    provider = TracerProvider(sampler, resource, shutdown_on_exit=False, id_generator=POLICY)
    trace.set_tracer_provider(provider)
    if exporter:
        os.environ.setdefault("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
        os.environ.setdefault("OTEL_TRACES_SAMPLER_ARG", str(SAMPLED_SHARE))
        os.environ.setdefault("OTEL_BSP_MAX_QUEUE_SIZE", str(_QUEUED_SPANS_MAX))
        # The SDK's own reading of those variables.
        POLICY.usual = TracerProvider(resource=resource, shutdown_on_exit=False).sampler
        provider.add_span_processor(BatchSpanProcessor(exporter))
        yield provider.shutdown


def _export_logs(resource: Resource) -> Iterator[Stop]:
    if exporter := choose_exporter("LOGS"):
        from opentelemetry.sdk.logs import LoggerProvider
        from opentelemetry.sdk.logs.export import BatchLogRecordProcessor

        provider = LoggerProvider(resource, shutdown_on_exit=False)
        provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
        logging.getLogger().addHandler(logs.Exported(provider.get_logger("sparelane")))
        yield provider.shutdown


def _export_metrics(resource: Resource) -> Iterator[Stop]:
    exporter, address = choose_exporter("METRICS"), MetricsSettings().metrics_listen
    if exporter or address:
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

        readers = [_serve_prometheus(address)] if address else []
        readers += [PeriodicExportingMetricReader(exporter)] if exporter else []
        provider = MeterProvider(readers, resource, shutdown_on_exit=False)
        metrics.set_meter_provider(provider)
        yield provider.shutdown


def _serve_prometheus(address: str) -> Any:
    from opentelemetry.exporter.prometheus import PrometheusMetricReader
    from prometheus_client import start_http_server

    host, _, port = address.rpartition(":")
    try:
        server, _ = start_http_server(int(port), host.strip("[]"))
    except (ValueError, OverflowError, OSError) as error:
        raise Misconfigured(f"SPARELANE_METRICS_LISTEN is not a free host:port: {error}") from None
    log.info("metrics on %s:%d", host, server.server_port)
    return PrometheusMetricReader(scope_info_enabled=False)


def _send_the_rest(stops: list[Stop]) -> None:
    """The SDK would wait half a minute for each signal."""
    threads = [threading.Thread(target=stop, daemon=True) for stop in stops]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + LAST_EXPORT_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
