"""The simulator finds nothing in the product, replays exactly, and finds each removed guard."""

import pytest
import unguarded
from command_line import sparelane

from sparelane_cli.simulate.command import run_worker, scratch_postgres
from sparelane_cli.simulate.fate import FAULTS

pytestmark = pytest.mark.timeout(1200)

# Each once failed. What they met has a test of its own too, as a seed's steps change with the code.
FAILED_ONCE = {
    119: "cancellations used up an open breaker's probes, so it never closed",
    151: "the audit took an unknown payment's wrong amount for a violation",
    156: "as 119",
    158: "the audit missed the fee for a payout that Stripe returned",
    170: "as 158",
}
# With nothing removed, the guards' seeds must find nothing.
SEEDS = sorted({seed for _, seed in unguarded.GUARDS.values()} | FAILED_ONCE.keys())
# It uses Stripe's SDK, and in `outcomes` it follows other seeds.
REPLAYED = 170


@pytest.fixture(scope="module")
async def dsn():
    async with scratch_postgres() as dsn:
        yield dsn


@pytest.fixture(scope="module")
async def outcomes(dsn):
    worker = run_worker("-m", "sparelane_cli.simulate.simulator", dsn, *map(str, SEEDS))
    return {each.seed: each async for each in worker}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(outcomes, seed):
    assert outcomes[seed].violations == [], "\n".join(outcomes[seed].story)
    assert outcomes[seed].bills
    assert outcomes[seed].faults


async def test_a_seed_replays_exactly_whatever_came_before_it_or_is_in_the_environment(outcomes):
    ended = await sparelane(
        "simulate", f"--seed={REPLAYED}", "--json", PYTHONHASHSEED=7, SPARELANE_BREAKER_STRIKES=1
    )
    assert ended.status == 0, ended.stderr
    assert ended.json == {
        "seeds": 1,
        "bills": outcomes[REPLAYED].bills,
        "faults": dict.fromkeys(FAULTS, 0) | outcomes[REPLAYED].faults,
        "violations": 0,
        "failed_seeds": [],
        "digest": outcomes[REPLAYED].digest,
    }
    assert len({each.digest for each in outcomes.values()}) == len(outcomes)


@pytest.fixture(scope="module")
async def catches(dsn):
    found = [outcome async for outcome in run_worker(unguarded.__file__, dsn)]
    return dict(zip(unguarded.GUARDS, found, strict=True))


@pytest.mark.parametrize("guard", unguarded.GUARDS)
def test_a_removed_guard_is_caught_within_50_seeds_and_its_story_told(catches, guard):
    outcome = catches[guard]
    print(f"{guard.__name__}: seed {outcome.seed}, {[each.code for each in outcome.violations]}")
    assert unguarded.is_caught(guard, outcome)
    assert outcome.story
