"""Brings each fault about on the private stack, and does what an operator would then do."""

import asyncio
import shutil
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Final, TypeVar

import asyncpg
import nats
import psutil

from sparelane.core.v1.core_pb2 import LogEntry
from sparelane.runtime.faults import is_transient
from sparelane.runtime.permissions import subject
from sparelane_cli.bench.faults.clients import PATIENCE_SECONDS, Gate, Line, Merchant
from sparelane_cli.bench.faults.plan import Fault
from sparelane_cli.errors import Failure
from sparelane_cli.recovery import dumps
from sparelane_cli.rehearsal import Rehearsal
from sparelane_cli.rest import Json

T = TypeVar("T")

_POLL_SECONDS: Final = 0.1
_POISONED: Final = {"attempts": ("attempts", "subject_id"), "ledger": ("terms", "merchant_id")}


async def until(what: str, look: Callable[[], Awaitable[T]]) -> T:
    """Looks until it finds something, through whatever other faults are under way."""
    cause: object = "it never came"
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while True:
                try:
                    if found := await look():
                        return found
                except Exception as error:
                    if not (is_transient(error) or isinstance(error, Failure | nats.errors.Error)):
                        raise
                    cause = error
                await asyncio.sleep(_POLL_SECONDS)
    raise Failure(f"Gave up waiting for {what}: {cause}")


