import asyncio
from contextlib import suppress

import nats
import pytest
from nats.js.errors import NotFoundError
from processes import until

from sparelane.core.v1.core_pb2 import Concern, Event, Events
from sparelane.messages import data_of
from sparelane.runtime import consumer, log
from sparelane.runtime.consumer import LogDiverged
from sparelane.runtime.parking import frozen
from sparelane.runtime.permissions import stream


async def emit(service, *names, fail=False):
    """A name's first letter is its subject."""

    async def work(tx):
        for name in names:
            about = Event(merchant_id=f"mer_{name[0]}", subject_id=name[0])
            tx.emit("thing.happened", Concern(kind=name), about)
        if fail:
            await tx.flush()
            raise KeyError

    await service.database.transact(work)


async def entries(service):
    async with service.database.engine.connect() as db:
        return await log.read(db, after=0, limit=1000)


async def logged(service):
    events = (e for entry in await entries(service) for e in Events.FromString(entry.events).events)
    return [(event.type, data_of(event, Concern).kind) for event in events]


class Listener:
    """Stores what it is handed, so that only committed work counts."""

    def __init__(self, lab, service, poison=None):
        self.lab, self.service, self.poison, self.seen = lab, service, poison, set()
        self.consumer = service.consume("bills", {("thing.happened",): self.handle})

    @classmethod
    async def make(cls, lab, poison=None, **settings):
        service = await lab.service("notifier", **settings)
        await lab.query(service, "CREATE TABLE IF NOT EXISTS heard (n serial, name text)")
        listener = cls(lab, service, poison)
        await service.database.transact(listener.consumer.start)
        return listener

    async def handle(self, tx, events):
        for name in (data_of(event, Concern).kind for event in events):
            await tx.db.exec_driver_sql("INSERT INTO heard (name) VALUES ($1)", (name,))
            assert name != self.poison
            self.seen.add(name)

    async def heard(self, *, through=None):
        await until(lambda: through is None or through in self.seen)
        # Taking the cursor's lock waits for the handler's commit.
        await self.lab.query(self.service, "SELECT FROM cursors FOR UPDATE")
        rows = await self.lab.query(self.service, "SELECT name FROM heard ORDER BY n")
        return [name for (name,) in rows]


@pytest.fixture
async def producer(lab):
    return await lab.start(await lab.service("bills"))


async def test_rival_and_failed_writers_leave_no_gap(producer):
    writers = (emit(producer, *[f"a{n}"] * (n * 40), fail=n % 3 == 0) for n in range(1, 21))
    await asyncio.gather(*writers, return_exceptions=True)
    written = await entries(producer)
    numbers = [n for e in written for n in range(e.first_sequence, e.last_sequence + 1)]
    assert numbers == list(range(1, 1 + sum(n * 40 for n in range(1, 21) if n % 3)))
    assert [e.previous_digest for e in written[1:]] == [e.digest for e in written[:-1]]


async def test_large_events_are_split_into_entries_that_the_broker_can_carry(producer):
    await emit(producer, *["a" * 50_000] * 40)
    sizes = [len(entry.events) for entry in await entries(producer)]
    assert (len(await logged(producer)), max(sizes) < 2**20) == (40, True)


async def test_the_broker_alone_delivers_in_order(lab, producer):
    await emit(producer, "a0")
    first = await Listener.make(lab)
    await first.consumer.catch_up()
    url = first.service.settings.database_url
    cut_off = await Listener.make(lab, database_url=url, peers={"bills": lab.free_address()})
    await lab.start(cut_off.service)
    await emit(producer, "a1")
    await cut_off.heard(through="a1")
    for n in range(2, 30):
        await emit(producer, f"a{n}")
    assert await cut_off.heard(through="a29") == [f"a{n}" for n in range(30)]


async def test_events_arrive_without_a_broker(lab, producer, monkeypatch):
    monkeypatch.setattr(consumer, "SILENCE_SECONDS", 0.05)
    listener = await Listener.make(lab, nats_url=f"nats://{lab.free_address()}")
    await lab.start(listener.service)
    await emit(producer, "a1", "a2")
    assert await listener.heard(through="a2") == ["a1", "a2"]


async def test_a_lost_subscription_is_made_again(lab, producer, monkeypatch):
    monkeypatch.setattr(consumer, "SILENCE_SECONDS", 0.05)
    listener = await Listener.make(lab)
    await lab.start(listener.service)
    async with await nats.connect(lab.servers.nats_url) as admin:
        jetstream = admin.jetstream()

        async def subscriptions():
            async with asyncio.timeout(60):
                while True:
                    with suppress(NotFoundError):
                        if found := await jetstream.consumers_info(stream("bills")):
                            return found
                    await asyncio.sleep(0.02)

        for lost in await subscriptions():
            # An earlier test's may expire meanwhile.
            with suppress(NotFoundError):
                await jetstream.delete_consumer(stream("bills"), lost.name)
        await emit(producer, "a1")
        assert await listener.heard(through="a1") == ["a1"]
        assert await subscriptions()


async def test_lost_repeated_and_shuffled_entries_are_applied_once_in_order(lab, producer):
    listener = await Listener.make(lab, nats_url=f"nats://{lab.free_address()}")
    await lab.start(listener.service)
    for n in range(6):
        await emit(producer, f"a{n}")
    written = await entries(producer)
    for place in 0, 0, 3, 1, 5, 3:
        listener.consumer.deliver(written[place])
    assert await listener.heard(through="a5") == [f"a{n}" for n in range(6)]


async def test_a_bad_event_is_parked_with_its_subject_until_a_restart_can_take_it(lab, producer):
    await emit(producer, "a1", "b1", "b2", "a2", "b3")
    broken = await Listener.make(lab, poison="b2")
    await broken.consumer.catch_up()
    await emit(producer, "b4", "a3")
    await broken.consumer.catch_up()
    assert await broken.heard() == ["a1", "b1", "a2", "a3"]
    assert await broken.service.database.transact(frozen) == {"b", "mer_b"}
    assert await logged(broken.service) == [("case.raised", "PARKED_EVENT")] * 3

    mended = await Listener.make(lab, database_url=broken.service.settings.database_url)
    await lab.start(mended.service)
    assert (await mended.heard(through="b4"))[4:] == ["b2", "b3", "b4"]
    assert await mended.service.database.transact(frozen) == set()
    assert (await logged(mended.service))[3:] == [("case.cleared", "PARKED_EVENT")] * 3


@pytest.mark.parametrize("change", ["epoch = 'restored'", "digest = 'another past'"])
async def test_a_log_that_is_not_the_one_being_read_is_refused(lab, producer, change):
    listener = await Listener.make(lab)
    await emit(producer, "a1")
    await listener.consumer.catch_up()
    await lab.query(producer, f"UPDATE log_head SET {change}")
    await emit(producer, "a2")
    with pytest.raises(LogDiverged):
        await listener.consumer.catch_up()
    assert await listener.heard() == ["a1"]
