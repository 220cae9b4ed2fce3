"""Whatever was acknowledged survives real faults on real processes, and nothing is done twice."""

import pytest
from forking import ForkingSupervisor

from sparelane_cli.bench.faults.plan import DECK, plan
from sparelane_cli.bench.faults.run import bench_faults


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_one_fault_of_each_kind_loses_and_doubles_nothing(monkeypatch):
    monkeypatch.setattr("sparelane_cli.stack.stack.Supervisor", ForkingSupervisor)

    result = await bench_faults(len(DECK), seed=1, bills_per_day=80)

    assert result.faults == dict.fromkeys(DECK, 1)
    assert (result.lost, result.doubled, result.violations) == (0, 0, 0)
    assert result.recovered_events > 0


def test_a_seed_gives_the_same_faults_and_200_restore_every_database():
    assert plan(7, 200) == plan(7, 200) != plan(8, 200)
    assert len({fault.target for fault in plan(1, 200) if fault.kind == "restore"}) == 7
