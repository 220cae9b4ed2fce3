"""The path of every write: check each item, join a batch, and commit once per idempotency key."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, Final, Generic, NamedTuple, TypeVar

from google.protobuf.message import Message
from google.rpc import code_pb2

from sparelane.core.v1.core_pb2 import ADMIN, READ, Error, Event
from sparelane.core.v1.recovery_pb2 import Requests
from sparelane.core.v1.runtime_pb2 import AuditEntry
from sparelane.messages import M, to_message
from sparelane.refusal import Refusal
from sparelane.runtime import audit_log, idempotency, personal, telemetry, validation
from sparelane.runtime.auth import Caller
from sparelane.runtime.batching import BATCH_SIZE_MAX, Batcher
from sparelane.runtime.contracts import Rpc, batch_field
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.idempotency import REMEMBERED, Memory, Remembered, Result

T = TypeVar("T")

REQUEST_DONE: Final = "request.done"

# A tenth of a millisecond's work, or so.
_SLICE_ITEMS: Final = 25


class Command(NamedTuple, Generic[M]):
    """One valid item of a write."""

    request: M
    traceparent: str
    caller: Caller

    def new_trace(self, name: str) -> str:
        """For what the item creates. Alone, it carries on its call's trace."""
        return self.traceparent


class _BatchItem(Command[M]):
    __slots__ = ()

    def new_trace(self, name: str) -> str:
        return telemetry.branch(name, self.traceparent)


class _Call(NamedTuple):
    key: str
    digest: bytes
    commands: list[Command[Any]]
    # What the handler gets for each.
    items: Sequence[object]


