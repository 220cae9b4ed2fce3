"""Checks the promises on a running stack."""

import asyncio
from typing import TYPE_CHECKING, Final

import aiohttp

from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client
from sparelane.runtime.sweeps import Sweep, progress, until_at_rest
from sparelane_cli.audit import after, allocations, authority, balances, once, outcomes, payouts
from sparelane_cli.audit.gather import gather_facts, gather_own_violations
from sparelane_cli.errors import Failure
from sparelane_cli.stack.ready import Ready
from sparelane_cli.status import read_status

if TYPE_CHECKING:
    from sparelane.runtime.tls import Certificates

CHECKS: Final = (
    authority.check_charges,
    authority.check_months,
    once.check_overlaps,
    once.check_excess,
    once.check_held,
    outcomes.check_uncertain,
    outcomes.check_collected,
    outcomes.check_refusals,
    outcomes.check_strays,
    after.check_collections,
    after.check_refund_limits,
    after.check_disputes,
    allocations.check_sums,
    allocations.check_sources,
    allocations.check_other_sources,
    payouts.check_sent,
    balances.check_provider_balance,
    balances.check_bank,
    balances.check_suspense,
    balances.check_debts,
    balances.check_cover,
)

_READINGS_MAX: Final = 5


async def audit(
    ready: Ready, *, wait_seconds: float = 60, certificates: "Certificates | None" = None
) -> list[Violation]:
    """Judges only a reading in which nothing moved. `wait_seconds` bounds each wait for rest."""
    client = Client(ready.grpc, ready.operator_key, certificates=certificates)
    try:
        rest = await _rest(ready, client, wait_seconds)
        for _ in range(_READINGS_MAX):
            facts, cause = None, "The stack kept moving while it was read."
            try:
                async with asyncio.TaskGroup() as reading:
                    own = reading.create_task(gather_own_violations(client))
                    read = reading.create_task(gather_facts(client, ready.sandbox))
                facts = read.result()
            except* (Refusal, aiohttp.ClientError) as errors:
                # Most likely a process is restarting, which the next wait sees through.
                cause = f"The stack cannot be read: {_first(errors)}"
            before, rest = rest, await _rest(ready, client, wait_seconds)
            if facts and progress(before) == progress(rest):
                found = own.result() + [each for check in CHECKS for each in check(facts)]
                return sorted(found, key=lambda each: each.promise)
        raise Failure(cause)
    finally:
        await client.close()


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


async def _rest(ready: Ready, client: Client, wait_seconds: float) -> Sweep:
    try:
        async with asyncio.timeout(wait_seconds):
            return await until_at_rest(client)
    except Refusal as refusal:
        raise Failure(f"The stack cannot be read: {refusal.detail}") from None
    except TimeoutError:
        causes = [f"{s.service} {s.unrest}" for s in await read_status(ready) if s.unrest]
        cause = "; ".join(causes) or "new work keeps arriving"
        raise Failure(f"The stack is not at rest after {wait_seconds:g} s: {cause}.") from None
