import asyncio

from sparelane.refusal import Refusal
from sparelane.runtime.batching import BATCH_SIZE_MAX, WAITING_SIZE_MAX, Batcher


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


async def test_a_bad_item_fails_alone():
    answers, _ = await submit_all([1, 2, 0, 4, 5])
    assert isinstance(answers.pop(2), ZeroDivisionError)
    assert answers == [100, 50, 25, 20]


async def test_an_outage_fails_a_batch_without_splitting_it():
    outage = ConnectionError()
    assert await submit_all([1, 2], error=outage) == ([outage, outage], [[1, 2]])


async def test_what_would_wait_too_long_is_refused():
    answers, _ = await submit_all([1, 2], size=WAITING_SIZE_MAX)
    assert answers[0] == 100
    assert isinstance(answers[1], Refusal)
    assert answers[1].status == "RESOURCE_EXHAUSTED"
