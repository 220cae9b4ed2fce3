"""Stands in for JetStream, which may lose, repeat and reorder anything."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from sparelane.core.v1.core_pb2 import LogEntry
from sparelane.runtime.consumer import Consumer
from sparelane_cli.simulate.fate import Fate
from sparelane_cli.simulate.scheduler import Scheduler


class Broker:
    def __init__(
        self,
        scheduler: Scheduler,
        fate: Fate,
        subscribers: Callable[[], Iterable[tuple[str, Consumer]]],
    ) -> None:
        self.is_down = False
        self._scheduler = scheduler
        self._fate = fate
        self._subscribers = subscribers
        self._on_the_way: defaultdict[Consumer, list[LogEntry]] = defaultdict(list)

    def publish(self, producer: str, entry: LogEntry) -> None:
        about = f"event {entry.first_sequence} of {producer}"
        for name, consumer in () if self.is_down else self._subscribers():
            strikes = partial(self._fate.strikes, who=name, about=about)
            if consumer.producer != producer or strikes("broker_message_lost"):
                continue
            if strikes("broker_message_reordered"):
                self._fate.hold(partial(self._send, consumer, entry))
                continue
            self._send(consumer, entry)
            if strikes("broker_message_repeated"):
                self._fate.hold(partial(self._send, consumer, entry))

    def _send(self, consumer: Consumer, entry: LogEntry) -> None:
        if consumer not in self._on_the_way:
            self._scheduler.unhurried(partial(self._deliver, consumer))
        self._on_the_way[consumer].append(entry)

    def _deliver(self, consumer: Consumer) -> None:
        for entry in self._on_the_way.pop(consumer):
            consumer.deliver(entry)
