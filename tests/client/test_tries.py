"""What each run of answers comes to. Both clients decide by this one piece of code."""

import pickle
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from sparelane.client import Call, Client, Refused, Retries, Unanswered, models
from sparelane.client.call import Lost, Response, request_for
from sparelane.client.tries import Tries, Wait

LOST, DONE = Lost("reset"), Response(200, "", b'{"id": "bill_1", "state": "NEW", "novelty": 1}')


def problem(status, retry_after=""):
    return Response(status, retry_after, b'{"code": "WHY", "detail": "No.\\u001b[2J"}')


def play(*outcomes):
    """The waits, and how the call ended."""
    request = request_for(Call("POST", "/v1/bills", models.Bill, {}, "once"), "", "secret", 1)
    tries, waits = Tries(request, models.Bill, Retries((1, 2), patience_seconds=20)), []
    for outcome in outcomes:
        try:
            result = tries.judge(outcome)
        except (Refused, Unanswered) as error:
            result = error
        if not isinstance(result, Wait):
            return waits, result
        waits.append(result.seconds)
    raise AssertionError("it would try again")


@pytest.mark.parametrize(
    ("outcomes", "waits", "ending"),
    [
        ([DONE], [], models.Bill),
        ([LOST, problem(503), DONE], [1, 2], models.Bill),
        ([LOST, LOST, LOST], [1, 2], Unanswered),
        ([Lost("untrusted", may_pass=False)], [], Unanswered),
        ([problem(502, "5"), problem(504, "soon"), problem(503)], [5, 2], Unanswered),
        ([problem(500)], [], Unanswered),
        ([Response(200, "", b"<html>")], [], Unanswered),
        ([problem(422)], [], Refused),
        ([Response(307, "", b"")], [], Refused),
        ([LOST, problem(409)], [1], Refused),
        ([LOST, problem(401)], [1], Unanswered),
        ([*[problem(429, "4")] * 5, DONE], [4] * 5, models.Bill),
        ([problem(429, "4")] * 6, [4] * 5, Refused),
        ([problem(429, "21")], [], Refused),
        ([problem(429, "9" * 5000)], [], Refused),
        ([problem(429, "0"), DONE], [0.1], models.Bill),
        ([problem(429)] * 3, [1, 2], Refused),
        ([LOST, problem(429, "21")], [1], Unanswered),
    ],
)
def test_a_call_is_tried_again_only_while_that_can_help(outcomes, waits, ending):
    waited, ended = play(*outcomes)

    assert type(ended) is ending
    assert all(due <= seconds <= due * 1.25 for due, seconds in zip(waits, waited, strict=True))


def test_retry_after_may_be_a_date():
    tomorrow = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)

    assert play(problem(429, tomorrow))[0] == []


def test_a_newer_servers_fields_and_states_are_no_error():
    assert play(DONE)[1] == models.Bill(id="bill_1", state="NEW")


def test_an_error_carries_its_facts_even_to_another_process():
    refused, unanswered = (pickle.loads(pickle.dumps(play(problem(n))[1])) for n in (409, 500))

    assert (refused.status, refused.code, unanswered.idempotency_key) == (409, "WHY", "once")
    assert str(refused) == r"/v1/bills answered 409. No.\x1b[2J"


@pytest.mark.parametrize(
    ("url", "key", "cause"),
    [
        ("gateway", "k", "not a gateway's URL"),
        ("https://me:hunter2@pay.example.com", "k", "^'pay.example.com' is not"),
        ("https://pay.example.com:port", "k", "not a gateway's URL"),
        ("http://pay.example.com", "k", "Use https"),
        ("https://pay.example.com", "k\r\nHost: other", "^The API key must be printable ASCII.$"),
    ],
)
def test_a_client_that_could_not_call_safely_is_not_made(url, key, cause):
    with pytest.raises(ValueError, match=cause):
        Client(url, key)
