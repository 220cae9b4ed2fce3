"""One run of one service: its own wiring, handlers and loops, from start to crash."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from importlib import import_module
from typing import Any, TypeVar
from unittest.mock import patch

from sparelane.runtime.faults import keep_running
from sparelane.runtime.service import Service
from sparelane.runtime.status import serve_runtime
from sparelane_cli.simulate.scheduler import Owner, Scheduler
from sparelane_cli.stack.names import HTTP_SERVICES

T = TypeVar("T")


class Unanswered(ConnectionError):
    """The request may have been carried out."""


class Process(Owner):
    def __init__(self, service: Service, scheduler: Scheduler) -> None:
        super().__init__()
        self.name = service.name
        self.service = service
        self.is_serving = False
        # What it serves over HTTP.
        self.app: Any = None
        self._scheduler = scheduler
        self._callers: dict[asyncio.Future[Any], None] = {}

    async def boot(self) -> None:
        """What `sparelane serve` does, less the sockets. Each process leads."""
        service = self.service
        await service.unlock()
        main = import_module(f"sparelane_{self.name}.main")
        if self.name in HTTP_SERVICES:
            with patch.object(main, "serve_http", self._keep_app):
                main.build(service)
        else:
            main.build(service)
        serve_runtime(service)
        for consumer in service.consumers:
            await service.database.transact(consumer.start)
        for start in service.on_start:
            await start()
        service.session.connected.set()
        self.is_serving = True
        jobs: dict[str, Callable[[], Awaitable[object]]] = service.loops | service.leads
        jobs |= {f"events of {each.producer}": each.run for each in service.consumers}
        for name, job in jobs.items():
            self._scheduler.start(self, keep_running(name, job))

    async def serve(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a request as a task of its own, which outlives a caller but not this process."""
        answer: asyncio.Future[T] = self._scheduler.create_future()

        def pass_on(task: asyncio.Task[T]) -> None:
            if not task.cancelled() and not answer.done():
                error = task.exception()
                answer.set_exception(error) if error else answer.set_result(task.result())

        self._scheduler.start(self, work).add_done_callback(pass_on)
        self._callers[answer] = None
        try:
            return await answer
        finally:
            del self._callers[answer]

    def cut_off(self) -> None:
        self.is_serving = False
        for answer in self._callers:
            if not answer.done():
                answer.set_exception(Unanswered(self.name))

    def _keep_app(self, service: Service, app: Any) -> None:
        self.app = app
