"""A run gives way to busy callers, but not for ever."""

import pytest

from sparelane.runtime.courtesy import BATCH_SIZE, Courtesy
from sparelane_cli.simulate.scheduler import Scheduler


def run_for(seconds, *, callers_until, batch_seconds=0.01):
    """When each batch of an endless run began, and its size."""
    loop, courtesy, batches = Scheduler(), Courtesy(), []

    def call():
        if loop.time() < callers_until:
            courtesy.note_call(10)
            loop.call_later(0.1, call)

    async def work():
        call()
        while loop.time() < seconds:
            async with courtesy.turn(500) as turn:
                batches.append((loop.time(), turn.most))
                turn.taken = turn.most
                done = loop.create_future()
                loop.call_later(batch_seconds, done.set_result, None)
                await done

    loop.run_until_complete(work())
    loop.close()
    return batches


@pytest.mark.parametrize(("batch_seconds", "every_seconds"), [(0.01, 0.13), (0.1, 0.4)])
def test_a_small_batch_is_followed_by_a_rest(batch_seconds, every_seconds):
    *_, (before, _), (last, size) = run_for(5, callers_until=9, batch_seconds=batch_seconds)
    assert (size, last - before) == (BATCH_SIZE, pytest.approx(every_seconds, abs=0.001))


@pytest.mark.parametrize(("callers_until", "last_small_at"), [(5, 5.3), (700, 600)])
def test_a_run_is_back_to_full_speed_once_callers_stop_or_time_is_up(callers_until, last_small_at):
    small = [at for at, size in run_for(610, callers_until=callers_until) if size == BATCH_SIZE]
    assert small[-1] == pytest.approx(last_small_at, abs=0.3)
