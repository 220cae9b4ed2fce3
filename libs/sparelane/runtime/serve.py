"""Runs one service until SIGTERM."""

import asyncio
import gc
import signal
from contextlib import AsyncExitStack
from functools import partial
from importlib import import_module
from typing import Final

import uvloop

from sparelane.runtime import broker, exports
from sparelane.runtime.faults import keep_running, log, together
from sparelane.runtime.rpc import Server
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Settings
from sparelane.runtime.status import serve_runtime

_GRACE_SECONDS: Final = 2


def serve(name: str) -> None:
    settings = Settings()

    async def main() -> None:
        service = Service(name, settings)
        import_module(f"sparelane_{name}.main").build(service)
        for stop in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(stop, service.stopping.set)
        # Batches make many short-lived objects and few cycles.
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()
        await run(service)

    with exports.exporting(name):
        uvloop.run(main())


async def run(service: Service) -> None:
    """Returns once `service.stopping` is set and the work in flight is done."""
    settings = service.settings
    serve_runtime(service)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(service.database.engine.dispose)
        stack.push_async_callback(service.client.close)
        async with service.database.engine.begin() as db:
            await service.database.clock.start(db)
        for consumer in service.consumers:
            await service.database.transact(consumer.start)

        server = Server(service.authenticator, service.handlers)
        server.grpc.add_insecure_port(settings.listen)
        await server.set_serving(False)
        await server.grpc.start()
        stack.push_async_callback(server.grpc.stop, _GRACE_SECONDS)
        for start in service.on_start:
            await start()

        async def live() -> None:
            await service.session.connected.wait()
            await server.set_serving(True)
            log.info("serving on %s", settings.listen)
            await service.stopping.wait()
            await server.set_serving(False)
            # The loops still run, so that what is in flight can finish.
            for finish in service.on_stop:
                await finish()

        service.loops["session"] = partial(service.session.run, partial(_lead, service))
        await together(live(), *(keep_running(*loop) for loop in service.loops.items()))


async def _lead(service: Service) -> None:
    url = service.settings.nats_url.get_secret_value()
    exchange = partial(
        broker.exchange, url, service.name, service.database, service.session, service.consumers
    )
    await together(
        keep_running("broker", exchange),
        *(keep_running(f"events of {each.producer}", each.run) for each in service.consumers),
        *(keep_running(*job) for job in service.leads.items()),
    )
