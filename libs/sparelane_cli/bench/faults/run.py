"""Takes bills to payout a day at a time, with faults as each day's charges and payouts go out."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Final

import aiohttp
import asyncpg
import msgspec

from sparelane.calendar import DAY, SYDNEY, at_hour
from sparelane.runtime.faults import is_transient
from sparelane_cli.bench.faults.accounts import Finding, account_for
from sparelane_cli.bench.faults.clients import (
    CEILING_CENTS,
    METHODS,
    PATIENCE_SECONDS,
    Gate,
    Line,
    Merchant,
)
from sparelane_cli.bench.faults.plan import Fault, plan
from sparelane_cli.bench.faults.strikes import Striker
from sparelane_cli.bench.lifecycle import START
from sparelane_cli.errors import Failure
from sparelane_cli.progress import say
from sparelane_cli.rehearsal import HOUR, Payer, Rehearsal, rehearse
from sparelane_cli.rest import connect
from sparelane_cli.stack.processes import Supervisor, run_all

MERCHANTS: Final = 4
_CUSTOMERS: Final = 40
# Those of a wave overlap.
_WAVE_FAULTS: Final = 4
_ERRANDS_PER_WAVE: Final = 4
_WATCH_SECONDS: Final = 0.01


class FaultsResult(msgspec.Struct, kw_only=True):
    seed: int
    faults: dict[str, int]
    days: int
    seconds: float
    # By kind of request. A batch counts once.
    acknowledged: dict[str, int]
    # Tries that got no answer, or a 503.
    repeats: int
    bills: int
    # After restores: events that came back from the reconciler, and requests reported as lost.
    recovered_events: int
    named_requests: int
    lost: int
    doubled: int
    violations: int


class _Days:
    def __init__(self, rehearsal: Rehearsal, line: Line, merchants: list[Merchant]) -> None:
        self._rehearsal = rehearsal
        self._line = line
        self._merchants = merchants
        self._errands = Gate()
        self.striker = Striker(rehearsal, line, merchants, self._errands)

    async def submit(self, bills: int) -> None:
        today, size = self._rehearsal.today, max(bills // MERCHANTS, 1)
        await run_all(*(merchant.submit_batch(today, size) for merchant in self._merchants))

    async def live(self, faults: Sequence[Fault]) -> None:
        """A wave strikes at the provider's first charge of the day, and one at its first payout."""
        waves = {"charge": faults[:_WAVE_FAULTS], "payout": faults[_WAVE_FAULTS:]}
        count = "SELECT count(*) FROM payments WHERE kind = '{}'".format
        before = {kind: await self.striker.sql("sandbox", count(kind)) for kind in waves}
        ended = asyncio.Event()

        async def strike() -> None:
            for kind, wave in waves.items():
                await self._watch(count(kind), before[kind], ended)
                busy = (self._run_errands(merchant) for merchant in self._merchants if wave)
                await run_all(*map(self.striker.strike, wave), *busy)

        async def advance() -> None:
            await self.advance()
            ended.set()

        await run_all(strike(), advance())
        self._rehearsal.today += DAY

    async def advance(self) -> None:
        rehearsal = self._rehearsal
        key, to = rehearsal.operator.key, at_hour(rehearsal.today + DAY, HOUR, SYDNEY)
        while True:
            answer = await self._line.send(
                key, "/v1/sandbox/clock", {"to": to}, seconds=PATIENCE_SECONDS
            )
            if (code := answer.get("code")) is None:
                return
            if code != "DATABASE_RESTORED":
                raise Failure(f"The clock does not move: {answer}")
            await asyncio.sleep(0.5)

    async def _watch(self, query: str, before: object, ended: asyncio.Event) -> None:
        """A weekend has no payouts, and its faults come at its end."""
        try:
            db = await asyncpg.connect(self._rehearsal.stack.database_urls["sandbox"])
            try:
                while not ended.is_set() and await db.fetchval(query) == before:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(ended.wait(), _WATCH_SECONDS)
            finally:
                db.terminate()
        except Exception as error:
            if not is_transient(error):
                raise

    async def _run_errands(self, merchant: Merchant) -> None:
        for _ in range(_ERRANDS_PER_WAVE):
            async with self._errands.passing():
                await merchant.act(self._rehearsal.today, self._rehearsal.now)


