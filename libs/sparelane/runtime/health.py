"""grpc.health.v1, for probes and for the balancers of callers."""

import asyncio
from collections.abc import AsyncIterator, Collection
from typing import Any, Final

import grpc
from grpc_health.v1 import health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

# Serving whenever the process answers, so that a probe kills no replica that starts or drains.
LIVENESS: Final = "liveness"


class Health(health_pb2_grpc.HealthServicer):
    """grpcio's own servicer stops telling all the watchers of a name once one of them leaves."""

    def __init__(self, server: grpc.aio.Server, names: Collection[str] = ()) -> None:
        self.watchers = 0
        self._names = {"", *names}
        self._serving = False
        self._changed = asyncio.Event()
        health_pb2_grpc.add_HealthServicer_to_server(self, server)

    def set_serving(self, serving: bool) -> None:
        self._serving = serving
        self._changed.set()
        self._changed = asyncio.Event()

    async def Check(self, request: HealthCheckRequest, context: Any) -> HealthCheckResponse:
        answer = self._answer(request.service)
        if answer.status == answer.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND)
        return answer

    async def Watch(
        self, request: HealthCheckRequest, context: Any
    ) -> AsyncIterator[HealthCheckResponse]:
        self.watchers += 1
        try:
            while True:
                changed = self._changed
                yield self._answer(request.service)
                await changed.wait()
        finally:
            self.watchers -= 1

    def _answer(self, name: str) -> HealthCheckResponse:
        if name == LIVENESS:
            return HealthCheckResponse(status="SERVING")
        if name not in self._names:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        return HealthCheckResponse(status="SERVING" if self._serving else "NOT_SERVING")
