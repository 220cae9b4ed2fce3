"""`bench proposals`: single proposals against single bill submissions, alone and 64 at once."""

import asyncio
import time
from datetime import date, timedelta
from typing import Final

import msgspec

from sparelane_cli.errors import Failure
from sparelane_cli.progress import say
from sparelane_cli.rehearsal import Payer, Rehearsal, rehearse
from sparelane_cli.rest import Api, Json

START: Final = date(2027, 2, 1)
CONCURRENT: Final = 64
_CENTS: Final = 10_000
# The two sides take turns, so that a noisy spell slows both.
_ROUNDS: Final = 3


class Rates(msgspec.Struct):
    per_second: float
    baseline_per_second: float
    ratio: float


class Result(Rates):
    """Its own rates are those of concurrent calls."""

    alone: Rates
    violations: int


async def _timed(
    path: str, calls: list[tuple[Api, Json]], callers: int
) -> tuple[float, list[Json]]:
    answers: list[Json] = [{}] * len(calls)
    waiting = iter(enumerate(calls))

    async def call() -> None:
        for place, (api, body) in waiting:
            answers[place] = await api.post(path, body)

    started = time.perf_counter()
    await asyncio.gather(*(call() for _ in range(callers)))
    return time.perf_counter() - started, answers


async def _compare(rehearsal: Rehearsal, count: int, callers: int) -> Rates:
    payers = [
        Payer(f"payer-{n}", _CENTS, [("card", f"ok:{callers}-{n}")]) for n in range(CONCURRENT)
    ]
    merchant = await rehearsal.add_merchant("Water", payers)
    consent = {"accepted_at": rehearsal.now, "evidence": "None: this is a sandbox agent."}
    terms = {"budget_cents": _ROUNDS * count * _CENTS, "consent": consent}
    agents = {}
    for payer in payers:
        agent = await merchant.post("/v1/agents", {"customer_reference": payer.reference, **terms})
        agents[payer.reference] = merchant.with_key(agent["api_key"])

    def bill(turn: int, n: int) -> Json:
        return {
            "external_id": f"{turn}-{n}",
            "customer_reference": payers[n % CONCURRENT].reference,
            "amount_cents": _CENTS,
            "due_date": START + timedelta(days=10),
        }

    billing = proposing = 0.0
    for turn in range(_ROUNDS):
        submissions = [(merchant, bill(turn, n)) for n in range(count)]
        seconds, bills = await _timed("/v1/bills", submissions, callers)
        billing += seconds
        await rehearsal.advance(START)
        pinned = {"version": 1, "amount_cents": _CENTS}
        asked = [(agents[b["customer_reference"]], {"bill_id": b["id"], **pinned}) for b in bills]
        seconds, proposals = await _timed("/v1/proposals", asked, callers)
        proposing += seconds
        await rehearsal.advance(START)
        if denied := [each for each in proposals if each["authorization"] != "AUTHORIZED"]:
            raise Failure(f"A proposal was not authorised: {denied[0]['explanation']}")
    total = _ROUNDS * count
    return Rates(
        round(total / proposing, 1), round(total / billing, 1), round(billing / proposing, 2)
    )


async def bench_proposals(count: int) -> Result:
    async with rehearse(START) as rehearsal:
        say("Timing one call at a time")
        alone = await _compare(rehearsal, max(count // 20, 1), 1)
        say(f"Timing {CONCURRENT} calls at a time")
        busy = await _compare(rehearsal, count, CONCURRENT)
        violations = await rehearsal.count_violations()
    return Result(busy.per_second, busy.baseline_per_second, busy.ratio, alone, violations)


def describe(result: Result) -> str:
    lines = [f"{'':12}{'Proposals/s':>12}{'Bills/s':>10}{'Ratio':>8}"]
    for name, r in ("Alone", result.alone), (f"{CONCURRENT} at once", result):
        lines.append(f"{name:12}{r.per_second:12,.1f}{r.baseline_per_second:10,.1f}{r.ratio:8.2f}")
    return "\n".join([*lines, f"Violations  {result.violations:12}"])
