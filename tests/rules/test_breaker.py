from datetime import timedelta

from samples import NOW

from sparelane.provider.breaker import STRIKES_MAX, Breaker, after_probe, after_sends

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
