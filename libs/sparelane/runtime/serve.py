"""Runs one service until SIGTERM."""

import asyncio
import gc
import os
import signal
from contextlib import AsyncExitStack
from functools import partial
from importlib import import_module

import grpc
import uvloop

from sparelane.runtime import broker, exports, tls
from sparelane.runtime.auth import key_digest
from sparelane.runtime.faults import is_transient, keep_running, log, sql_state, together
from sparelane.runtime.health import Health
from sparelane.runtime.rpc import Server, listen
from sparelane.runtime.schema import await_migration
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Misconfigured, Settings
from sparelane.runtime.status import serve_runtime


def serve(name: str) -> None:
    # A container's first process ignores a signal that has no handler. One that was told to stop
    # while it waited for its migration would go on to take payments, and be killed among them.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    settings = Settings()
    tls.require_tls(settings)
    own_digest = key_digest(settings.service_key.get_secret_value()).hex()
    if [name] != [who for who, digests in settings.key_digests.items() if own_digest in digests]:
        raise Misconfigured(
            f"SPARELANE_KEY_DIGESTS must list SPARELANE_SERVICE_KEY under {name}, and only there."
        )

    async def main() -> None:
        service = Service(name, settings)
        await _unlock(service)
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


async def _unlock(service: Service) -> None:
    try:
        await await_migration(service.name, service.database.engine)
        await service.unlock()
    except Exception as error:
        await service.database.engine.dispose()
        if not (is_transient(error) or sql_state(error)):
            raise
        raise Misconfigured(
            f"Cannot use the database at SPARELANE_DATABASE_URL: {getattr(error, 'orig', error)}."
        ) from None


async def run(service: Service) -> None:
    """Returns once `service.stopping` is set and the work in flight is done."""
    settings = service.settings
    serve_runtime(service)
    broker.show_connection(service)
    async with AsyncExitStack() as stack:
        stack.push_async_callback(service.database.engine.dispose)
        stack.push_async_callback(service.client.close)
        for consumer in service.consumers:
            await service.database.transact(consumer.start)

        server = Server(service)
        await server.start()
        stack.push_async_callback(server.stop)
        probes = await _serve_probes(stack, settings.health_listen)
        for start in service.on_start:
            await start()

        async def live() -> None:
            await service.session.connected.wait()
            for health in server.health, *probes:
                health.set_serving(True)
            log.info("serving on %s", settings.listen)
            await service.stopping.wait()
            for health in probes:
                health.set_serving(False)
            # The loops and the gRPC server still run, as what is in flight may need them.
            await asyncio.gather(*(drain() for drain in service.on_drain))
            await server.stop()
            for finish in service.on_stop:
                await finish()

        if service.certificates:
            service.loops["certificates"] = service.certificates.watch
        service.loops["session"] = partial(service.session.run, partial(_lead, service))
        await together(live(), *(keep_running(*loop) for loop in service.loops.items()))


async def _serve_probes(stack: AsyncExitStack, address: str | None) -> list[Health]:
    """The kubelet's gRPC probes speak no TLS, so they get a port that serves nothing else."""
    if not address:
        return []
    server = grpc.aio.server(options=[("grpc.so_reuseport", 0)])
    health = Health(server)
    await listen(server, "SPARELANE_HEALTH_LISTEN", address)
    stack.push_async_callback(server.stop, None)
    return [health]


async def _lead(service: Service) -> None:
    await together(
        keep_running("broker", partial(broker.exchange, service)),
        *(keep_running(f"events of {each.producer}", each.run) for each in service.consumers),
        *(keep_running(*job) for job in service.leads.items()),
    )
