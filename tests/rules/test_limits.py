from contextlib import ExitStack

import pytest

from sparelane.refusal import Refusal
from sparelane.runtime.limits import Rates, Room


def count_until_refused(take, code):
    for taken in range(10_000):
        try:
            take()
        except Refusal as refusal:
            assert (refusal.status, refusal.code) == ("RESOURCE_EXHAUSTED", code)  # noqa: PT017
            return taken
    pytest.fail("Nothing was refused.")


def fill(room, held, holder, size_bytes=1):
    return count_until_refused(
        lambda: held.enter_context(room.hold(holder, size_bytes)), "OVERLOADED"
    )


def test_each_flood_leaves_half_of_what_it_found_and_all_is_given_back():
    room = Room(64)
    for _ in range(2):
        with ExitStack() as held:
            assert [fill(room, held, holder) for holder in "abcdefg"] == [32, 16, 8, 4, 2, 1, 0]


def test_room_is_counted_in_bytes():
    with ExitStack() as held:
        assert fill(Room(64), held, "a", size_bytes=10) == 3


def test_a_key_has_a_burst_of_five_seconds_and_then_its_rate():
    now = 0
    rates = Rates(10, lambda: now)

    def calls(key_id):
        return count_until_refused(lambda: rates.take(key_id), "RATE_LIMITED")

    assert (calls("a"), calls("a"), calls("b")) == (50, 0, 50)
    now = 2
    assert calls("a") == 20
    now = 3600
    assert calls("a") == 50
