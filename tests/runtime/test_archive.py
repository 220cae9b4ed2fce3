import gzip
import json
from datetime import timedelta

import pytest
from samples import NOW
from sqlalchemy.exc import DBAPIError

from sparelane.core.v1.core_pb2 import Concern, Event, LogEntry
from sparelane.core.v1.runtime_pb2 import ReadEventsRequest
from sparelane.notifier.v1.webhooks_pb2 import ListEventsRequest
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane.runtime import archive, audit
from sparelane_cli.archive import work
from sparelane_cli.errors import Failure
from sparelane_notifier.webhooks import feed


class Producer:
    """`bills`, with the notifier as its one consumer, whose cursor the test moves."""

    def __init__(self, lab, service, consumer, folder):
        self.lab, self.service, self.consumer, self.folder = lab, service, consumer, folder

    async def emit(self, count):
        async def one(tx):
            tx.emit("thing.happened", Concern(), Event())

        for _ in range(count):
            await self.service.database.transact(one)

    async def write(self, *, day, cursor):
        """Gives the first event that is left."""
        await self.lab.query(
            self.consumer, f"UPDATE cursors SET sequence = {cursor} WHERE producer = 'bills'"
        )
        await on_day(self.service, day)
        await work.write(self.service, self.folder, keep_days=90)
        return await self.first()

    async def archive_up_to(self, cursor):
        await self.emit(10)
        await self.write(day=0, cursor=cursor)
        return await self.write(day=90, cursor=cursor)

    async def first(self):
        return (await self.lab.query(self.service, "SELECT min(first_sequence) FROM log"))[0][0]

    async def read(self, after):
        request = ReadEventsRequest(after_sequence=after)
        return [e async for e in self.consumer.client.stream(request, LogEntry, to="bills")]

    async def violations(self):
        found = await self.service.database.transact(lambda tx: audit.check_history(tx, []))
        return [each.about_id for each in found]

    async def tamper(self, statement):
        guard = "ALTER TABLE log {} TRIGGER append_only"
        for each in guard.format("DISABLE"), statement, guard.format("ENABLE"):
            await self.lab.query(self.service, each)


async def on_day(service, day):
    async with service.database.begin() as db:
        await service.database.clock.advance(db, NOW + timedelta(days=day))


@pytest.fixture
async def bills(lab, tmp_path):
    service = await lab.start(await lab.service("bills"))
    consumer = await lab.start(await lab.service("notifier"))
    await lab.query(consumer, "INSERT INTO cursors VALUES ('bills', '', 0, '')")
    service.client.targets = {name: lab.peers[name] for name in ("bills", "notifier")}
    return Producer(lab, service, consumer, tmp_path / "bills")


async def test_an_event_stays_until_every_consumer_has_been_past_it_for_the_whole_period(bills):
    await bills.emit(10)
    for day, cursor, first_left in [
        (0, 3, 1),
        (50, 6, 1),
        (89, 10, 1),
        # A backup of the consumer from 90 days ago may be at 3.
        (90, 10, 3),
        (139, 10, 3),
        (140, 10, 6),
        # The consumer is restored, and its backups from then on are as far behind.
        (179, 8, 8),
        (268, 10, 8),
        (358, 10, 10),
    ]:
        assert (day, await bills.write(day=day, cursor=cursor)) == (day, first_left)
        assert await bills.violations() == []


async def test_a_service_that_does_not_answer_may_be_a_consumer(bills):
    await bills.archive_up_to(4)
    await bills.write(day=91, cursor=10)
    bills.service.client.targets["ledger"] = bills.lab.peers["ledger"]
    with pytest.raises(Refusal, match="ledger"):
        await bills.write(day=400, cursor=10)
    assert await bills.first() == 4


async def test_a_reader_behind_the_archive_is_told_and_it_can_be_brought_back(bills, monkeypatch):
    monkeypatch.setattr(archive, "SEGMENT_BYTES", 600)
    assert await bills.archive_up_to(8) == 8
    assert len(list(bills.folder.glob("log/*.jsonl.gz"))) > 2
    assert [entry.last_sequence for entry in await bills.read(after=7)] == [8, 9, 10]
    with pytest.raises(Refusal, match="EVENTS_ARCHIVED: Events up to 7 "):
        await bills.read(after=6)

    for _ in range(2):
        await work.bring_back(bills.service, bills.folder)
    assert [entry.last_sequence for entry in await bills.read(after=0)] == [*range(1, 11)]
    assert await bills.violations() == []
    assert await bills.write(day=91, cursor=8) == 8
    await work.check(bills.service, bills.folder)


async def test_a_file_that_is_changed_or_lost_is_found(bills):
    await bills.archive_up_to(8)
    (file,) = bills.folder.glob("log/*")
    lines = gzip.decompress(file.read_bytes()).splitlines(keepends=True)
    assert [json.loads(line)["last_sequence"] for line in lines] == [*range(1, 8)]
    file.write_bytes(gzip.compress(b"".join(lines[1:])))
    for command in work.check, work.bring_back:
        with pytest.raises(Failure, match="is not what was archived"):
            await command(bills.service, bills.folder)
    file.unlink()
    with pytest.raises(Failure, match="No such file"):
        await work.check(bills.service, bills.folder)


