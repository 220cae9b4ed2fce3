"""JetStream carries the logs. It may lose anything: PostgreSQL is the truth."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Final

import nats
from google.protobuf.message import DecodeError
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from sparelane.core.v1.core_pb2 import LogEntry
from sparelane.runtime import faults, log, tls
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.gauges import Gauge, Reading, show_gauges
from sparelane.runtime.permissions import inbox, stream, subject
from sparelane.runtime.service import Service
from sparelane.runtime.tail import tail

STREAM_BYTES_MAX: Final = 256 * 2**20
STREAM_REPLICAS: Final = 3
# nats-server's JSStreamReplicasNotSupportedErr.
_NOT_A_CLUSTER: Final = 10074

CONNECTED: Final = Gauge("broker.connected", "1 while the service's events go out by NATS.")


def show_connection(service: Service) -> None:
    """Consumers do without the broker, so nothing else would tell that it is gone."""

    async def read() -> Reading:
        return [(CONNECTED, int(service.is_publishing), {"component": service.name})]

    show_gauges(service, [CONNECTED], read)


async def exchange(service: Service) -> None:
    """Publishes this service's log and feeds its consumers, until the connection is lost."""
    closed = asyncio.Event()

    async def on_closed() -> None:
        closed.set()

    async def on_error(error: Exception) -> None:
        """After any other, the connection closes and the caller starts again."""
        if "permissions violation" in str(error):
            faults.log.error("%s. Give NATS the users of this release's nats-users.conf.", error)

    servers = tls.nats_servers(service.settings)
    certificates = service.certificates if servers[0].startswith("tls://") else None
    # A broker that comes back may be empty, so all is set up afresh and nothing is resumed.
    connection = await nats.connect(
        servers,
        name=service.name,
        tls=certificates and certificates.client_context,
        inbox_prefix=inbox(service.name),
        allow_reconnect=False,
        max_reconnect_attempts=1,
        reconnect_time_wait=0.1,
        # A node whose machine has gone closes no connection.
        ping_interval=5,
        closed_cb=on_closed,
        error_cb=on_error,
    )
    try:
        jetstream = connection.jetstream()
        feeds = (_feed(jetstream, consumer) for consumer in service.consumers)
        await faults.together(_relay(jetstream, service), *feeds, closed.wait())
    finally:
        service.is_publishing = False
        await connection.close()


async def _feed(jetstream: JetStreamContext, consumer: Consumer) -> None:
    """A subscription can be lost with its node, and is made again once something is missed.

    nats-py's ordered consumer would see to that too, but wakes four times a second.
    """
    while True:
        subscription = await _subscribe(jetstream, consumer)
        await consumer.until_missed()
        await subscription.unsubscribe()


async def _subscribe(
    jetstream: JetStreamContext, consumer: Consumer
) -> JetStreamContext.PushSubscription:
    pause_seconds = 0.05
    while True:
        # Only its producer may make a stream. A cluster may be electing a leader, or give the
        # subscription to a node that is down. None of that should hold up the other feeds.
        with suppress(NotFoundError, ServiceUnavailableError, TimeoutError):
            return await jetstream.subscribe(
                subject(consumer.producer),
                stream=stream(consumer.producer),
                cb=partial(_deliver, consumer),
                config=ConsumerConfig(ack_policy=AckPolicy.NONE, num_replicas=1, mem_storage=True),
                deliver_policy=DeliverPolicy.LAST,
            )
        await asyncio.sleep(pause_seconds := min(pause_seconds * 1.5, 1))


async def _deliver(consumer: Consumer, message: Msg) -> None:
    with suppress(DecodeError):
        consumer.deliver(LogEntry.FromString(message.data))


async def _ensure_stream(jetstream: JetStreamContext, name: str) -> None:
    with suppress(NotFoundError):
        await jetstream.stream_info(stream(name))
        return
    add = partial(
        jetstream.add_stream,
        name=stream(name),
        subjects=[subject(name)],
        max_bytes=STREAM_BYTES_MAX,
    )
    try:
        await add(num_replicas=STREAM_REPLICAS)
    except APIError as error:
        if error.err_code != _NOT_A_CLUSTER:
            raise
        await add()


async def _relay(jetstream: JetStreamContext, service: Service) -> None:
    name, database = service.name, service.database
    await _ensure_stream(jetstream, name)
    async with database.engine.connect() as db:
        epoch, head = await log.head(db)
    # In a new stream, the last entry shows subscribers the gap, which they fill from ReadEvents.
    published = head - 1
    with suppress(NotFoundError, DecodeError):
        last = LogEntry.FromString(
            (await jetstream.get_last_msg(stream(name), subject(name))).data or b""
        )
        if last.epoch == epoch:
            published = last.last_sequence
    service.is_publishing = True
    async for entry in tail(database, service.session, after=published, follow=True):
        await jetstream.publish(subject(name), entry.SerializeToString())
