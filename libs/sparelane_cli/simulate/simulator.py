"""Runs seeds one after another in this process, which needs a fixed PYTHONHASHSEED.

As a program it takes a superuser's DSN and seeds, each as N or FIRST-LAST. It prints a line of JSON
for each seed.
"""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import msgspec

from sparelane.bills.v1.bills_pb2 import CreateBillRequest
from sparelane.runtime.faults import log
from sparelane_cli.simulate import observed, story
from sparelane_cli.simulate.calls import Calls
from sparelane_cli.simulate.cluster import Cluster
from sparelane_cli.simulate.databases import Store
from sparelane_cli.simulate.deployment import KEYS, PEERS, SIMULATED, settings_of
from sparelane_cli.simulate.director import Director
from sparelane_cli.simulate.fate import Fate
from sparelane_cli.simulate.judge import Judge, Violated, error_found
from sparelane_cli.simulate.outcome import Finding, Outcome
from sparelane_cli.simulate.people import People
from sparelane_cli.simulate.scheduler import Scheduler
from sparelane_cli.simulate.surroundings import surround
from sparelane_cli.simulate.wire import Wire
from sparelane_cli.simulate.workload import Workload


class Simulator:
    def __init__(self, scheduler: Scheduler, stores: dict[str, Store]) -> None:
        self.scheduler = scheduler
        self.stores = stores
        self._settings = {name: settings_of(name, store.url) for name, store in stores.items()}

    def run(self, seed: int) -> Outcome:
        scheduler, fate = self.scheduler, Fate(seed)
        with scheduler.awaiting_input():
            for store in self.stores.values():
                scheduler.run_until_complete(store.reset())
        scheduler.begin(fate.stream("turns"))

        cluster = Cluster(scheduler, fate, self.stores, self._settings)
        wire, people = Wire(cluster), People(Calls(cluster, PEERS, KEYS.operator), fate)
        own_client = Calls(cluster, PEERS, KEYS.operator, is_spared=True)
        workload, judge = Workload(people, fate), Judge(own_client, people, wire)
        director = Director(cluster, workload, judge, own_client)
        violations = []
        log.handlers, log.propagate = [judge], False
        with surround(cluster, wire, provider := workload.plot.provider):
            try:
                scheduler.run_until_complete(director.run())
            except Violated as violated:
                violations = violated.violations
            except Exception as error:
                # Such as a request that a bug has refused. The other seeds are still worth running.
                violations = judge.errors[:1] or [error_found("the seed cannot go on", error)]
            finally:
                digest = story.digest(fate.story)
                scheduler.end()
        fate.fired.update(observed.in_books(judge.books))
        fate.fired.update(observed.expired_keys(fate.story) if provider == "stripe" else ())
        return Outcome(
            seed=seed,
            bills=len({each.id for each in people.answers[CreateBillRequest]}),
            faults=dict(fate.fired),
            violations=[Finding(v.promise, v.code, v.about_id, v.detail) for v in violations],
            digest=digest,
            story=story.tell(fate.story, violations[0].about_id) if violations else [],
        )


@contextmanager
def simulating(superuser_dsn: str) -> Iterator[Simulator]:
    """Makes databases of its own on that server."""
    if sys.flags.hash_randomization:
        raise RuntimeError("Sets must iterate alike in every run: set PYTHONHASHSEED=0.")
    scheduler, stores = Scheduler(), {}
    # Tasks that a crash cuts short leave errors that nobody is left to read.
    logging.getLogger("asyncio").disabled = True
    with scheduler.awaiting_input():
        for name in SIMULATED:
            import_module(f"sparelane_{name}.main")
            stores[name] = scheduler.run_until_complete(Store.open(name, superuser_dsn))
    gc.freeze()
    gc.set_threshold(100_000)
    try:
        yield Simulator(scheduler, stores)
    finally:
        with scheduler.awaiting_input():
            for store in stores.values():
                scheduler.run_until_complete(store.close())
        scheduler.close()


if __name__ == "__main__":
    with simulating(sys.argv[1]) as simulator:
        for first, _, last in (each.partition("-") for each in sys.argv[2:]):
            for seed in range(int(first), int(last or first) + 1):
                print(msgspec.json.encode(simulator.run(seed)).decode(), flush=True)