async def test_nothing_leaves_unless_its_file_is_written(bills):
    bills.folder.touch()
    with pytest.raises(Failure, match="Cannot write"):
        await bills.archive_up_to(8)
    assert await bills.first() == 1


async def test_the_database_lets_go_only_of_what_a_new_receipt_describes(bills):
    await bills.archive_up_to(3)
    transact = bills.service.database.transact
    segment = await transact(lambda tx: archive.read_segment(tx, archive.LOG, 6))
    receipt = segment.receipt

    async def delete(tx, receipts, statement):
        await archive.RECEIPTS.insert(tx, receipts)
        await tx.db.exec_driver_sql(statement)

    for receipts, statement in [
        ([], "DELETE FROM log WHERE last_sequence <= 5"),
        ([receipt], "DELETE FROM log WHERE last_sequence <= 6"),
        ([receipt], "DELETE FROM log WHERE last_sequence <= 4"),
        ([receipt], "UPDATE log SET events = ''"),
        ([receipt], "TRUNCATE log"),
        ([replace(receipt, history="bill_history")], "DELETE FROM bill_history"),
        ([replace(receipt, history="archives")], "DELETE FROM archives"),
    ]:
        with pytest.raises(DBAPIError, match="is history"):
            await transact(lambda tx, given=(receipts, statement): delete(tx, *given))
    await transact(lambda tx: archive.let_go(tx, archive.LOG, segment))
    assert await bills.first() == 6


@pytest.mark.parametrize(
    ("statement", "broken"),
    [
        ("DELETE FROM log WHERE last_sequence = 4", 5),
        ("UPDATE log SET events = '' WHERE last_sequence = 4", 4),
        # The last to leave, made sound in itself.
        (
            "UPDATE log SET events = '', digest = sha256(previous_digest || sha256(''))"
            " WHERE last_sequence = 9",
            10,
        ),
    ],
)
async def test_archiving_hides_no_tampering(bills, statement, broken):
    await bills.archive_up_to(4)
    await bills.write(day=91, cursor=10)
    await bills.tamper(statement)
    with pytest.raises(Refusal, match=f"breaks at event {broken},"):
        await bills.write(day=400, cursor=10)
    assert await bills.violations() == [f"log/{broken}"]


async def test_the_feed_and_both_logs_keep_their_own_periods(lab, tmp_path):
    notifier = await lab.service("notifier")
    notifier.client.targets = {}
    first, second, third = ids = [f"evt_{n:013x}" for n in (1, 2, 3)]
    for event_id, merchant in zip(ids, ["quiet", "busy", "busy"], strict=True):
        await lab.query(
            notifier,
            f"INSERT INTO feed (id, merchant_id, subject_id, type, occurred_at, data)"
            f" VALUES ('{event_id}', '{merchant}', '', 'bill.collected', '{NOW}', '')",
        )
    for statement in [
        "INSERT INTO webhook_queue (event_id, endpoint_id, merchant_id, tries, send_at)"
        f" VALUES ('{third}', 'e', 'busy', 0, '{NOW}')",
        "INSERT INTO webhook_deliveries (merchant_id, endpoint_id, event_id, number, outcome,"
        f" duration_ms, tried_at) VALUES ('busy', 'e', '{second}', 1, 'DELIVERED', 1, '{NOW}')",
        f"INSERT INTO audit_log VALUES ('aud_1', '', 'Zoë', '', true, '', '', 1, '[]', '{NOW}')",
    ]:
        await lab.query(notifier, statement)

    async def left_on(day):
        await on_day(notifier, day)
        await work.write(notifier, tmp_path / "notifier", keep_days=90)
        tables = "feed", "webhook_deliveries", "audit_log"
        return [len(await lab.query(notifier, f"SELECT 1 FROM {table}")) for table in tables]

    async def listed(**asked):
        request = ListEventsRequest(**asked)
        page = await notifier.database.transact(lambda tx: feed.list_events(tx, request))
        return [event.id for event in page.data]

    assert await left_on(90) == [3, 1, 1]
    # An event that has yet to be sent stays.
    assert await left_on(91) == [1, 0, 1]
    assert await listed(merchant_id="quiet", after=first) == []
    assert await listed(merchant_id="busy", after=second) == [third]
    assert await listed(merchant_id="busy") == [third]
    for asked in {"merchant_id": "busy", "after": first}, {"cursor": first}:
        with pytest.raises(Refusal, match=f"EVENTS_ARCHIVED: Events up to {second}"):
            await listed(**asked)
    assert await left_on(730) == [1, 0, 1]
    assert await left_on(731) == [1, 0, 0]
    await work.check(notifier, tmp_path / "notifier")
