"""`bench ledger`: postings through gRPC against bare SQL, and how reads and payouts scale."""

import random
import statistics
import time
from collections import Counter
from datetime import date, timedelta
from typing import Final

import msgspec

from sparelane.gateway.v1.gateway_pb2 import CreateMerchantRequest, Merchant
from sparelane.ids import rising_micros
from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.runtime.client import Client
from sparelane_cli.bench.baseline import run_module
from sparelane_cli.bench.ledger_payout import PayoutCost, time_payout
from sparelane_cli.bench.lifecycle import expect
from sparelane_cli.bench.result import with_costs
from sparelane_cli.bench.usage import Usage, measuring
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Rehearsal, rehearse
from sparelane_cli.stack.processes import run_all

START: Final = date(2027, 2, 1)
# These four are the floor's.
PAYEES: Final = 1000
BATCH: Final = 1000
CENTS: Final = 100
CLIENTS: Final = 2
# Like the floor's accounts, it has a balance and entries, and nothing is paid out of it.
ACCOUNT: Final = "provider_fees"
READS: Final = 200
# The smaller of each pair of sizes is this many times smaller.
SCALE: Final = 100


class Floor(msgspec.Struct):
    transfers_per_second: float


class BalanceTime(msgspec.Struct):
    entries: int
    # Medians, through gRPC: of the balance now, and as of a time halfway through its entries.
    now_ms: float
    as_of_ms: float


class Result(msgspec.Struct, kw_only=True):
    per_second: float
    baseline_per_second: float
    ratio: float
    violations: int
    transfers: int
    seconds: float
    processes: dict[str, Usage]
    balances: list[BalanceTime]
    payouts: list[PayoutCost]


class _Poster:
    """Moves money from one hot account, and remembers what each balance should be."""

    def __init__(self, client: Client, hot: str, payees: list[str]) -> None:
        self.hot = hot
        self.transfers = 0
        self._client = client
        self._payees = payees
        self._paid: Counter[str] = Counter()
        self._templates = {
            payee: pb.CreatePostingRequest(
                reason="A share of the provider's invoice",
                legs=[
                    pb.CreatePostingRequest.Leg(merchant_id=each, account=ACCOUNT, amount_cents=c)
                    for each, c in ((hot, -CENTS), (payee, CENTS))
                ],
            )
            for payee in payees
        }

    async def post(self, size: int = BATCH) -> None:
        payees = random.choices(self._payees, k=size)
        batch = pb.BatchCreatePostingsRequest(postings=[self._templates[each] for each in payees])
        # Ids rise with time, as the floor's do.
        prefix = f"{rising_micros():016x}{random.getrandbits(48):012x}"
        for number, posting in enumerate(batch.postings):
            posting.id = f"{prefix}{number:04x}"
        await self._client.call(batch, pb.PostingResults)
        self._paid.update(payees)
        self.transfers += size

    async def post_until(self, deadline: float) -> None:
        while time.perf_counter() < deadline:
            await self.post()

    async def grow_to(self, transfers: int) -> None:
        while self.transfers < transfers:
            await self.post(min(transfers - self.transfers, BATCH))

    def balances(self) -> Counter[str]:
        cents = Counter({payee: CENTS * times for payee, times in self._paid.items()})
        cents[self.hot] = -cents.total()
        return cents


