"""The simulator finds nothing in the product, replays exactly, and finds each removed guard."""

from pathlib import Path

import pytest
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
# The guards' seeds come first: with nothing removed, they must find nothing.
SEEDS = (1, 2, 4, 5, *FAILED_ONCE)
# Each guard, a seed that catches its removal, and the promises that may then be broken.
GUARDS = {
    "not_found_is_failure": (4, {2}),
    "timeout_is_failure": (1, {2}),
    "new_key_on_a_resend": (1, {1, 2}),
    "no_recheck_at_dispatch": (5, {1}),
    "no_matching_of_evidence": (1, {1}),
    "no_monthly_ceiling": (2, {1}),
    "no_deduplication_of_requests": (5, {6}),
    "no_check_for_lost_events": (2, {2, 3, 5}),
    "payout_before_settlement": (1, {5}),
    "lease_expires_by_itself": (1, {2}),
}


@pytest.fixture(scope="module")
async def dsn():
    async with scratch_postgres() as dsn:
        yield dsn


async def run_seeds(dsn, *seeds):
    worker = run_worker("-m", "sparelane_cli.simulate.simulator", dsn, *map(str, seeds))
    return [outcome async for outcome in worker]


@pytest.fixture(scope="module")
async def outcomes(dsn):
    return {each.seed: each for each in await run_seeds(dsn, *SEEDS)}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(outcomes, seed):
    assert outcomes[seed].violations == [], "\n".join(outcomes[seed].story)
    assert outcomes[seed].bills
    assert outcomes[seed].faults


async def test_a_seed_replays_exactly_in_another_process_and_after_other_seeds(dsn, outcomes):
    assert await run_seeds(dsn, 170, 2) == [outcomes[170], outcomes[2]]
    assert len({each.digest for each in outcomes.values()}) == len(outcomes)


async def test_the_command_reports_a_seed_whatever_its_own_environment(outcomes):
    ended = await sparelane(
        "simulate", "--seed", "2", "--json", PYTHONHASHSEED=7, SPARELANE_BREAKER_STRIKES=1
    )
    assert ended.status == 0, ended.stderr
    assert ended.json == {
        "seeds": 1,
        "bills": outcomes[2].bills,
        "faults": dict.fromkeys(FAULTS, 0) | outcomes[2].faults,
        "violations": 0,
        "failed_seeds": [],
        "digest": outcomes[2].digest,
    }


@pytest.fixture(
    scope="module", params=["known seed", pytest.param("seed 1", marks=pytest.mark.slow)]
)
async def catches(request, dsn):
    """A change to the product can move a catch. It must still come within 50 seeds."""
    known = request.param == "known seed"
    pairs = [f"{guard}={seed if known else 1}" for guard, (seed, _) in GUARDS.items()]
    worker = run_worker(str(Path(__file__).with_name("unguarded.py")), dsn, *pairs)
    return dict(zip(GUARDS, [outcome async for outcome in worker], strict=True))


@pytest.mark.parametrize("guard", GUARDS)
def test_a_removed_guard_is_caught_and_its_story_told(catches, guard):
    outcome = catches[guard]
    assert {each.promise for each in outcome.violations} & GUARDS[guard][1], outcome.violations
    assert outcome.story
