"""What the benchmarks of single calls share: merchants with bills to send, and their callers."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from datetime import date, timedelta
from functools import partial
from typing import Final, Self, TypeVar

import msgspec

from sparelane_cli.rehearsal import Payer, Rehearsal
from sparelane_cli.rest import Api, Json

T = TypeVar("T")

START: Final = date(2027, 2, 1)
CONCURRENT: Final = 64
CENTS: Final = 10_000
_DUE: Final = (START + timedelta(days=10)).isoformat()
# So that no key's rate limit is what is measured.
_MERCHANTS: Final = 4


class Rates(msgspec.Struct):
    per_second: float
    baseline_per_second: float
    ratio: float


def compare(per_second: float, baseline_per_second: float) -> Rates:
    ratio = per_second / baseline_per_second
    return Rates(round(per_second, 1), round(baseline_per_second, 1), round(ratio, 3))


class Biller:
    """A merchant whose mandates cover every bill that it makes."""

    def __init__(self, api: Api, payers: Sequence[Payer]) -> None:
        self.api = api
        self.payers = payers
        self._numbers = itertools.count()

    @classmethod
    async def add(cls, rehearsal: Rehearsal, name: str) -> Self:
        cards = (f"ok:{name}-{n}" for n in range(CONCURRENT))
        payers = [Payer(f"payer-{n}", CENTS, [("card", card)]) for n, card in enumerate(cards)]
        return cls(await rehearsal.add_merchant(name, payers), payers)

    def new_bill(self) -> Json:
        number = next(self._numbers)
        return {
            "external_id": f"INV-{number}",
            "customer_reference": self.payers[number % len(self.payers)].reference,
            "amount_cents": CENTS,
            "due_date": _DUE,
        }


async def add_billers(rehearsal: Rehearsal) -> list[Biller]:
    return [await Biller.add(rehearsal, f"Merchant {n}") for n in range(_MERCHANTS)]


def submissions(billers: Sequence[Biller]) -> Iterator[tuple[Api, Json]]:
    """New bills without end, from each merchant in turn."""
    return ((biller.api, biller.new_bill()) for biller in itertools.cycle(billers))


async def call_all(
    calls: Iterable[Callable[[], Awaitable[T]]], callers: int
) -> tuple[float, list[T]]:
    """Each caller waits for its answer before it calls again. Gives seconds, and the answers."""
    answers: list[T] = []
    waiting = iter(list(calls))

    async def keep_calling() -> None:
        for call in waiting:
            answers.append(await call())

    started = time.perf_counter()
    await asyncio.gather(*(keep_calling() for _ in range(callers)))
    return time.perf_counter() - started, answers


async def post_all(
    path: str, calls: Iterable[tuple[Api, Json]], callers: int
) -> tuple[float, list[Json]]:
    return await call_all((partial(api.post, path, body) for api, body in calls), callers)
