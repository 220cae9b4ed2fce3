"""An event loop in which nothing happens by chance, but the seed's.

Tasks run until all of them wait. The seed then picks one that wants its database, and only that
one waits for real input. With none left, the loop's time jumps to its next timer.
"""

import asyncio
import selectors
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from random import Random
from typing import Any, Final, TypeVar

T = TypeVar("T")

# What a transaction takes of the loop's time.
_TURN_SECONDS: Final = 0.001
# Timers that tie would fire in an order that depends on what the heap held before.
_TIE_SECONDS: Final = 1e-10
# Real seconds. They are counted one by one, so that a suspended process is not taken for stuck.
_STALL_SECONDS: Final = 120


class Owner:
    """A simulated process. The tasks that its tasks start are its own too."""

    def __init__(self) -> None:
        self.tasks: list[asyncio.Task[Any]] = []
        self.is_frozen = False
        self.is_dead = False


class _Selector(selectors.DefaultSelector):
    def __init__(self, awaits_input: Callable[[], bool], pick: Callable[[float | None], None]):
        super().__init__()
        self._awaits_input = awaits_input
        self._pick = pick

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout == 0:
            return []
        if not self._awaits_input():
            self._pick(timeout)
            return []
        for _ in range(_STALL_SECONDS):
            if ready := super().select(1):
                return ready
        raise RuntimeError("A transaction waits for something other than PostgreSQL.")


class Scheduler(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__(_Selector(lambda: self._has_turn, self._pick))
        self.set_task_factory(self._create_task)
        self._has_turn = False
        self.begin(Random(0))

    def begin(self, random: Random) -> None:
        """Forgets the last seed, whose tasks have all ended."""
        self._random = random
        self._seconds = self._tie_seconds = 0.0
        self._owners: dict[Any, Owner] = {}
        self._waiting: list[tuple[Owner, asyncio.Future[None]]] = []
        self._unhurried: list[Callable[[], None]] = []
        self._idlers: list[asyncio.Future[None]] = []
        # How often unhurried work goes ahead of a transaction. Each time makes a batch smaller.
        self._haste = random.choice((0, 0.02, 0.1))
        self.outsider = Owner()

    def end(self) -> None:
        """Ends every task."""
        while tasks := [task for task in self._owners if not task.done()]:
            for task in tasks:
                self._owners[task].is_dead = True
                task.cancel()
            self.call_soon(self.stop)
            self.run_forever()

    @contextmanager
    def awaiting_input(self) -> Iterator[None]:
        """Time stands still, and the loop waits for PostgreSQL."""
        self._has_turn = True
        try:
            yield
        finally:
            self._has_turn = False

    def time(self) -> float:
        return self._seconds

    def call_at(self, when: float, *args: Any, **kwargs: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        self._tie_seconds += _TIE_SECONDS
        return super().call_at(when + self._tie_seconds, *args, **kwargs)

    @property
    def owner(self) -> Owner:
        """Of the running task."""
        return self._owners.get(asyncio.current_task(self), self.outsider)

    def start(self, owner: Owner, work: Coroutine[Any, Any, T], **how: Any) -> asyncio.Task[T]:
        task = asyncio.Task(work, loop=self, **how)
        self._owners[task] = owner
        owner.tasks.append(task)
        return task

    def kill(self, owner: Owner) -> None:
        """Its tasks unwind, but get no further turn."""
        owner.is_dead = True
        for task in owner.tasks:
            task.cancel()

    async def thawed(self) -> None:
        """Holds the running task for as long as its process is frozen."""
        if self.owner.is_frozen or self.owner.is_dead:
            async with self.turn():
                pass

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Inside it no other task runs, and real input may be awaited."""
        if self.owner.is_dead:
            raise asyncio.CancelledError
        granted: asyncio.Future[None] = self.create_future()
        self._waiting.append((self.owner, granted))
        await granted
        try:
            with self.awaiting_input():
                yield
        finally:
            self._seconds += _TURN_SECONDS

    def unhurried(self, work: Callable[[], None]) -> None:
        """Most likely done once no transaction is waiting."""
        self._unhurried.append(work)

    async def idle(self) -> None:
        """Returns once nothing can happen until time passes."""
        self._idlers.append(idle := self.create_future())
        await idle

    def _create_task(self, loop: object, work: Any, **how: Any) -> asyncio.Task[Any]:
        return self.start(self.owner, work, **how)

    def _pick(self, timer_seconds: float | None) -> None:
        random = self._random
        self._waiting = [each for each in self._waiting if not each[1].done()]
        able = [granted for owner, granted in self._waiting if not owner.is_frozen]
        if self._unhurried and (not able or random.random() < self._haste):
            self._unhurried.pop(random.randrange(len(self._unhurried)))()
        elif able:
            random.choice(able).set_result(None)
        elif self._idlers and (timer_seconds is None or timer_seconds > _TURN_SECONDS):
            if not (idle := self._idlers.pop()).done():
                idle.set_result(None)
        elif timer_seconds is None:
            raise RuntimeError("Every task waits, and no timer is set.")
        else:
            self._seconds += timer_seconds
