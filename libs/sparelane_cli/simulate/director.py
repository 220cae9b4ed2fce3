"""Takes one seed from its first merchant to its last audit, a step of business time at a time."""

import asyncio
from datetime import datetime, timedelta
from functools import partial
from typing import Final

from sparelane.calendar import DAY
from sparelane.runtime.client import Client
from sparelane.runtime.sweeps import until_at_rest
from sparelane_cli.audit.facts import violation
from sparelane_cli.simulate.cluster import Cluster
from sparelane_cli.simulate.deployment import SIMULATED
from sparelane_cli.simulate.judge import Judge, Violated
from sparelane_cli.simulate.lookout import Lookout
from sparelane_cli.simulate.workload import Workload

_HOUR: Final = timedelta(hours=1)
# Of the loop's time. It is several times the longest that any of the product's loops sleeps.
_PATIENCE_SECONDS: Final = 120
# A debit that is sent as faults stop needs about this long to succeed and settle.
_CALM_STRETCH: Final = 8 * DAY
_CALM_STRETCHES_MAX: Final = 5


class Director:
    def __init__(self, cluster: Cluster, workload: Workload, judge: Judge, client: Client) -> None:
        self._cluster = cluster
        self._fate = cluster.fate
        self._workload = workload
        self._judge = judge
        self._client = client
        self._random = cluster.fate.stream("steps")
        self._lookout = Lookout(cluster)
        self._provider_is_down = False

    async def run(self) -> None:
        """Raises Violated."""
        for name in SIMULATED:
            self._cluster.start(name)
        await self._settle()
        self._workload.open()
        await self._settle()
        self._workload.stir()
        await self._settle()
        await self._storm()
        await self._calm()

    async def _storm(self) -> None:
        fate, random = self._fate, self._random
        length = random.randint(5, 12) * DAY
        ends_at, audit_at = fate.now + length, fate.now + random.random() * length
        while fate.now < ends_at:
            self._begin_outage()
            day = fate.now.date()
            self._step(self._choose_time())
            is_charging = "bills.lease_at" in self._lookout.due("bills")
            if random.random() < (0.8 if is_charging else 0.45):
                self._workload.stir()
            if random.random() < 0.15:
                self._workload.trouble_provider()
            await self._settle()
            # Afterwards, so that it comes between a send that has failed and the next.
            if is_charging and random.random() < 0.5:
                self._workload.think_again()
                await self._settle()
            if fate.now >= audit_at and not self._is_disturbed:
                audit_at = datetime.max.replace(tzinfo=audit_at.tzinfo)
                await self._rest()
                await self._judge.audit_midway()
            elif fate.now.date() != day and self._cluster.is_whole:
                await self._judge.check_books()

    def _choose_time(self) -> datetime:
        """Each step costs, so most pass several timers. Those soon after a fault matter most."""
        now, random = self._fate.now, self._random
        to = self._lookout.next_timer_at() or now + DAY
        if to - now < _HOUR and random.random() < 0.5:
            return to
        if (later := now + random.choice((3, 12, 24, 24)) * _HOUR) > to:
            self._fate.fired["timers_late"] += 1
        return max(to, later)

    async def _calm(self) -> None:
        fate = self._fate
        fate.calm()
        self._workload.set_controls(payouts="ok", refunds="ok")
        await self._settle()
        while held_until := fate.holds_until:
            self._step(held_until)
            await self._settle()
        await self._rest()
        for stretch in range(1, _CALM_STRETCHES_MAX + 1):
            for _ in range(4):
                self._step(fate.now + _CALM_STRETCH / 4)
                await self._settle()
            await self._rest()
            if await self._judge.audit(is_last_chance=stretch == _CALM_STRETCHES_MAX):
                return

    def _step(self, to: datetime) -> None:
        self._fate.step(to)
        self._lookout.wake_due()

    @property
    def _is_disturbed(self) -> bool:
        """Whether work may be unable to finish until a later step."""
        return self._cluster.broker.is_down or not self._cluster.is_whole

    def _begin_outage(self) -> None:
        fate, cluster = self._fate, self._cluster
        if not self._provider_is_down and fate.strikes("provider_outage", "sandbox"):
            self._set_provider_down(True)
            fate.hold(partial(self._set_provider_down, False))
        if cluster.is_whole and fate.tempts("service_outage"):
            fate.fire("service_outage", name := fate.random.choice(SIMULATED))
            cluster.take_down(name)
        if not cluster.broker.is_down and fate.strikes("broker_outage", "broker"):
            cluster.broker.is_down = True
            fate.hold(partial(setattr, cluster.broker, "is_down", False))

    def _set_provider_down(self, is_down: bool) -> None:
        self._provider_is_down = is_down
        self._workload.set_controls(outage=is_down)

    async def _settle(self) -> None:
        """Lets the services do what is due at this instant, and answer every request."""
        cluster, scheduler = self._cluster, self._cluster.scheduler
        deadline, pause_seconds = scheduler.time() + _PATIENCE_SECONDS, 0.02
        while True:
            await scheduler.idle()
            self._judge.check_log()
            await self._lookout.look()
            busy = self._lookout.busy() + ["a request"] * self._workload.is_waiting
            if self._is_disturbed or not busy:
                break
            if scheduler.time() > deadline:
                raise _stuck(", ".join(busy))
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(pause_seconds * 2, 1)
        cluster.retire_woken()

    async def _rest(self) -> None:
        """Also waits for every consumer to catch up."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await until_at_rest(self._client)
        except TimeoutError:
            self._judge.check_log()
            raise _stuck("the services") from None
        await self._settle()


def _stuck(what: str) -> Violated:
    detail = f"After {_PATIENCE_SECONDS} seconds at one instant of business time, work remains."
    return Violated([violation(3, "STUCK", what, detail)])
