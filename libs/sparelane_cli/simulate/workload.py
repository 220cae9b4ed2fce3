"""Sets people to work, at the very moments when the services' timers fall due."""

import asyncio
from collections.abc import Coroutine
from random import Random
from typing import Any, Final

import aiohttp

from sparelane.bills.v1.bills_pb2 import ListBillsRequest
from sparelane_cli.simulate import opening
from sparelane_cli.simulate.deeds import DEEDS, Deed, Scene, refund, think_again
from sparelane_cli.simulate.deployment import SANDBOX_URL
from sparelane_cli.simulate.fate import Fate
from sparelane_cli.simulate.people import Merchant, People

# About as long as a bill takes from its timer to the provider's answer.
_JITTER_SECONDS: Final = 0.04
_TROUBLES: Final = ("ok", "ok", "ok", "fail", "return", "drop_answer")


class Workload:
    def __init__(self, people: People, fate: Fate) -> None:
        self._people = people
        self._fate = fate
        self._random = random = fate.stream("workload")
        self.plot = opening.draw_plot(random, fate.now)
        self._deeds = random.sample(list(DEEDS), random.randint(3, 9))
        self._refunding = random.choice((0, 0.3, 0.8))
        self._merchants: list[Merchant] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._setting = asyncio.Lock()

    @property
    def is_waiting(self) -> bool:
        """Whether a request has yet to be answered. Raises what any of them has raised."""
        for task in self._tasks:
            if task.done():
                task.result()
        self._tasks = [task for task in self._tasks if not task.done()]
        return bool(self._tasks)

    def open(self) -> None:
        self.trouble_provider()
        for number in range(self.plot.merchants):
            self._start(self._open_merchant(f"m{number + 1}", self._fork()))

    def stir(self) -> None:
        """One merchant does a few things at once."""
        self._start(self._stir(self._fork()))

    def think_again(self) -> None:
        random = self._fork()
        merchant = random.choice(self._merchants)
        self._start(
            think_again(Scene(self._people, self.plot, random, merchant, self._fate.now, ()))
        )

    def trouble_provider(self) -> None:
        random = self._random
        # Rarely, as such a payment is looked up to the seed's end.
        lost = ("unknown_forever",) * (random.random() < 0.2)
        self.set_controls(
            dispute_days=random.choice((0, 1, 3, 5)),
            disputes=random.choice(("win", "lose")),
            payouts=random.choice(_TROUBLES + lost),
            refunds=random.choice((*_TROUBLES, "unknown_reference", *lost)),
            payout_fee_cents=random.choice((0, 25)),
            return_fee_cents=random.choice((0, 250)),
        )

    def set_controls(self, **controls: object) -> None:
        async def post() -> None:
            session = aiohttp.ClientSession(SANDBOX_URL, raise_for_status=True)
            # In turn, or a repeat could begin an outage again after its end.
            async with self._setting, session as http:
                while True:
                    try:
                        await http.post("/controls", json=controls)
                        return
                    except aiohttp.ClientError:
                        await asyncio.sleep(0.01)

        self._fate.note("sandbox", "is set to", str(controls))
        self._start(post())

    def _fork(self) -> Random:
        """So that what one task draws does not depend on when another runs."""
        return Random(self._random.random())

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(asyncio.create_task(work))

    async def _open_merchant(self, name: str, random: Random) -> None:
        now = self._fate.now
        merchant = await opening.open_merchant(self._people, self.plot, random, name, now=now)
        self._merchants.append(merchant)

    async def _stir(self, random: Random) -> None:
        merchant = random.choice(self._merchants)
        bills = await self._people.rows(ListBillsRequest(), merchant.key)

        async def do(deed: Deed, random: Random) -> None:
            await asyncio.sleep(random.random() * _JITTER_SECONDS)
            await deed(Scene(self._people, self.plot, random, merchant, self._fate.now, bills))

        chosen = random.choices(self._deeds, [DEEDS[deed] for deed in self._deeds], k=3)
        # Refunds are possible only late in a seed, and would otherwise be few.
        chosen += [refund] * (random.random() < self._refunding)
        await asyncio.gather(*(do(deed, Random(random.random())) for deed in chosen))
