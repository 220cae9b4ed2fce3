"""JetStream carries the logs. It may lose anything: PostgreSQL is the truth."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Final

import nats
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import DeliverPolicy
from nats.js.errors import NotFoundError

from sparelane.core.v1.core_pb2 import LogEntry
from sparelane.runtime import log
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.database import Database
from sparelane.runtime.faults import together
from sparelane.runtime.session import Session
from sparelane.runtime.tail import tail

STREAM_BYTES_MAX: Final = 256 * 2**20


def subject(producer: str) -> str:
    return f"sparelane.events.{producer}"


async def exchange(
    url: str, name: str, database: Database, session: Session, consumers: Sequence[Consumer]
) -> None:
    """Publishes this service's log and feeds its consumers, until the connection is lost."""
    closed = asyncio.Event()

    async def on_closed() -> None:
        closed.set()

    async def on_error(error: Exception) -> None:
        """The connection closes next, and the caller starts again."""

    # A broker that comes back may be empty, so all is set up afresh and nothing is resumed.
    connection = await nats.connect(
        url,
        allow_reconnect=False,
        max_reconnect_attempts=1,
        reconnect_time_wait=0.1,
        closed_cb=on_closed,
        error_cb=on_error,
    )
    try:
        jetstream = connection.jetstream()
        for consumer in consumers:
            await jetstream.subscribe(
                subject(consumer.producer),
                stream=await _stream(jetstream, consumer.producer),
                cb=partial(_deliver, consumer),
                ordered_consumer=True,
                deliver_policy=DeliverPolicy.LAST,
            )
        await together(_relay(jetstream, name, database, session), closed.wait())
    finally:
        await connection.close()


async def _stream(jetstream: JetStreamContext, producer: str) -> str:
    name = f"SPARELANE_{producer.upper()}"
    try:
        await jetstream.stream_info(name)
    except NotFoundError:
        await jetstream.add_stream(
            name=name, subjects=[subject(producer)], max_bytes=STREAM_BYTES_MAX
        )
    return name


async def _deliver(consumer: Consumer, message: Msg) -> None:
    consumer.deliver(LogEntry.FromString(message.data))


async def _relay(
    jetstream: JetStreamContext, name: str, database: Database, session: Session
) -> None:
    stream = await _stream(jetstream, name)
    async with database.engine.connect() as db:
        epoch, head = await log.head(db)
    # In a new stream, the last entry shows subscribers the gap, which they fill from ReadEvents.
    published = head - 1
    with suppress(NotFoundError):
        last = LogEntry.FromString(
            (await jetstream.get_last_msg(stream, subject(name))).data or b""
        )
        if last.epoch == epoch:
            published = last.last_sequence
    async for entry in tail(database, session, after=published, follow=True):
        await jetstream.publish(subject(name), entry.SerializeToString())