class Writer:
    """Serves a write and its Batch… form, which share one handler."""

    def __init__(
        self,
        rpc: Rpc,
        database: Database,
        memory: Memory,
        result: type[Message],
        handle: Callable[[Tx, list[Any]], Awaitable[Sequence[Result]]],
        prepare: Callable[[list[Any]], Awaitable[Sequence[object]]] | None,
        draft: Callable[[Command[Any]], object] | None = None,
    ) -> None:
        self._rpc = rpc
        self._database = database
        self._memory = memory
        self._result = result
        # The handler gives a batch's Result, which says more than the object in it.
        self._wraps = result.DESCRIPTOR.name == "Result"
        self._handle = handle
        self._prepare = prepare
        self._draft = draft
        self._batcher = Batcher(partial(self._run, keep=True))
        self._dry_runs = Batcher(partial(self._run, keep=False))

    async def one(self, caller: Caller, request: Any) -> Message:
        result: Result | None = caller.confine(request) or validation.check(request)
        if result is None:
            (result,) = await self._submit(caller, request, [request])
        if isinstance(result, Refusal):
            raise result
        return self._unwrap(result)  # type: ignore[no-any-return]

    async def many(self, response: Any, caller: Caller, request: Any) -> Message:
        if refusal := validation.check(request):
            raise refusal
        items = getattr(request, str(batch_field(type(request))))[:]
        refusals = await _in_slices(lambda item: caller.confine(item) or _check_item(item), items)
        valid = [item for item, refusal in zip(items, refusals, strict=True) if not refusal]
        results = iter(await self._submit(caller, request, valid))
        field = response.Result.DESCRIPTOR.fields[0].name
        answer: Any = response()
        rows = answer.results

        def add(refusal: Refusal | None) -> None:
            if isinstance(result := refusal or next(results), Refusal):
                status, row = code_pb2.Code.Value(result.status), len(rows) + 1
                rows.add(
                    error=Error(status=status, code=result.code, detail=result.detail, row=row)
                )
            elif self._wraps:
                rows.append(result)
            else:
                getattr(rows.add(), field).CopyFrom(result)

        await _in_slices(add, refusals)
        return answer  # type: ignore[no-any-return]

    async def _submit(self, caller: Caller, request: Any, items: list[Message]) -> list[Result]:
        self._database.courtesy.note_call(len(items))
        # A merchant's keys share their idempotency keys, so a retry is safe across a rotation.
        owner = caller.agent_id or caller.merchant_id or caller.hands[0]
        key = request.idempotency_key and idempotency.stored_key(owner, request.idempotency_key)
        digest = idempotency.digest(request) if key else b""
        if self._rpc.scope in (ADMIN, READ):
            # The answer may hold a secret, which only the key that asked may see again.
            digest += caller.key_id.encode()
        traceparent = telemetry.current_traceparent()
        kind = _BatchItem if batch_field(type(request)) else Command
        commands: list[Command[Any]] = [kind(item, traceparent, caller) for item in items]
        drafts = await _in_slices(self._draft, commands) if self._draft else commands
        call = _Call(key, digest, commands, drafts)
        if getattr(request, "dry_run", False):
            # Alone in its batch, so that it does not see another dry run's changes.
            answer = await self._dry_runs.submit(call, BATCH_SIZE_MAX, sender=owner)
        else:
            answer = await self._batcher.submit(call, len(items) or 1, sender=owner)
        if isinstance(answer, Refusal):
            raise answer
        return answer

    async def _run(self, calls: list[_Call], *, keep: bool) -> list[list[Result] | Refusal]:
        given = [item for call in calls for item in call.items]
        prepared = iter(await self._prepare(given) if self._prepare and given else given)
        items = [list(islice(prepared, len(call.commands))) for call in calls]
        return await self._database.transact(partial(self._commit, calls, items), keep=keep)

    async def _commit(
        self, calls: list[_Call], items: list[list[object]], tx: Tx
    ) -> list[list[Result] | Refusal]:
        stored = await REMEMBERED.by_id(tx, (call.key for call in calls if call.key))
        firsts: dict[str | int, int] = {}
        for place, call in enumerate(calls):
            if call.key not in stored:
                firsts.setdefault(call.key or place, place)

        fresh = [item for place in firsts.values() for item in items[place]]
        results = iter(await self._handle(tx, fresh) if fresh else ())
        answers = {place: list(islice(results, len(items[place]))) for place in firsts.values()}
        kept = {
            call.key: self._keep(call, answer, now=tx.now)
            for place, answer in answers.items()
            if (call := calls[place]).key
        }
        await REMEMBERED.insert(tx, kept.values())
        await self._record(tx, [(calls[place], answer) for place, answer in answers.items()], kept)
        stored |= kept
        return [
            answers[place]
            if place in answers
            else self._memory.replay(stored[call.key], call.digest, self._result)
            for place, call in enumerate(calls)
        ]

    def _keep(self, call: _Call, results: list[Result], *, now: datetime) -> Remembered:
        about_ids = [
            personal.about_id(command.request, self._unwrap(result))
            for command, result in zip(call.commands, results, strict=True)
        ]
        return self._memory.keep(
            call.key, call.digest, results, kind=self._result, about_ids=about_ids, now=now
        )

    async def _record(
        self, tx: Tx, done: list[tuple[_Call, list[Result]]], kept: dict[str, Remembered]
    ) -> None:
        """Also as an event, so that a restore cannot lose a request without a trace."""
        entries: list[audit_log.Entry] = []
        told = Requests()
        for call, results in done:
            if call.commands:
                requests = [command.request for command in call.commands]
                shown = map(self._unwrap, results) if self._wraps else results
                items = zip(requests, shown, strict=True)
                caller, name = call.commands[0].caller, self._rpc.descriptor.name
                digest = kept[call.key].request_digest if call.key else b""
                for entry in audit_log.entries(caller, name, items, now=tx.now):
                    entries.append(entry)
                    if not entry.code:
                        message = to_message(AuditEntry, entry)
                        told.requests.add(entry=message, key=call.key, digest=digest)
        await audit_log.AUDIT_LOG.insert(tx, entries)
        if told.requests:
            tx.emit(REQUEST_DONE, told, Event(subject_id="requests"))

    def _unwrap(self, result: Result) -> Any:
        if isinstance(result, Refusal) or not self._wraps:
            return result
        return getattr(result, result.DESCRIPTOR.fields[0].name)


async def _in_slices(work: Callable[[Any], T], items: Sequence[object]) -> list[T]:
    """Lets the batch ahead take its turns, so that this work fills its waits for the database."""
    done: list[T] = []
    for start in range(0, len(items), _SLICE_ITEMS):
        if start:
            await asyncio.sleep(0)
        done += map(work, items[start : start + _SLICE_ITEMS])
    return done


def _check_item(item: Any) -> Refusal | None:
    if item.idempotency_key:
        return validation.invalid(["idempotency_key: give it on the batch, not on an item"])
    return validation.check(item)
