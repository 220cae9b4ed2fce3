import asyncio

import pytest

from sparelane.runtime.batching import BATCH_SIZE_MAX, Batcher


async def submit_all(items, *, size=1, error=None):
    batches = []

    async def run(batch):
        batches.append(batch)
        if error:
            raise error
        return [100 // item for item in batch]

    batcher = Batcher(run)
    submitted = (batcher.submit(item, size) for item in items)
    return await asyncio.gather(*submitted, return_exceptions=True), batches


async def test_concurrent_requests_share_a_batch_up_to_its_size():
    answers, batches = await submit_all([1, 2, 4], size=BATCH_SIZE_MAX // 2)
    assert (answers, batches) == ([100, 50, 25], [[1, 2], [4]])


async def test_senders_take_turns_and_each_keeps_its_order():
    batches = []

    async def run(batch):
        batches.append(batch)
        return batch

    batcher, items = Batcher(run), ["a1", "a2", "a3", "a4", "b1", "c1", "b2"]
    await asyncio.gather(*(batcher.submit(i, BATCH_SIZE_MAX // 3, sender=i[0]) for i in items))

    assert batches == [["a1", "b1", "c1"], ["a2", "b2", "a3"], ["a4"]]


async def test_a_bad_item_fails_alone():
    answers, _ = await submit_all([1, 2, 0, 4, 5])
    assert isinstance(answers.pop(2), ZeroDivisionError)
    assert answers == [100, 50, 25, 20]


async def test_an_outage_fails_a_batch_without_splitting_it():
    outage = ConnectionError()
    assert await submit_all([1, 2], error=outage) == ([outage, outage], [[1, 2]])


async def test_an_item_whose_caller_has_given_up_leaves_the_queue():
    batches, started, may_end = [], asyncio.Event(), asyncio.Event()

    async def run(batch):
        batches.append(batch)
        started.set()
        await may_end.wait()
        return batch

    batcher = Batcher(run)
    first = asyncio.create_task(batcher.submit("first"))
    await started.wait()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(batcher.submit("abandoned"), 0.001)
    may_end.set()

    assert (await first, await batcher.submit("last")) == ("first", "last")
    assert batches == [["first"], ["last"]]
