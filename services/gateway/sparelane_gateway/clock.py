"""Steps the sandbox's clocks from rest to the earliest timer, so that all happens in order."""

import asyncio
from datetime import timedelta
from typing import Final

from sparelane.core.v1.runtime_pb2 import SetClockRequest, SetClockResponse
from sparelane.gateway.v1 import gateway_pb2 as pb
from sparelane.messages import instant
from sparelane.refusal import Refusal
from sparelane.runtime.faults import is_transient
from sparelane.runtime.service import Service
from sparelane.runtime.sweeps import until_at_rest

# While the clock runs, a caller's "now" has passed by the time that it arrives.
_PRESENT: Final = timedelta(minutes=1)


class ClockKeeper:
    def __init__(self, service: Service) -> None:
        self._client = service.client
        self._clock = service.database.clock
        self._stepping = asyncio.Lock()

    async def read(self, request: pb.GetClockRequest) -> pb.SandboxClock:
        statuses = await until_at_rest(self._client)
        return pb.SandboxClock(now_at=max(instant(status.now_at) for status in statuses))

    async def advance(self, request: pb.AdvanceClockRequest) -> pb.SandboxClock:
        to = instant(request.to)
        async with self._stepping:
            statuses = await until_at_rest(self._client)
            now = max(instant(status.now_at) for status in statuses)
            if to < now - (timedelta(0) if self._clock.standing else _PRESENT):
                detail = f"to: the clock is already at {now.isoformat()}, and never goes back."
                raise Refusal("INVALID_ARGUMENT", "CLOCK_BACKWARDS", detail)
            # A step that a crash cut short leaves some clocks behind, and is taken again.
            while min(instant(status.now_at) for status in statuses) < to:
                timers = (instant(s.next_timer_at) for s in statuses if s.HasField("next_timer_at"))
                now = max(min([to, *timers]), now)
                await self._set(SetClockRequest(to=now))
                # This shows whose timers have fallen due, and so whom to wait for first.
                for status in statuses:
                    status.now_at.FromDatetime(now)
                statuses = await until_at_rest(self._client, statuses)
        return pb.SandboxClock(now_at=max(now, to))

    async def _set(self, request: SetClockRequest) -> None:
        client = self._client
        calls = (client.call(request, SetClockResponse, to=name) for name in client.targets)
        for result in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(result, BaseException) and not is_transient(result):
                raise result
