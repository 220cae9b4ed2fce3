"""The stack is at rest only after two readings in which nobody is busy."""

from types import SimpleNamespace

import pytest

from sparelane.core.v1.runtime_pb2 import StatusResponse
from sparelane.runtime import sweeps


@pytest.mark.parametrize("whole_seconds", [-1, 3600])
async def test_a_call_that_ends_unseen_may_have_left_work_elsewhere(monkeypatch, whole_seconds):
    monkeypatch.setattr(sweeps, "_WHOLE_SECONDS", whole_seconds)
    # As each is read: the caller's call ends just after the other was found idle.
    in_flight = {"called": [0, 0, 1, 1], "caller": [1, 0]}
    if whole_seconds > 0:
        in_flight["called"].pop(0)

    async def call(request, response, *, to):
        return StatusResponse(service=to, calls_in_flight=(in_flight[to] or [0]).pop(0))

    await sweeps.until_at_rest(SimpleNamespace(targets=list(in_flight), call=call))
    assert in_flight == {"called": [], "caller": []}
