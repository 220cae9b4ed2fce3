"""An OTLP receiver on loopback, which keeps what it is sent."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Final

import grpc
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces

from sparelane_cli.stack.ports import HOST

REQUESTS: Final[dict[str, Any]] = {
    "traces": traces.ExportTraceServiceRequest,
    "metrics": metrics.ExportMetricsServiceRequest,
    "logs": logs.ExportLogsServiceRequest,
}


class Collector:
    def __init__(self) -> None:
        self.server = grpc.aio.server()
        self.url = f"http://{HOST}:{self.server.add_insecure_port(f'{HOST}:0')}"
        self.received: dict[str, list[Any]] = {signal: [] for signal in REQUESTS}
        self.heard = asyncio.Event()
        for signal, request in REQUESTS.items():
            (service,) = request.DESCRIPTOR.file.services_by_name.values()
            export: Any = grpc.unary_unary_rpc_method_handler(partial(self._export, signal))
            handler = grpc.method_handlers_generic_handler(service.full_name, {"Export": export})
            self.server.add_generic_rpc_handlers([handler])

    def keep(self, signal: str, body: bytes) -> None:
        self.received[signal].append(REQUESTS[signal].FromString(body))
        self.heard.set()

    def count_spans(self) -> int:
        processes = (each for sent in self.received["traces"] for each in sent.resource_spans)
        return sum(len(scope.spans) for each in processes for scope in each.scope_spans)

    async def _export(self, signal: str, body: bytes, context: object) -> bytes:
        self.keep(signal, body)
        return b""


@asynccontextmanager
async def collecting() -> AsyncIterator[Collector]:
    collector = Collector()
    await collector.server.start()
    try:
        yield collector
    finally:
        await collector.server.stop(0)
