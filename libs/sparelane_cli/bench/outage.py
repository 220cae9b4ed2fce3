"""`bench outage`: a provider takes a bill run's money, gives no answer, and then goes down."""

import time
from collections import Counter
from datetime import datetime, timedelta
from typing import Final

import msgspec

from sparelane.calendar import DAY, SYDNEY, at_hour
from sparelane_cli.bench.lifecycle import DUE, START
from sparelane_cli.errors import Failure
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Payer, Rehearsal, rehearse
from sparelane_cli.rest import Api, Json, connect

_RUN_AT: Final = at_hour(DUE - 3 * DAY, 9, SYDNEY)
# Three look-ups of each payment fail in this time, and the fourth falls within the next.
_DOWN: Final = timedelta(hours=2)


class OutageResult(msgspec.Struct, kw_only=True):
    payments: int
    # While the provider is down.
    uncertain: int
    incidents: int
    # Of `case.*`, in the merchant's feed.
    merchant_events: int
    outage_seconds: float
    clear_seconds: float
    violations: int


async def bench_outage(payments: int) -> OutageResult:
    # The breaker would stop the run after a few hundred lost answers.
    async with (
        rehearse(START, {"BREAKER_STRIKES": str(payments + 1)}) as rehearsal,
        connect(rehearsal.stack.ready.sandbox, "") as provider,
    ):
        say(f"Submitting {count(payments, 'bill')}")
        operator, methods = rehearsal.operator, [("card", "timeout_no_webhook")]
        payers = [Payer(f"Customer {n}", 1000, methods) for n in range(payments)]
        merchant = await rehearsal.add_billed_merchant("Outage", payers, DUE)

        say("Losing every answer, and then failing every look-up")
        seconds = await _advance(rehearsal, _RUN_AT)
        await provider.post("/controls", {"outage": True})
        seconds += await _advance(rehearsal, _RUN_AT + _DOWN)
        uncertain = await _all(operator, "/v1/attempts", state="UNKNOWN")
        _expect("uncertain payments", len(uncertain), payments)
        incidents = await _all(operator, "/v1/incidents")
        _expect("open cases by incident", [each["open_cases"] for each in incidents], [payments])

        say("Letting the look-ups through")
        await provider.post("/controls", {"outage": False})
        clear_seconds = await _advance(rehearsal, _RUN_AT + 2 * _DOWN)
        await _verify_cleared(operator, provider, payments)
        return OutageResult(
            payments=payments,
            uncertain=len(uncertain),
            incidents=len(incidents),
            merchant_events=len(await _all(merchant, "/v1/events", type="case.*")),
            outage_seconds=round(seconds, 1),
            clear_seconds=round(clear_seconds, 1),
            violations=await rehearsal.count_violations(),
        )


async def _verify_cleared(operator: Api, provider: Api, payments: int) -> None:
    states = [each["state"] for each in await _all(operator, "/v1/incidents")]
    _expect("incidents", states, ["CLEARED"])
    _expect("open cases", len(await _all(operator, "/v1/cases", state="OPEN")), 0)
    _expect("collected bills", len(await _all(operator, "/v1/bills", state="COLLECTED")), payments)
    charges = Counter(each["status"] for each in (await provider.get("/books/charges"))["data"])
    _expect("the provider's charges", dict(charges), {"succeeded": payments})


async def _advance(rehearsal: Rehearsal, to: datetime) -> float:
    started = time.perf_counter()
    await rehearsal.advance_to(to)
    return time.perf_counter() - started


async def _all(api: Api, path: str, **filters: str) -> list[Json]:
    return [row async for row in api.rows(path, **filters)]


def _expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Failure(f"Expected {wanted} for {what}, and found {found}.")


def describe(result: OutageResult) -> str:
    return (
        f"{count(result.uncertain, 'uncertain payment')} made {count(result.incidents, 'incident')}"
        f" in {result.outage_seconds} s, which cleared by itself in {result.clear_seconds} s.\n"
        f"The merchant was sent {count(result.merchant_events, 'event')} about cases.\n"
        f"Violations: {result.violations}"
    )
