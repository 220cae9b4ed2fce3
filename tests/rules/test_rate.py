"""The limiter on a clock of the test's own, and what the planner makes of a limit."""

import random
from collections import Counter, deque
from datetime import timedelta

import pytest
from bill_samples import cover, submit
from samples import NOW, at

from sparelane.provider.rate import RateLimit
from sparelane_bills.capacity import Run, find_shortfall


def simulate(allowance, seconds, providers_limit=None, replicas=lambda second: 1, claim_ticks=1):
    """With no end of work: the calls that were let through, and throttled, by second.

    The provider counts over any one second, and calls take up to 30 ms to reach it.
    """
    now, chance = 0.0, random.Random(1)
    limits = [RateLimit(allowance, lambda: replicas(now), lambda: now) for _ in range(3)]
    on_their_way, recent, through, throttled = [], deque(), Counter(), Counter()
    for tick in range(seconds * 200):
        now = tick / 200
        for limit in limits[: replicas(now)] if tick % claim_ticks == 0 else ():
            on_their_way += [(now + chance.random() * 0.03, limit)] * limit.take_now(256)
        while recent and recent[0] <= now - 1:
            recent.popleft()
        for _, limit in (call for call in on_their_way if call[0] <= now):
            is_over = len(recent) >= (providers_limit(now) if providers_limit else allowance)
            limit.note_answer(throttled=is_over)
            (throttled if is_over else through)[int(now)] += 1
            recent += [] if is_over else [now]
        on_their_way = [call for call in on_their_way if call[0] > now]
    return through, throttled


@pytest.mark.parametrize("count", [1, 2, 3])
def test_replicas_use_nine_tenths_of_25_calls_a_second_with_hardly_a_429(count):
    through, throttled = simulate(25, 60, replicas=lambda _: count)
    assert through.total() >= 0.9 * 25 * 60
    assert throttled.total() <= through.total() / 200


def test_replicas_that_come_and_go_cost_a_few_seconds_of_slower_sending():
    through, throttled = simulate(25, 60, replicas=lambda second: 3 if 20 <= second < 40 else 1)
    assert through.total() >= 0.85 * 25 * 60
    assert throttled.total() <= through.total() / 100


def test_claims_that_take_a_quarter_of_a_second_still_use_most_of_the_allowance():
    through, throttled = simulate(25, 60, claim_ticks=50)
    assert through.total() >= 0.75 * 25 * 60
    assert throttled.total() <= through.total() / 200


def test_a_429_slows_calls_to_what_the_provider_takes_and_they_recover():
    through, throttled = simulate(1000, 80, lambda second: 50 if second < 60 else 1000)
    assert sum(through[second] for second in range(60)) > 60 * 50 * 0.7
    assert sum(throttled[second] for second in range(2, 60)) < 60 * 50 * 0.05
    assert through[79] >= 900


def hours(count):
    return NOW + timedelta(hours=count)


@pytest.mark.parametrize(
    ("runs", "late"),
    [
        ([(1, 2, 36_000)], None),
        ([(1, 2, 36_010)], (2, 10)),
        # Each would be in time by itself.
        ([(1, 3, 54_000), (2, 3, 36_000)], (3, 18_000)),
        ([(1, 3, 54_000), (25, 26, 36_000)], None),
        # The nearer deadline goes first.
        ([(1, 90, 500_000), (1, 2, 100)], None),
        # What is queued holds up what is planned.
        ([(0, 0, 72_000), (1, 2, 5)], (2, 5)),
    ],
)
def test_runs_are_late_if_the_allowance_ends_before_they_do(runs, late):
    planned = [Run(hours(start), hours(end), charges) for start, end, charges in runs]
    found = find_shortfall("stripe", planned, per_second=10, now=NOW)
    assert (found and (found.send_by, found.late_charges)) == (late and (hours(late[0]), late[1]))


@pytest.mark.parametrize(
    ("cut_off", "submitted", "collect_at", "cut_off_at"),
    [
        (18 * 60 + 30, "24T17:30", "25T17:30", "25T18:30"),
        (18 * 60 + 30, "24T17:31", "30T09:00", "30T18:30"),
        (12 * 60, "24T17:30", "30T09:00", "30T12:00"),
        (9 * 60, "01T09:00", "22T08:00", "22T09:00"),
    ],
)
def test_a_debit_is_planned_an_hour_ahead_of_its_own_providers_cut_off(
    cut_off, submitted, collect_at, cut_off_at
):
    now, *expected = (at(f"2027-03-{each}+11:00") for each in (submitted, collect_at, cut_off_at))
    bill = submit("2027-03-25", cover("becs", cut_off_minutes=cut_off), now=now)
    assert [bill.collect_at, bill.cut_off_at] == expected