async def bench_faults(count: int, seed: int, bills_per_day: int) -> FaultsResult:
    # It would tell of every process that dies, which here is the point.
    logging.getLogger(Supervisor.__module__).setLevel(logging.ERROR)
    faults, per_day = plan(seed, count), 2 * _WAVE_FAULTS
    # The first day has no charges yet.
    days = [[], *(faults[start : start + per_day] for start in range(0, count, per_day))]
    connector = aiohttp.TCPConnector(force_close=True)
    async with (
        aiohttp.ClientSession(connector=connector) as http,
        rehearse(START, replicas=2) as rehearsal,
        connect(rehearsal.stack.ready.sandbox, "") as provider,
        AsyncExitStack() as exits,
    ):
        exits.callback(_tell_exceptions, rehearsal.stack.data / "logs")
        line = Line(http, rehearsal.stack.ready.gateway)
        merchants = [await _add_merchant(rehearsal, line, seed, n) for n in range(MERCHANTS)]
        run, started = _Days(rehearsal, line, merchants), time.perf_counter()
        for today, tomorrow in zip(days, [*days[1:], []], strict=True):
            for fault in (each for each in tomorrow if each.kind == "restore"):
                await run.striker.back_up(fault)
            await run.submit(bills_per_day)
            names = (f"{fault.kind} {fault.target}".strip() for fault in today)
            say(f"{rehearsal.today}: {', '.join(names) or 'no fault'}")
            await run.live(today)
        seconds = time.perf_counter() - started

        say("Letting the last bills be paid out, and accounting for every request")
        await rehearsal.finish(rehearsal.today)
        striker, findings = run.striker, [Finding("error", each) for each in line.errors]
        for merchant in merchants:
            api = rehearsal.operator.with_key(merchant.key)
            findings += await account_for(merchant, api, provider, striker.named)
        for finding in findings:
            say(f"{finding.kind.capitalize()}: {finding.detail}")
        if not (violations := len(findings) + await rehearsal.count_violations()):
            exits.pop_all()
        kinds = Counter(finding.kind for finding in findings)
        behind = (
            r["heard_sequence"] - r["restored_sequence"] - r["missing_events"]
            for r in striker.restores
        )
        return FaultsResult(
            seed=seed,
            faults=dict(sorted(striker.fired.items())),
            days=len(days),
            seconds=round(seconds, 1),
            acknowledged=dict(sum((each.acknowledged for each in merchants), Counter())),
            repeats=line.repeats,
            bills=sum(len(each.bills) for each in merchants),
            recovered_events=sum(behind),
            named_requests=sum(each["lost_requests"] for each in striker.restores),
            lost=kinds["lost"],
            doubled=kinds["doubled"],
            violations=violations,
        )


def _tell_exceptions(logs: Path) -> None:
    """After a failure, as the logs go with the stack. Poisoned events cause some on purpose."""
    seen = {}
    for file in sorted(logs.glob("*.log")):
        for line in file.read_text(errors="replace").splitlines():
            if line.startswith("{") and '"exception"' in line:
                record = msgspec.json.decode(line)
                seen[record["service"], record["exception"].splitlines()[-1]] = record
    for record in seen.values():
        say(f"{record['service']} logged: {record['message']}\n{record['exception']}")


async def _add_merchant(rehearsal: Rehearsal, line: Line, seed: int, number: int) -> Merchant:
    payers = [
        Payer(
            f"Customer {n}",
            CEILING_CENTS,
            [("card", f"{token}:{number}-{n}") for token in METHODS[n % len(METHODS)]],
        )
        for n in range(_CUSTOMERS)
    ]
    api = await rehearsal.add_merchant(f"Merchant {number + 1}", payers)
    return Merchant(line, api.key, [payer.reference for payer in payers], f"{seed}/{number}")


def describe(result: FaultsResult) -> str:
    lines = [f"{kind:18}{fired:7}" for kind, fired in result.faults.items()]
    figures = {
        "Faults": sum(result.faults.values()),
        "Seconds": round(result.seconds),
        "Bills": result.bills,
        "Acknowledged": sum(result.acknowledged.values()),
        "Sent again": result.repeats,
        "Events recovered": result.recovered_events,
        "Named as lost": result.named_requests,
        "Lost": result.lost,
        "Doubled": result.doubled,
        "Violations": result.violations,
    }
    return "\n".join([*lines, "", *(f"{name:18}{figure:7}" for name, figure in figures.items())])
