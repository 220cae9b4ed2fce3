"""`bench rate`: how much of Stripe's allowance a bill run uses, and how often it is throttled."""

import time
from datetime import timedelta
from typing import Final

import asyncpg
import msgspec

from sparelane_cli.bench.fairness import RUN_AT, add_merchant
from sparelane_cli.bench.lifecycle import DUE, START
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import rehearse
from sparelane_cli.rest import connect

# Stripe's, for each endpoint.
_ALLOWANCE: Final = 25
_COUNTS: Final = """
SELECT (SELECT count(*) FROM attempts WHERE status = 'SUCCEEDED'),
    (SELECT count(*) FROM evidence WHERE state = 'unavailable')
"""


class RateResult(msgspec.Struct, kw_only=True):
    per_second: float
    # The allowance.
    baseline_per_second: float
    ratio: float
    violations: int
    charges: int
    seconds: float
    throttled: int


async def bench_rate(bills: int, replicas: int) -> RateResult:
    profiles = {"stripe": {"calls_per_second": _ALLOWANCE}}
    async with rehearse(
        START, provider="stripe", profiles=profiles, replicas=replicas
    ) as rehearsal:
        stack = rehearsal.stack
        say(f"Submitting {count(bills, 'bill')}")
        await add_merchant(rehearsal, "Large", bills, DUE)
        await rehearsal.advance_to(RUN_AT - timedelta(seconds=1))
        async with connect(stack.ready.sandbox, "none") as sandbox:
            await sandbox.post("/controls", {"rate_limit_per_second": _ALLOWANCE})

        say(f"Charging them through Stripe's wire, which allows {_ALLOWANCE} calls a second")
        started = time.perf_counter()
        # A call that is throttled goes again within this time.
        await rehearsal.advance_to(RUN_AT + timedelta(minutes=5))
        seconds = time.perf_counter() - started
        db = await asyncpg.connect(stack.database_urls["attempts"])
        try:
            ((charges, throttled),) = await db.fetch(_COUNTS)
        finally:
            await db.close()
        violations = await rehearsal.count_violations()
    return RateResult(
        per_second=round(charges / seconds, 2),
        baseline_per_second=_ALLOWANCE,
        ratio=round(charges / seconds / _ALLOWANCE, 3),
        violations=violations,
        charges=charges,
        seconds=round(seconds, 1),
        throttled=throttled,
    )


def describe(result: RateResult) -> str:
    return (
        f"{count(result.charges, 'charge')} in {result.seconds} s: {result.per_second} a second,"
        f" {result.ratio:.1%} of the allowance.\n"
        f"Calls turned away: {result.throttled}\nViolations: {result.violations}"
    )
