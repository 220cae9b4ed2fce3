from datetime import timedelta

from samples import NOW

from sparelane.provider.breaker import STRIKES_MAX, Breaker, after_probe, after_sends
from sparelane.provider.rate import RateLimit

CLOSED = Breaker(provider="sandbox")


def test_a_refusal_opens_it_at_once_and_an_answer_closes_it():
    opened = after_sends(CLOSED, ["unavailable"], now=NOW)
    assert opened.retry_at == NOW + timedelta(seconds=30)
    assert after_sends(opened, ["declined"], now=NOW) == CLOSED


def test_lost_answers_open_it_only_when_there_are_many_in_a_row():
    almost = ["no_answer"] * (STRIKES_MAX - 1)
    assert after_sends(CLOSED, [*almost, "succeeded", *almost], now=NOW).retry_at is None
    assert after_sends(CLOSED, [*almost, "no_answer"], now=NOW).retry_at


def test_probes_back_off_to_an_hour():
    breaker, minutes = after_sends(CLOSED, ["unavailable"], now=NOW), []
    for _ in range(100):
        breaker = after_sends(after_probe(breaker, now=NOW), ["unavailable"], now=NOW)
        minutes.append((breaker.retry_at - NOW) / timedelta(minutes=1))
    assert minutes[:8] == [1, 2, 4, 8, 16, 32, 60, 60]
    assert minutes[-1] == 60


def test_throttled_calls_open_it_only_when_none_gets_through():
    assert after_sends(CLOSED, ["throttled"], now=NOW).retry_at is None
    assert after_sends(CLOSED, ["throttled"] * STRIKES_MAX, now=NOW).retry_at


def simulate(own_limit, providers_limit, seconds):
    """With no end of work: the calls that were let through and throttled, in each second."""
    now = 0.0
    limit, counts = RateLimit(own_limit, lambda: now), []
    for second in range(seconds):
        calls = 0
        for tick in range(100):
            now = second + tick / 100
            for _ in range(limit.take_now(256)):
                calls += 1
                limit.note_answer(throttled=calls > providers_limit(second))
        through = min(calls, providers_limit(second))
        counts.append((through, calls - through))
    return counts


def test_calls_keep_to_the_rate_limit():
    assert all(99 <= through <= 101 for through, _ in simulate(100, lambda _: 1000, 5))


def test_a_429_slows_calls_to_what_the_provider_takes_and_they_recover():
    counts = simulate(1000, lambda second: 50 if second < 60 else 1000, 90)
    through, throttled = map(sum, zip(*counts[:60], strict=True))
    assert through > 60 * 50 * 0.6
    assert throttled < through * 0.05
    assert counts[-1][0] >= 990
