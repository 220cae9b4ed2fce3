"""Stands in for gRPC. A call goes straight to its handler, unless a fault takes it."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, Final

from google.protobuf.message import Message

from sparelane.messages import M
from sparelane.refusal import Refusal
from sparelane.runtime import contracts, permissions
from sparelane.runtime.auth import SPARELANE
from sparelane.runtime.client import Client
from sparelane.runtime.rpc import refusal_for
from sparelane_cli.simulate.cluster import Cluster
from sparelane_cli.simulate.process import Process, Unanswered

_IN_NETWORK_MAX: Final = timedelta(hours=1)


class Calls(Client):
    def __init__(
        self,
        cluster: Cluster,
        targets: Mapping[str, str],
        key: str,
        *,
        is_spared: bool = False,
        **identity: Any,
    ) -> None:
        """`is_spared` keeps faults away from the simulator's own questions."""
        super().__init__(targets, key, **identity)
        self._cluster = cluster
        self._is_spared = is_spared

    async def call(
        self,
        request: Message,
        response: type[M],
        *,
        to: str | None = None,
        key: str | None = None,
        **waiting: Any,
    ) -> M:
        (answer,) = await self._send(request, to, key or self._key)
        return response.FromString(answer)

    async def stream(
        self, request: Message, response: type[M], *, to: str, timeout_seconds: float = 0
    ) -> AsyncIterator[M]:
        for answer in await self._send(request, to, self._key):
            yield response.FromString(answer)

    async def _send(self, request: Message, to: str | None, key: str) -> list[bytes]:
        cluster, rpc = self._cluster, contracts.find(type(request), to)
        name = to or rpc.owner
        deliver = partial(self._deliver, name, rpc, request.SerializeToString(), key)

        def strikes(fault: str) -> bool:
            if self._is_spared or name not in cluster.current:
                return False
            return cluster.fate.strikes(fault, name, rpc.descriptor.name)

        async def deliver_unheard() -> None:
            with suppress(Refusal):
                await deliver()

        def arrive_later() -> None:
            start = cluster.scheduler.start
            cluster.fate.hold(
                lambda: start(cluster.scheduler.outsider, deliver_unheard()), _IN_NETWORK_MAX
            )

        await cluster.scheduler.thawed()
        if strikes("call_lost"):
            raise _unavailable(name)
        if strikes("call_delayed"):
            arrive_later()
            raise _unavailable(name)
        if strikes("call_repeated"):
            arrive_later()
        answers = await deliver()
        if strikes("call_answer_lost"):
            raise _unavailable(name)
        if strikes("call_answer_delayed"):
            await asyncio.sleep(cluster.fate.random.random() / 10)
        return answers

    async def _deliver(self, name: str, rpc: contracts.Rpc, sent: bytes, key: str) -> list[bytes]:
        process = self._cluster.current.get(name)
        if process is None or not process.is_serving:
            raise _unavailable(name)
        try:
            return await process.serve(_answer(process, rpc, sent, key))
        except Unanswered:
            raise _unavailable(name) from None


async def _answer(process: Process, rpc: contracts.Rpc, sent: bytes, key: str) -> list[bytes]:
    service = process.service
    try:
        if calling := service.authenticator.service_with(key):
            permissions.check_call(calling, rpc, to=service.name)
            caller = SPARELANE
        else:
            caller = await service.authenticator.admit(key, rpc.roles, rpc.scope)
        answering = service.handlers[rpc](caller, rpc.request.FromString(sent))
        if rpc.descriptor.server_streaming:
            answers = [answer async for answer in answering]
        else:
            answers = [await answering]
    except Exception as error:
        raise refusal_for(error) from None
    for answer in answers:
        caller.redact(answer)
    return [answer.SerializeToString() for answer in answers]


def _unavailable(name: str) -> Refusal:
    return Refusal("UNAVAILABLE", "SERVICE_UNAVAILABLE", f"The {name} service did not answer.")
