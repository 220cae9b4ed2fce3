"""What a seed has in store: its faults, its business time, and the record of both."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from random import Random
from typing import Final, NamedTuple

from sparelane.core.v1.core_pb2 import Event, Events, LogEntry
from sparelane.runtime.clock import Clock

# The faults that the simulator causes, each with its greatest chance at an opportunity.
CHANCES: Final[Mapping[str, float]] = {
    # For each request to the provider.
    "provider_request_lost": 0.06,
    "provider_request_delayed": 0.06,
    "provider_request_repeated": 0.06,
    "provider_answer_lost": 0.06,
    "provider_answer_delayed": 0.03,
    "dispatcher_paused": 0.012,
    # For each call to a service, by another or by a merchant.
    "call_lost": 0.05,
    "call_delayed": 0.05,
    "call_repeated": 0.1,
    "call_answer_lost": 0.05,
    "call_answer_delayed": 0.05,
    # For each webhook.
    "webhook_lost": 0.3,
    "webhook_reordered": 0.3,
    "webhook_repeated": 0.3,
    # For each transaction that writes.
    "crash_before_commit": 0.01,
    "crash_after_commit": 0.01,
    "commit_unanswered": 0.01,
    # For each entry of a log, on its way to each consumer.
    "broker_message_lost": 0.03,
    "broker_message_repeated": 0.1,
    "broker_message_reordered": 0.03,
    # For each step of business time.
    "provider_outage": 0.1,
    "service_outage": 0.1,
    "broker_outage": 0.05,
}
# Those that the workload asks the provider for. They count once they show in its books.
OBSERVED: Final = (
    "key_expired",
    "webhook_skewed",
    "webhook_untrue",
    "report_untrue",
    "late_success",
    "charge_returned",
    "charge_disputed",
    "payout_failed",
    "payout_returned",
    "refund_failed",
    "refund_returned",
)
# Every seed has that one: a step that passes several timers.
FAULTS: Final = (*CHANCES, "timers_late", *OBSERVED)

# Either side of the first look-up, of a lease's end, and of a Stripe key's.
_DELAYS: Final = tuple(timedelta(minutes=n) for n in (0, 0, 1, 3, 45, 6 * 60, 26 * 60, 60 * 60))
_FIRST_DAY: Final = datetime(2027, 1, 1, tzinfo=UTC)


class Happening(NamedTuple):
    at: datetime
    who: str
    what: str
    # The ids that it concerns, among other text.
    about: str = ""
    # Of the log, where it stands for the events in it.
    entry: LogEntry | None = None

    @property
    def events(self) -> Sequence[Event]:
        return Events.FromString(self.entry.events).events if self.entry else ()


class Fate(Clock):
    """Also every service's clock. It stands between the simulator's steps."""

    standing = True

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.random = random = self.stream("faults")
        # Any day of two years, so that seeds meet holidays, months' ends and daylight saving.
        self.now = _FIRST_DAY + timedelta(hours=random.randrange(2 * 365 * 24))
        # With every fault always on, some would always hide others.
        share = random.choice((0.2, 0.4, 0.6))
        self._chances = {
            fault: chance * random.choice((0.3, 1))
            for fault, chance in CHANCES.items()
            if random.random() < share
        }
        self.fired: Counter[str] = Counter()
        self.story: list[Happening] = []
        self._held: list[tuple[datetime, Callable[[], object]]] = []

    def real_time(self) -> datetime:
        return self.now

    def stream(self, purpose: str) -> Random:
        """Separate streams keep a seed's workload the same when the product's steps change."""
        return Random(f"{self.seed}/{purpose}")

    def tempts(self, fault: str, weight: int = 1) -> bool:
        return fault in self._chances and self.random.random() < self._chances[fault] * weight

    def fire(self, fault: str, who: str, about: str = "") -> None:
        self.fired[fault] += 1
        self.note(who, f"FAULT {fault}", about)

    def strikes(self, fault: str, who: str, about: str = "", weight: int = 1) -> bool:
        if struck := self.tempts(fault, weight):
            self.fire(fault, who, about)
        return struck

    def note(self, who: str, what: str, about: str = "") -> None:
        self.story.append(Happening(self.now, who, what, about))

    def note_entry(self, producer: str, entry: LogEntry) -> None:
        self.story.append(Happening(self.now, producer, entry.digest.hex(), entry=entry))

    def calm(self) -> None:
        """No further fault strikes."""
        self._chances = {}

    def hold(self, release: Callable[[], object], longest: timedelta = timedelta.max) -> None:
        """Puts something off until a later step."""
        delay = self.random.choice([each for each in _DELAYS if each <= longest])
        self._held.append((self.now + delay, release))

    @property
    def holds_until(self) -> datetime | None:
        return max((at for at, _ in self._held), default=None)

    def step(self, to: datetime) -> None:
        self.now = to
        due = [release for at, release in self._held if at <= to]
        self._held = [each for each in self._held if each[0] > to]
        self.random.shuffle(due)
        for release in due:
            release()
