"""The services' processes: started, crashed, frozen, and started again."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from sparelane.core.v1.core_pb2 import LogEntry
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.faults import is_transient, log
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Settings
from sparelane_cli.simulate.broker import Broker
from sparelane_cli.simulate.databases import Engine, Store
from sparelane_cli.simulate.fate import Fate
from sparelane_cli.simulate.process import Process
from sparelane_cli.simulate.scheduler import Scheduler


class Cluster:
    def __init__(
        self,
        scheduler: Scheduler,
        fate: Fate,
        stores: Mapping[str, Store],
        settings: Mapping[str, Settings],
    ) -> None:
        self.scheduler = scheduler
        self.fate = fate
        self.broker = Broker(scheduler, fate, self._subscribers)
        # The process that takes each service's calls. A service in an outage has none.
        self.current: dict[str, Process] = {}
        # The services that have run a transaction since this was last cleared.
        self.stirred: set[str] = set()
        self.processes: list[Process] = []
        # Those that have woken from a pause, and run beside their successors.
        self._woken: list[Process] = []
        self.stores = stores
        self._settings = settings

    @property
    def is_whole(self) -> bool:
        return len(self.current) == len(self.stores)

    def start(self, name: str) -> None:
        store = self.stores[name]
        service = Service(name, self._settings[name])
        process = self.current[name] = Process(service, self.scheduler)
        engine: Any = Engine(
            name,
            store,
            self.scheduler,
            self.fate,
            committed=partial(self._committed, name),
            crash=partial(self.crash, process),
        )
        service.database.engine, service.database.clock = engine, self.fate
        service.database.begin = engine.begin  # type: ignore[method-assign]
        self.processes.append(process)
        self.scheduler.start(process, self._boot(process))

    async def _boot(self, process: Process) -> None:
        try:
            await process.boot()
        except Exception as error:
            log.exception("%s cannot start", process.name)
            # A process that loses its database as it starts exits, and is started again.
            if is_transient(error):
                self.crash(process)

    def stop(self, process: Process) -> None:
        process.cut_off()
        self.scheduler.kill(process)
        if self.current.get(process.name) is process:
            del self.current[process.name]

    def crash(self, process: Process) -> None:
        self.stop(process)
        self._replace(process)

    def take_down(self, name: str) -> None:
        self.stop(self.current[name])
        self.fate.hold(partial(self.start, name))

    def freeze(self, process: Process) -> None:
        """It loses its session, so a successor takes over its work. It wakes at a later step."""
        process.is_frozen = True
        process.cut_off()
        self._replace(process)
        self.fate.hold(partial(self._thaw, process))

    def retire_woken(self) -> None:
        while self._woken:
            self.stop(self._woken.pop())

    def _thaw(self, process: Process) -> None:
        self.fate.note(process.name, "wakes from its pause")
        process.is_frozen = False
        self._woken.append(process)

    def _replace(self, process: Process) -> None:
        if process not in self._woken:
            self.start(process.name)

    def _living(self) -> list[Process]:
        return [*self.current.values(), *self._woken]

    def _subscribers(self) -> Iterator[tuple[str, Consumer]]:
        return ((each.name, c) for each in self._living() for c in each.service.consumers)

    def _committed(self, name: str, woken: list[str], entries: list[LogEntry]) -> None:
        self.stirred.add(name)
        for process in self._living() if woken else ():
            if process.name == name:
                process.service.session.wake(*woken)
        for entry in entries:
            self.fate.note_entry(name, entry)
            self.broker.publish(name, entry)