class Striker:
    def __init__(
        self, rehearsal: Rehearsal, line: Line, merchants: list[Merchant], errands: Gate
    ) -> None:
        self.fired: Counter[str] = Counter()
        self.restores: list[Json] = []
        # The ids of what restores have lost, and said so.
        self.named: set[str] = set()
        self._rehearsal = rehearsal
        self._stack = rehearsal.stack
        self._line = line
        self._merchants = merchants
        self._errands = errands
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._backups: dict[Fault, Path] = {}

    async def strike(self, fault: Fault) -> None:
        """Returns once it has been made good."""
        await asyncio.sleep(fault.delay_seconds)
        verb, _, noun = fault.kind.partition("_")
        name = fault.target or noun
        if verb == "kill":
            await self._kill(name)
        elif verb == "freeze":
            async with self._frozen(name):
                await asyncio.sleep(fault.seconds)
        else:
            await getattr(self, f"_{fault.kind}")(fault)
        self.fired[fault.kind] += 1

    async def _operate(self, path: str, body: Json | None = None) -> Json:
        return await self._line.send(self._stack.ready.operator_key, path, body)

    async def sql(self, service: str, statement: str) -> object:
        async def run() -> list[object]:
            db = await asyncpg.connect(self._stack.database_urls[service])
            try:
                return [await db.fetchval(statement)]
            finally:
                db.terminate()

        return (await until(f"the database of {service}", run))[0]

    async def _process(self, name: str, *, besides: int = 0) -> psutil.Process:
        """Only ever a descendant of this process: a dead one's pid may be anybody's."""

        async def find() -> list[psutil.Process]:
            pid, own = self._stack.ready.pids[name], psutil.Process().children(recursive=True)
            return [each for each in own if each.pid == pid != besides]

        return (await until(f"{name} to be up", find))[0]

    async def _kill(self, name: str) -> None:
        async with self._turns[name]:
            (process := await self._process(name)).kill()
            await self._process(name, besides=process.pid)

    @asynccontextmanager
    async def _frozen(self, name: str) -> AsyncIterator[psutil.Process]:
        async with self._turns[name]:
            (process := await self._process(name)).suspend()
            family = [process, *process.children()]
            try:
                for each in family:
                    with suppress(psutil.NoSuchProcess):
                        each.suspend()
                yield process
            finally:
                for each in family:
                    with suppress(psutil.NoSuchProcess):
                        each.resume()

    async def _wipe_broker(self, fault: Fault) -> None:
        # Stopped first, so that what it has accepted is never delivered or written again.
        async with self._frozen("nats") as process:
            shutil.rmtree(self._stack.data / "nats")
            process.kill()
            await self._process("nats", besides=process.pid)

    async def _corrupt_message(self, fault: Fault) -> None:
        """One message is no entry at all, and one is an entry whose events are damaged."""
        epoch = await self.sql(fault.target, "SELECT epoch FROM log_head")
        damaged = LogEntry(epoch=str(epoch), events=b"\xff").SerializeToString()

        async def publish() -> bool:
            url = self._stack.servers.nats_url
            async with await nats.connect(url, allow_reconnect=False) as broker:
                for content in damaged, b"\xff":
                    await broker.jetstream().publish(subject(fault.target), content)
            return True

        async with self._turns["nats"]:
            await until("the broker to take a message", publish)

    async def _cut_connections(self, fault: Fault) -> None:
        await self.sql(fault.target, dumps.DISCONNECT)

    async def _poison_event(self, fault: Fault) -> None:
        """As a bad release would, the service fails on one event until it is mended.

        That is a lease, or a merchant's new terms: neither waits for the provider or the clock.
        """
        service, merchant = fault.target, self._merchants[0]
        path, (table, column) = f"/v1/services/{service}/parked-events", _POISONED[service]
        async with self._turns["operator"]:
            owed = await merchant.new_bill(self._rehearsal.today)
            merchant_id = (await self._operate(f"/v1/bills/{owed.id}"))["merchant_id"]
            subject_id = owed.id if service == "attempts" else merchant_id
            rule = f"ADD CONSTRAINT poison CHECK ({column} != '{subject_id}') NOT VALID"
            await self.sql(service, f"ALTER TABLE {table} DROP CONSTRAINT IF EXISTS poison, {rule}")
            if service == "attempts":
                await merchant.pay(owed)
            else:
                terms = {"cooling_off_hours": 1 + self.fired[fault.kind]}
                await self._operate(f"/v1/merchants/{merchant_id}/terms", {"terms": terms})

            async def parked() -> list[Json]:
                return list((await self._operate(f"{path}?subject_id={subject_id}"))["data"])

            first, *_ = await until(f"an event to be parked in {service}", parked)
            await self.sql(service, f"ALTER TABLE {table} DROP CONSTRAINT IF EXISTS poison")
            # A replica that has just taken the lead may have been quicker.
            await self._operate(f"{path}/{first['id']}/replay", {})
            if left := await parked():
                raise Failure(f"A replay has left events parked: {left}")

    async def back_up(self, fault: Fault) -> None:
        file = self._backups[fault] = self._stack.data / f"backup-{len(self._backups)}"
        await dumps.back_up(self._stack.database_urls[fault.target], file)

    async def _restore(self, fault: Fault) -> None:
        """Charges and payouts go on to the last moment. Merchants wait.

        A request whose event never left the lost database is beyond any recovery, so the
        reconciler is first let hear of those that have been acknowledged.
        """
        service, path = fault.target, f"/v1/services/{fault.target}/restores"
        async with self._turns["operator"], self._errands.closed():
            head = await self.sql(service, "SELECT sequence FROM log_head")
            heard = f"SELECT sequence >= {head} FROM cursors WHERE producer = '{service}'"
            await until("the reconciler", lambda: self.sql("reconciler", heard))
            url, file = self._stack.database_urls[service], self._backups[fault]
            await until(f"the restore of {service}", lambda: dumps.restore(service, url, file))

            found = (await self._operate(path))["data"][-1]
            accept = f"{path}/{found['id']}/accept"
            self.restores.append(restore := await self._operate(accept, {}))
            if restore["accepted_by"]:
                await until("the restore's case", lambda: self._send_lost_requests(restore))
                await until("the pauses", self._resume)

    async def _send_lost_requests(self, restore: Json) -> bool:
        """The restore's own case comes after those of its requests."""
        cases = (await self._operate("/v1/cases?kind=DATABASE_RESTORED&limit=1000"))["data"]
        if restore["id"] not in (case["about_id"] for case in cases):
            return False
        lost = (await self._operate("/v1/cases?kind=LOST_REQUEST&state=OPEN&limit=1000"))["data"]
        for merchant in self._merchants:
            for key, request in list(merchant.added.items()):
                if key not in self.named and any(key in case["detail"] for case in lost):
                    self.named.add(key)
                    await merchant.add(*request)
        return True

    async def _resume(self) -> bool:
        """True once both services have heard of the restore, and are sending."""
        services = (await self._operate("/v1/status"))["services"]
        for kind in "charging", "payouts":
            await self._operate(f"/v1/pauses/{kind}/resume", {})
        owners = (each for each in services if each["service"] in ("attempts", "payouts"))
        return all(each["up"] for each in services) and not any(each["lag"] for each in owners)
