"""What a service's `main.build` is handed, to say which handler serves what."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar, cast, overload

import sqlalchemy as sa
from google.protobuf.message import Message

from sparelane.bills.v1.bills_pb2 import Bill, GetBillRequest
from sparelane.core.v1.runtime_pb2 import ErasePayersRequest, ErasureHold, Violation
from sparelane.messages import M
from sparelane.refusal import Refusal
from sparelane.runtime import contracts, data_key, idempotency, permissions, reads, validation
from sparelane.runtime.auth import Authenticator, Caller
from sparelane.runtime.client import Client
from sparelane.runtime.clock import Clock, SandboxClock
from sparelane.runtime.consumer import Consumer, Handlers
from sparelane.runtime.contracts import Rpc
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.session import Session
from sparelane.runtime.settings import Settings
from sparelane.runtime.tables import R, Table
from sparelane.runtime.timers import Due, Timer
from sparelane.runtime.tls import Certificates
from sparelane.runtime.writes import Command, Writer

T = TypeVar("T")
Results = Awaitable[Sequence[Message | Refusal]]
_NONE: Handlers = {}


async def _nothing(tx: Tx) -> None: ...


class Redo(NamedTuple):
    """How a service's own lost events bring its restored database forward. See `replay`."""

    # For events that no other service's event caused, and for those that one did.
    handlers: Handlers = _NONE
    after_inputs: Handlers = _NONE
    # The RPCs whose effect that brings back. Any other is reported as lost.
    calls: tuple[str, ...] = ()
    # Run after the last event.
    finish: Callable[[Tx], Awaitable[None]] = _nothing
    # Makes uncertain whatever may have been sent unheard, also on the events of `acts_on`.
    presume: Callable[[Tx], Awaitable[None]] = _nothing
    acts_on: str = ""


