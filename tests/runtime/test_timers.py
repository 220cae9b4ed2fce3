from datetime import datetime, timedelta
from functools import partial

import pytest
from samples import NOW

from sparelane.rows import Row, replace
from sparelane.runtime import courtesy
from sparelane.runtime.tables import SLEEP_SECONDS_MAX, Table
from sparelane.runtime.timers import BATCH_SIZE_MAX, Due, Timer


class Job(Row):
    id: str
    merchant_id: str
    due_at: datetime | None = NOW


JOBS = Table("jobs", Job)


async def run_timer(lab, jobs, poison=None, items_called=0):
    """The batches that were done, and the jobs that are left."""
    service = await lab.service("notifier")
    await lab.query(service, "CREATE TABLE jobs (id text, merchant_id text, due_at timestamptz)")
    await service.database.transact(lambda tx: JOBS.insert(tx, jobs))
    batches = []

    async def handle(tx, due):
        await JOBS.update(tx, [replace(job, due_at=None) for job in due])
        assert poison not in due
        batches.append(due)

    timer = Timer(service.database, Due(JOBS, "due_at"), handle, None)
    service.database.courtesy.note_call(items_called)
    while not await timer.step():
        pass
    left = await service.database.transact(lambda tx: JOBS.select(tx, JOBS.c.due_at.is_not(None)))
    return batches, left


async def test_a_small_merchant_does_not_wait_for_a_large_one(lab):
    small = Job(id="small", merchant_id="z")
    later = Job(id="later", merchant_id="a", due_at=NOW + timedelta(microseconds=1))
    large = [Job(id=str(n), merchant_id="a") for n in range(4 * BATCH_SIZE_MAX)]
    batches, left = await run_timer(lab, [*large, small, later])
    assert small in batches[1]
    assert sum(map(len, batches)) == len(large) + 1
    assert left == [later]


@pytest.mark.parametrize(("items_called", "sizes"), [(1, [70]), (100, [32, 32, 6])])
async def test_batches_are_small_while_callers_are_busy(lab, monkeypatch, items_called, sizes):
    monkeypatch.setattr(courtesy, "_BUSY_SECONDS", 3600)
    jobs = [Job(id=str(n), merchant_id="a") for n in range(70)]
    batches, _ = await run_timer(lab, jobs, items_called=items_called)
    assert list(map(len, batches)) == sizes


async def test_only_work_that_is_near_wakes_its_timer(lab):
    service, due = await lab.service("notifier"), Due(JOBS, "due_at")
    await lab.query(service, "CREATE TABLE jobs (id text, merchant_id text, due_at timestamptz)")

    async def wakes(seconds, tx):
        jobs = [Job(id="", merchant_id="", due_at=NOW + timedelta(seconds=s)) for s in seconds]
        await JOBS.insert(tx, jobs)
        return due.name in tx.woken

    cases = [3600], [3600, SLEEP_SECONDS_MAX], [-1]
    woken = [await service.database.transact(partial(wakes, each)) for each in cases]
    assert woken == [False, True, True]


async def test_a_bad_row_is_set_aside_alone(lab):
    jobs = [Job(id=f"{n:03}", merchant_id=str(n % 7)) for n in range(100)]
    batches, left = await run_timer(lab, jobs, poison=jobs[40])
    assert sum(map(len, batches)) == 99
    assert left == [replace(jobs[40], due_at=NOW + timedelta(hours=1))]
