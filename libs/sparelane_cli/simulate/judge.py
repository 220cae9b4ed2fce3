"""Checks the promises as a seed runs, and counts what the provider's books show of faults."""

import logging
import traceback
from collections.abc import Iterable, Iterator
from typing import Final

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.runtime.client import Client
from sparelane.runtime.faults import is_transient
from sparelane_cli.audit import CHECKS, authority, once, outcomes
from sparelane_cli.audit.books import Books, read_books
from sparelane_cli.audit.facts import Facts, violation
from sparelane_cli.audit.gather import gather_facts, gather_own_violations
from sparelane_cli.simulate import checks
from sparelane_cli.simulate.people import People
from sparelane_cli.simulate.surroundings import SANDBOX_URL

# The others compare with what the provider has done, of which a fault may have delayed the news.
_WHILE_FAULTS_LAST: Final = (
    authority.check_charges,
    authority.check_months,
    once.check_overlaps,
    once.check_held,
    outcomes.check_uncertain,
)
_UNTRUE: Final = {
    "shuffled_webhooks": "webhook_skewed",
    "stale_failure": "webhook_untrue",
    "wrong_amount": "report_untrue",
    "reused_reference": "report_untrue",
    "late_success": "late_success",
}


class Violated(Exception):
    """Ends a seed at its first violations, so that its story ends there too."""

    def __init__(self, violations: list[Violation]) -> None:
        self.violations = violations


def _uphold(violations: Iterable[Violation]) -> None:
    if found := list(violations):
        raise Violated(found)


class Judge(logging.Handler):
    """Also hears the services' log. No fault excuses an error that will not pass by itself."""

    def __init__(self, client: Client, people: People) -> None:
        super().__init__()
        self.books = Books()
        self._client = client
        self._people = people
        self._errors: list[Violation] = []

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        if error and not is_transient(error):
            detail = "".join(traceback.format_exception(error, limit=-4, chain=False))
            self._errors.append(violation(0, "ERROR_LOGGED", record.getMessage(), detail))

    def check_log(self) -> None:
        _uphold(self._errors[:1])

    async def check_books(self) -> None:
        self.books = await read_books(SANDBOX_URL)
        _uphold(checks.check_books(self.books, self._people))

    async def audit_midway(self) -> None:
        facts = await self._gather()
        _uphold(each for check in _WHILE_FAULTS_LAST for each in check(facts))

    async def audit(self, *, is_last_chance: bool) -> bool:
        """Whether every payment has come to rest. Only then are the other checks made."""
        facts = await self._gather()
        restless = list(checks.check_rest(facts))
        if restless and not is_last_chance:
            return False
        _uphold(
            [
                *restless,
                *await gather_own_violations(self._client),
                *(each for check in CHECKS for each in check(facts)),
                *checks.check_books(facts.books, self._people),
                *checks.check_acknowledged(facts, self._people),
            ]
        )
        return True

    async def _gather(self) -> Facts:
        facts = await gather_facts(self._client, SANDBOX_URL)
        self.books = facts.books
        return facts

    def observed_faults(self) -> Iterator[str]:
        books = self.books
        for charge in books.charges:
            fault = _UNTRUE.get(str(charge.token).partition(":")[0])
            if fault and charge.status == "succeeded":
                yield fault
        yield from ("charge_disputed" for _ in books.disputes)
        yield from (f"{line.kind}_returned" for line in books.report if line.status == "returned")
        yield from ("payout_failed" for each in books.payouts if each.status == "declined")
        yield from ("refund_failed" for each in books.refunds if each.status == "declined")
