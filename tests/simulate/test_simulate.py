"""The simulator finds nothing in the product, replays exactly, and finds each removed guard."""

import pytest
import unguarded
from command_line import sparelane

from sparelane_cli.simulate.command import run_worker, scratch_postgres
from sparelane_cli.simulate.fate import FAULTS

pytestmark = pytest.mark.timeout(1200)

# Each once failed. A seed's steps change with the code, so a fault of the product or the audit has
# a test of its own too.
FAILED_ONCE = {
    92: "a charge that the provider was slow to book was taken for one that was sent late",
    119: "cancellations used up an open breaker's probes, so it never closed",
    151: "the audit took an unknown payment's wrong amount for a violation",
    156: "as 119",
    158: "the audit forgot that a refund which came back had made room for a charge",
    170: "the audit missed the fee for a payout that Stripe returned",
    185: "the audit expected news of a return from Stripe, which tells it as a failure",
    218: "a cancellation was taken for lost when a payment made elsewhere was reversed",
    366: "the audit expected the fee for a payout at Stripe before its line had been read",
    581: "as 218",
    663: "as 158, where the excess had since passed to the later charge",
    720: "the end of an outage overtook its beginning, so the provider stayed down",
    727: "as 663",
    921: "one lost request to cancel freed the bill of a charge that had been written off",
    944: "a refund was sent again after a dispute that the ledger had yet to hear of",
}
SEEDS = tuple(FAILED_ONCE)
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


# Nearly any seed catches these, so the search stays short however the product changes.
SOON_CAUGHT = [
    unguarded.timeout_is_failure,
    unguarded.new_key_on_a_resend,
    unguarded.payout_before_settlement,
    unguarded.lease_expires_by_itself,
]
OTHERS = [guard for guard in unguarded.GUARDS if guard not in SOON_CAUGHT]


@pytest.mark.parametrize(
    "guards", [SOON_CAUGHT, pytest.param(OTHERS, marks=pytest.mark.slow)], ids=["quick", "others"]
)
async def test_a_removed_guard_is_caught_within_50_seeds_and_its_story_told(dsn, guards):
    worker = run_worker(unguarded.__file__, dsn, *(guard.__name__ for guard in guards))
    outcomes = dict(zip(guards, [outcome async for outcome in worker], strict=True))

    for guard, outcome in outcomes.items():
        print(guard.__name__, outcome.seed, *{each.code for each in outcome.violations})
    assert [guard for guard in guards if not unguarded.is_caught(guard, outcomes[guard])] == []
    assert all(outcome.story for outcome in outcomes.values())
