"""Which faults a seed brings, on what, and for how long."""

import itertools
import random
from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from sparelane_cli.stack.names import SERVICES

# How many of each are in a deck. The first faults of a run are one of each kind.
DECK: Final[Mapping[str, int]] = {
    "kill_service": 14,
    "freeze_service": 7,
    "kill_postgres": 2,
    "freeze_postgres": 2,
    "kill_nats": 2,
    "freeze_nats": 2,
    "wipe_broker": 2,
    "corrupt_message": 1,
    "cut_connections": 4,
    "poison_event": 2,
    "restore": 2,
}
# Longer than PostgreSQL keeps a silent replica's session, so that its work passes to the other.
LONG_FREEZE_SECONDS: Final = 17.0
_LONG_EVERY: Final = 8
_PROCESSES: Final = [*SERVICES, *(f"{name}-2" for name in SERVICES if name != "sandbox")]
# Those whose loss is the most dangerous come first.
_DATABASES: Final = ("attempts", "payouts", "bills", "ledger", "gateway", "reconciler", "notifier")


class Fault(NamedTuple):
    kind: str
    target: str
    # How long after its turn has come it strikes, and how long a freeze lasts.
    delay_seconds: float
    seconds: float


def plan(seed: int, count: int) -> list[Fault]:
    chance = random.Random(seed)

    def shuffled(cards: list[str]) -> Iterator[str]:
        while True:
            yield from chance.sample(cards, len(cards))

    targets = {
        "kill_service": shuffled(_PROCESSES),
        "freeze_service": shuffled(_PROCESSES),
        "corrupt_message": shuffled(list(_DATABASES)),
        "cut_connections": shuffled(list(SERVICES)),
        "poison_event": shuffled(["attempts", "ledger"]),
        "restore": itertools.cycle(_DATABASES),
    }
    cards = [kind for kind, share in DECK.items() for _ in range(share)]
    faults, freezes = [], itertools.count(1)
    for kind in itertools.islice(itertools.chain(DECK, shuffled(cards)), count):
        is_long = kind == "freeze_service" and next(freezes) % _LONG_EVERY == 0
        seconds = LONG_FREEZE_SECONDS if is_long else chance.uniform(0.2, 2)
        target = next(targets[kind]) if kind in targets else ""
        faults.append(Fault(kind, target, chance.uniform(0, 0.2), seconds))
    return faults
