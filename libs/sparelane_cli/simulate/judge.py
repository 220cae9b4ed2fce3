"""Checks the promises as a seed runs."""

import logging
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Final

import msgspec

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.runtime.client import Client
from sparelane.runtime.faults import is_transient
from sparelane_cli.audit import CHECKS, after, authority, once, outcomes
from sparelane_cli.audit.books import Books, Entry, read_books
from sparelane_cli.audit.facts import Facts, violation
from sparelane_cli.audit.gather import gather_facts, gather_own_violations
from sparelane_cli.simulate import checks
from sparelane_cli.simulate.deployment import SANDBOX_URL
from sparelane_cli.simulate.people import People
from sparelane_cli.simulate.wire import Wire

# The others compare with what the provider has done, of which a fault may have delayed the news.
_WHILE_FAULTS_LAST: Final = (
    authority.check_charges,
    authority.check_months,
    once.check_overlaps,
    once.check_held,
    outcomes.check_uncertain,
)


class Violated(Exception):
    """Ends a seed at its first violations, so that its story ends there too."""

    def __init__(self, violations: list[Violation]) -> None:
        self.violations = violations


def error_found(what: str, error: BaseException) -> Violation:
    detail = "".join(traceback.format_exception(error, limit=-4, chain=False))
    return violation(0, "ERROR_LOGGED", what, detail)


def _uphold(violations: Iterable[Violation]) -> None:
    if found := list(violations):
        raise Violated(found)


class Judge(logging.Handler):
    """Also hears the services' log. No fault excuses an error that will not pass by itself."""

    def __init__(self, client: Client, people: People, wire: Wire) -> None:
        super().__init__()
        self.books = Books()
        self._client = client
        self._people = people
        self._wire = wire
        self.errors: list[Violation] = []

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        if error and not is_transient(error):
            self.errors.append(error_found(record.getMessage(), error))

    def check_log(self) -> None:
        _uphold(self.errors[:1])

    async def check_books(self) -> None:
        self.books = await read_books(SANDBOX_URL)
        _uphold(checks.check_books(self.books, self._people))

    async def audit_midway(self) -> None:
        facts = await self._gather()
        _uphold(each for check in _WHILE_FAULTS_LAST for each in check(facts))

    async def audit(self, *, is_last_chance: bool) -> bool:
        """Whether every payment has come to rest. Only then are the other checks made."""
        facts = await self._gather()
        # The news of a dispute's end may have been lost, and look-ups for it are a week apart.
        restless = [*checks.check_rest(facts), *after.check_disputes(facts)]
        if restless and not is_last_chance:
            return False
        _uphold(
            [
                *checks.check_rest(facts),
                *await gather_own_violations(self._client),
                *(each for check in CHECKS for each in check(facts)),
                *checks.check_books(facts.books, self._people),
                *checks.check_acknowledged(facts, self._people),
            ]
        )
        return True

    async def _gather(self) -> Facts:
        facts = await gather_facts(self._client, SANDBOX_URL)
        self.books = books = facts.books
        charges, refunds = self._as_sent(books.charges), self._as_sent(books.refunds)
        return replace(facts, books=books._replace(charges=charges, refunds=refunds))

    def _as_sent(self, entries: Sequence[Entry]) -> list[Entry]:
        """Authority is judged as a request leaves. Nothing can stop one that is on its way."""
        left_at = self._wire.left_at
        dated = (
            msgspec.structs.replace(
                each, created_at=left_at.get((each.payment_id, each.created_at), each.created_at)
            )
            for each in entries
        )
        # Within an instant, a bill's attempts left in the order of their ids.
        return sorted(dated, key=attrgetter("created_at", "payment_id"))
