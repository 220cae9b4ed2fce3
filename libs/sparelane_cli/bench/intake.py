"""`bench intake`: single bills against an empty route, and batches against single bills."""

import sys
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import cycle, islice
from typing import Final

from sparelane.bills.v1.bills_pb2 import BatchCreateBillsRequest, Bill, BillResults
from sparelane.ids import new_id
from sparelane.runtime.client import Client
from sparelane.runtime.limits import ITEMS_MAX
from sparelane_cli.bench import calls
from sparelane_cli.bench.calls import CONCURRENT, START, Biller, Rates, compare, post_all
from sparelane_cli.bench.imports import time_import, write_rows
from sparelane_cli.bench.lifecycle import expect
from sparelane_cli.bench.result import with_costs
from sparelane_cli.bench.usage import Usage, measuring
from sparelane_cli.errors import Failure
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Rehearsal, rehearse
from sparelane_cli.rest import PROMPT, Api, Json, connect
from sparelane_cli.stack.ports import HOST, reserve_port
from sparelane_cli.stack.processes import Program, Supervisor

# Each kind of batch gets this many times as many bills as are sent singly.
_BATCHED_TIMES: Final = 4
# One batch is read while the one before it is stored.
_BATCH_CALLERS: Final = 2


class Result(Rates):
    """Its own rates are those of single bills, and of the empty route."""

    violations: int
    # By `rest`, `grpc` and `file`. The baseline of each is the rate of single bills.
    batches: dict[str, Rates]
    # While the single bills were sent.
    processes: dict[str, Usage]


async def bench_intake(bills: int) -> Result:
    async with rehearse(START) as rehearsal:
        billers = await calls.add_billers(rehearsal)
        await rehearsal.advance(START)
        say("Timing an empty route while the stack is idle")
        async with _empty_route(rehearsal) as empty:
            bodies = [(empty, billers[0].new_bill())] * bills * _BATCHED_TIMES
            empty_rate = len(bodies) / (await post_all("/v1/bills", bodies, CONCURRENT))[0]

        say(f"Timing {count(bills, 'single bill')}, {CONCURRENT} at a time")
        async with measuring(rehearsal.stack.ready.pids) as processes:
            single_rate = await time_singles(billers, bills)
        batches = {}
        for name, send in ("rest", _by_rest), ("grpc", _by_grpc), ("file", _by_file):
            # What follows from one kind is not charged to the next.
            await rehearsal.advance(START)
            say(f"Timing {count(size := bills * _BATCHED_TIMES, 'bill')} in batches, by {name}")
            batches[name] = compare(size / await send(rehearsal, billers, size), single_rate)
        await rehearsal.advance(START)
        violations = await rehearsal.count_violations()
    own = compare(single_rate, empty_rate)
    return Result(
        own.per_second, own.baseline_per_second, own.ratio, violations, batches, processes
    )


async def time_singles(billers: Sequence[Biller], bills: int) -> float:
    """Gives bills a second."""
    submissions = islice(calls.submissions(billers), bills)
    seconds, answers = await post_all("/v1/bills", submissions, CONCURRENT)
    expect_scheduled([bill["state"] for bill in answers], bills)
    return bills / seconds


def expect_scheduled(states: list[str], bills: int) -> None:
    """So the time includes each bill's check against its mandate."""
    expect("bills' states", Counter(states), Counter(SCHEDULED=bills))


@asynccontextmanager
async def _empty_route(rehearsal: Rehearsal) -> AsyncIterator[Api]:
    async with AsyncExitStack() as exits:
        address = f"{HOST}:{reserve_port(exits)}"
        api = await exits.enter_async_context(connect(f"http://{address}", "none", PROMPT))

        async def is_up() -> bool:
            try:
                return await api.post("/v1/bills", {}) == {}
            except Failure:
                return False

        supervisor = Supervisor(rehearsal.stack.data / "logs", lambda name, pid: None)
        command = sys.executable, "-P", "-m", "sparelane_cli.bench.empty_route", address
        await exits.enter_async_context(supervisor)
        await supervisor.start(Program(name="empty_route", command=command), is_up)
        yield api


async def _time_batches(
    send: Callable[[Api, list[Json]], Awaitable[list[str]]], billers: Sequence[Biller], bills: int
) -> float:
    batches = (
        partial(send, biller.api, [biller.new_bill() for _ in range(min(bills - sent, ITEMS_MAX))])
        for sent, biller in zip(range(0, bills, ITEMS_MAX), cycle(billers))
    )
    seconds, answers = await calls.call_all(batches, _BATCH_CALLERS)
    expect_scheduled([state for states in answers for state in states], bills)
    return seconds


async def _by_rest(rehearsal: Rehearsal, billers: Sequence[Biller], bills: int) -> float:
    async def send(merchant: Api, batch: list[Json]) -> list[str]:
        results = await merchant.batch("/v1/bills/batch", "bills", batch)
        return [each.get("bill", {}).get("state") for each in results]

    return await _time_batches(send, billers, bills)


async def _by_grpc(rehearsal: Rehearsal, billers: Sequence[Biller], bills: int) -> float:
    async def send(merchant: Api, batch: list[Json]) -> list[str]:
        request = BatchCreateBillsRequest(bills=batch, idempotency_key=new_id("key"))
        answer = await client.call(request, BillResults, key=merchant.key)
        return [Bill.State.Name(each.bill.state) for each in answer.results]

    client = Client(rehearsal.stack.ready.grpc, "")
    try:
        return await _time_batches(send, billers, bills)
    finally:
        await client.close()


async def _by_file(rehearsal: Rehearsal, billers: Sequence[Biller], bills: int) -> float:
    """The time is the whole command's, with its start."""

    def row(number: int) -> dict[str, str]:
        bill = billers[0].new_bill()
        return {"amount": "{}.{:02}".format(*divmod(bill.pop("amount_cents"), 100)), **bill}

    write_rows(path := rehearsal.stack.data / "bills.csv", row, bills)
    return (await time_import(billers[0].api, "bills", path, bills)).seconds


def describe(result: Result) -> str:
    lines = [
        f"Empty route {result.baseline_per_second:8,.0f} calls/s",
        f"Single      {result.per_second:8,.0f} bills/s  {result.ratio:5.2f} of the empty route",
    ]
    for name, rates in result.batches.items():
        lines.append(
            f"By {name:9}{rates.per_second:8,.0f} bills/s  {rates.ratio:5.2f} times single"
        )
    return with_costs(lines, result.violations, result.processes)