class Service:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self.settings = settings
        url = settings.database_url.get_secret_value()
        self.database = Database(url, SandboxClock(settings.clock) if settings.sandbox else Clock())
        self.session = Session(url)
        folder, key = settings.tls_dir, settings.service_key.get_secret_value()
        self.certificates = Certificates(folder, "SPARELANE_TLS_DIR") if folder else None
        self.client = Client(settings.peers, key, service=name, certificates=self.certificates)
        self.authenticator = Authenticator(settings, self.client, self.database)
        # Set on SIGTERM.
        self.stopping = asyncio.Event()
        self.is_publishing = False

        self.handlers: dict[Rpc, Any] = {}
        self.consumers: list[Consumer] = []
        # Run on every replica, and started again whenever they end.
        self.loops: dict[str, Callable[[], Awaitable[object]]] = {}
        # Likewise, on the leading replica alone.
        self.leads: dict[str, Callable[[], Awaitable[object]]] = {}
        # Run once before the service is healthy.
        self.on_start: list[Callable[[], Awaitable[object]]] = []
        # Run all at once on SIGTERM: each takes no more work, and returns when it has none left.
        self.on_drain: list[Callable[[], Awaitable[object]]] = []
        # Run after the last call has been answered.
        self.on_stop: list[Callable[[], Awaitable[object]]] = []
        # For Status: when each kind of work is next due, and further fields of the answer.
        self.next_due: dict[str, sa.ColumnElement[Any]] = {}
        self.figures: dict[str, sa.ColumnElement[Any]] = {}
        self.redo = Redo()
        # Run as an operator accepts the service's restored database.
        self.on_restore: list[Callable[[Tx], Awaitable[None]]] = []
        # For Audit: the tables that are only appended to, and further checks.
        self.history: list[Table[Any]] = []
        self.audits: list[Callable[[Tx], Awaitable[list[Violation]]]] = []
        # Each takes payers' details out of some tables, and says what it could not yet take.
        self.erasers: list[Callable[[Tx, ErasePayersRequest], Awaitable[list[ErasureHold]]]] = []

        self.timer(idempotency.REMEMBERED, "expires_at", idempotency.forget)

    async def unlock(self) -> None:
        """Starts the clock and reads the data key. It comes before `main.build`."""
        async with self.database.begin() as db:
            await self.database.clock.start(db)
        self._data_key = await self.database.transact(partial(data_key.unseal, self.settings))

    def secret(self, purpose: str) -> bytes:
        """32 bytes for one purpose of this service. A new encryption key leaves them the same."""
        return data_key.derive(self._data_key, purpose)

    @cached_property
    def memory(self) -> idempotency.Memory:
        return idempotency.Memory(self.secret("stored answers"))

    def answer(self, request: type[M], handle: Callable[[M], Awaitable[Message]]) -> None:
        """Serves a call whose handler opens its own transactions, and so may use the network."""
        paged = "cursor" in request.DESCRIPTOR.fields_by_name

        async def serve(caller: Caller, asked: Any) -> Message:
            if paged and asked.cursor:
                asked = reads.resume(asked)
            if refusal := caller.confine(asked) or validation.check(asked):
                raise refusal
            return await handle(asked)

        self.handlers[contracts.find(request, self.name)] = serve

    def read(self, request: type[M], handle: Callable[[Tx, M], Awaitable[Message]]) -> None:
        """Serves a call in one transaction."""
        self.answer(request, lambda asked: self.database.transact(lambda tx: handle(tx, asked)))

    def read_of_bill(self, request: type[M], handle: Callable[[Tx, M], Awaitable[Message]]) -> None:
        """Like `read`, for a list of what belongs to a bill. Only `bills` knows if that exists."""

        async def serve(asked: Any) -> Message:
            listed: Any = await self.database.transact(lambda tx: handle(tx, asked))
            if asked.bill_id and not listed.data:
                bill = GetBillRequest(id=asked.bill_id, merchant_id=asked.merchant_id)
                await self.client.call(bill, Bill, wait_for_ready=True)
            return cast(Message, listed)

        self.answer(request, serve)

    @overload
    def write(
        self,
        request: type[M],
        handle: Callable[[Tx, list[Command[M]]], Results],
        *,
        batch: type[Message] | None = None,
        result: type[Message] | None = None,
    ) -> None: ...
    @overload
    def write(
        self,
        request: type[M],
        handle: Callable[[Tx, list[T]], Results],
        *,
        batch: type[Message] | None = None,
        result: type[Message] | None = None,
        prepare: Callable[[list[Command[M]]], Awaitable[list[T]]],
    ) -> None: ...
    @overload
    def write(
        self,
        request: type[M],
        handle: Callable[[Tx, list[T]], Results],
        *,
        batch: type[Message] | None = None,
        draft: Callable[[Command[M]], T],
        prepare: Callable[[list[T]], Awaitable[list[T]]],
    ) -> None: ...
    def write(
        self,
        request: Any,
        handle: Any,
        *,
        batch: Any = None,
        result: Any = None,
        draft: Any = None,
        prepare: Any = None,
    ) -> None:
        """Serves an idempotent write. `handle` gives a result for each item, in order.

        `draft` works on each command alone, before it waits for its batch.
        `prepare` runs before the transaction, may use the network, and gives an item a command.
        `result` is the batch's Result type, if `handle` gives those and not the object alone.
        """
        rpc = contracts.find(request, self.name)
        writer = Writer(
            rpc, self.database, self.memory, result or rpc.response, handle, prepare, draft
        )
        self.handlers[rpc] = writer.one
        if batch:
            many = contracts.find(batch, self.name)
            self.handlers[many] = partial(writer.many, many.response)

    def consume(self, producer: str, handlers: Handlers) -> Consumer:
        """Hands each handler the events that have exactly one of its types.

        It gets each once, and in order. One subject's events should all go to one handler.
        """
        permissions.check_read(self.name, producer)
        for consumer in self.consumers:
            if consumer.producer == producer:
                consumer.add(handlers)
                return consumer
        self.consumers.append(Consumer(self.database, self.client, producer, handlers))
        return self.consumers[-1]

    @overload
    def timer(
        self,
        table: Table[R],
        column: str,
        handle: Callable[[Tx, list[R]], Awaitable[None]],
        *,
        pace: Callable[[], Awaitable[None]] | None = None,
    ) -> None: ...
    @overload
    def timer(
        self,
        table: Table[R],
        column: str,
        handle: Callable[[Tx, T], Awaitable[None]],
        *,
        prepare: Callable[[list[R]], Awaitable[T]],
    ) -> None: ...
    def timer(
        self, table: Any, column: str, handle: Any, *, prepare: Any = None, pace: Any = None
    ) -> None:
        """Hands `handle` the rows whose `column` has fallen due. See Timer."""
        due = Due(table, column)
        self.next_due[due.name] = due.earliest
        self.loops[due.name] = partial(
            Timer(self.database, due, handle, prepare).run, self.session, pace
        )
