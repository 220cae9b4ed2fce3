"""Decides, with no I/O, what each try of a call has come to."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Final, Generic, NamedTuple, TypeVar, cast

import msgspec

from sparelane.client.call import Lost, Request, Response
from sparelane.client.errors import Refused, Unanswered

T = TypeVar("T")

# 502 and 504 come from a proxy in front of the gateway.
_PASSING: Final = (408, 429, 502, 503, 504)
# These are given before the idempotency key is looked at, so they say nothing of an earlier try.
_AT_THE_DOOR: Final = (401, 403, 408, 429)
_SHORTEST_WAIT_SECONDS: Final = 0.1


@dataclass(frozen=True)
class Retries:
    # Before each further try. Together, time for a service to restart.
    waits_seconds: tuple[float, ...] = (0.1, 0.2, 0.5, 1, 2, 4, 8)
    # How long one call may spend, in all, on the waits that `Retry-After` asks for.
    patience_seconds: float = 60


class Wait(NamedTuple):
    seconds: float


class _Problem(msgspec.Struct):
    code: str = ""
    detail: str = "Is that a Sparelane gateway?"


class Tries(Generic[T]):
    def __init__(self, request: Request, answer: type[T], retries: Retries) -> None:
        self.request = request
        self._answer = answer
        self._waits = iter(retries.waits_seconds)
        self._patience_seconds = retries.patience_seconds
        self._may_be_done = False
        # A query can hold a customer's reference.
        self._url = request.url.partition("?")[0]

    def judge(self, outcome: Response | Lost) -> T | Wait:
        """Gives the answer, or how long to wait before the next try, or raises."""
        if isinstance(outcome, Lost):
            self._may_be_done = True
            if outcome.may_pass and (wait := self._next_wait()):
                return wait
            raise self._unanswered(f"No answer from {self._url}: {outcome.cause}")
        if outcome.status == 200:
            return self._read(outcome.body)

        status, problem = outcome.status, _problem_in(outcome.body)
        self._may_be_done |= status >= 500
        if status in _PASSING and (wait := self._wait_for(outcome)):
            return wait
        message = f"{self._url} answered {status}. {problem.detail}"
        if status >= 500 or (self._may_be_done and status in _AT_THE_DOOR):
            raise self._unanswered(message)
        raise Refused(message, status, problem.code, problem.detail)

    def _read(self, body: bytes) -> T:
        try:
            return (
                cast(T, body)
                if self._answer is bytes
                else msgspec.json.decode(body, type=self._answer)
            )
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            message = f"{self._url} answered 200. {_Problem().detail} {error}."
            raise self._unanswered(message) from None

    def _wait_for(self, response: Response) -> Wait | None:
        if (asked := _seconds_in(response.retry_after)) is None:
            return self._next_wait()
        self._patience_seconds -= (asked := max(asked, _SHORTEST_WAIT_SECONDS))
        if self._patience_seconds < 0:
            return None
        # Being told to wait one's turn is no failure, and uses up no try.
        return _spread(asked) if response.status == 429 else self._next_wait(asked)

    def _next_wait(self, at_least_seconds: float = 0) -> Wait | None:
        seconds = next(self._waits, None)
        return None if seconds is None else _spread(max(seconds, at_least_seconds))

    def _unanswered(self, message: str) -> Unanswered:
        return Unanswered(message, self.request.headers.get("Idempotency-Key"))


def _spread(seconds: float) -> Wait:
    """Callers that failed together should not come back together."""
    return Wait(seconds * random.uniform(1, 1.25))


def _problem_in(body: bytes) -> _Problem:
    try:
        return msgspec.json.decode(body, type=_Problem)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _Problem()


def _seconds_in(retry_after: str) -> float | None:
    from email.utils import parsedate_to_datetime

    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return None