async def bench_ledger(seconds: float, entries: int, bills: int) -> Result:
    async with rehearse(START) as rehearsal:
        stack = rehearsal.stack
        # First, so that no earlier work has raised the processes' memory.
        payouts = [await time_payout(rehearsal, size) for size in _sizes(bills)]
        client = Client(stack.ready.grpc, stack.ready.operator_key)
        try:
            hot, growing, *payees = await _add_merchants(client, PAYEES + 2)
            posters = _Poster(client, hot, payees), _Poster(client, growing, payees)
            await rehearsal.advance(rehearsal.today)
            say("Timing bare SQL while the stack is idle")
            floor = await run_module(stack, "ledger_floor", seconds, Floor)

            say("Timing postings through gRPC")
            async with measuring(stack.ready.pids) as processes:
                started = time.perf_counter()
                await run_all(*(posters[0].post_until(started + seconds) for _ in range(CLIENTS)))
                seconds = time.perf_counter() - started
            balances = [
                await _time_balance(rehearsal, client, posters[1], n) for n in _sizes(entries)
            ]
            say("Checking every balance")
            await _verify(client, posters)
        finally:
            await client.close()
        violations = await rehearsal.count_violations()
    per_second = posters[0].transfers / seconds
    return Result(
        per_second=round(per_second, 1),
        baseline_per_second=floor.transfers_per_second,
        ratio=round(per_second / floor.transfers_per_second, 2),
        violations=violations,
        transfers=posters[0].transfers,
        seconds=round(seconds, 2),
        processes=processes,
        balances=balances,
        payouts=payouts,
    )


def _sizes(largest: int) -> list[int]:
    return [max(largest // SCALE, 1), largest] if largest else []


async def _add_merchants(client: Client, number: int) -> list[str]:
    ids: list[str] = []

    async def add(names: range) -> None:
        for name in names:
            ids.append(
                (await client.call(CreateMerchantRequest(name=f"Payee {name}"), Merchant)).id
            )

    say(f"Adding {count(number, 'merchant')}")
    await run_all(*(add(range(first, number, 100)) for first in range(100)))
    return ids


async def _time_balance(
    rehearsal: Rehearsal, client: Client, poster: _Poster, entries: int
) -> BalanceTime:
    async def median_ms(request: pb.ListAccountsRequest, transfers: int) -> float:
        times = []
        for _ in range(READS):
            started = time.perf_counter()
            answer = await client.call(request, pb.ListAccountsResponse)
            times.append(time.perf_counter() - started)
        found = sum(each.balance_cents for each in answer.data)
        expect("balances", Counter([found]), Counter([-CENTS * transfers]))
        return round(statistics.median(times) * 1000, 3)

    say(f"Timing a balance of {entries:,} entries")
    await poster.grow_to(entries // 2)
    halfway, then = poster.transfers, rehearsal.now + timedelta(minutes=1)
    await rehearsal.advance(rehearsal.today + timedelta(days=1))
    await poster.grow_to(entries)
    now = pb.ListAccountsRequest(merchant_id=poster.hot, account=ACCOUNT)
    earlier = pb.ListAccountsRequest(merchant_id=poster.hot, account=ACCOUNT, as_of=then)
    return BalanceTime(entries, await median_ms(now, entries), await median_ms(earlier, halfway))


async def _verify(client: Client, posters: tuple[_Poster, ...]) -> None:
    """A refused posting shows here, so the timed loop need not read its answers."""
    expected: Counter[str] = Counter()
    for poster in posters:
        expected.update(poster.balances())
    pages = client.pages(
        pb.ListAccountsRequest(account=ACCOUNT, limit=1000), pb.ListAccountsResponse
    )
    found = Counter([(a.merchant_id, a.balance_cents) async for page in pages for a in page.data])
    expect("balances", found, Counter(each for each in expected.items() if each[1]))


def describe(result: Result) -> str:
    lines = [
        f"Sparelane  {result.per_second:9,.0f} transfers/s  ({result.transfers:,})",
        f"Bare SQL   {result.baseline_per_second:9,.0f} transfers/s",
        f"Ratio      {result.ratio:9.2f}",
    ]
    lines += (
        f"A balance of {each.entries:,} entries: {each.now_ms} ms,"
        f" and {each.as_of_ms} ms as of a past time"
        for each in result.balances
    )
    lines += (
        f"A payout of {count(each.bills, 'bill')}: {each.payout_seconds} s, and"
        f" {each.remittance_seconds} s for its CSV. Peak MB: ledger {each.ledger_peak_mb},"
        f" gateway {each.gateway_peak_mb}"
        for each in result.payouts
    )
    return with_costs(lines, result.violations, result.processes)
