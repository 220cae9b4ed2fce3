"""`bench proposals`: single proposals against single bill submissions, alone and 64 at once."""

from typing import Final

from sparelane_cli.bench.calls import CENTS, CONCURRENT, START, Biller, Rates, compare, post_all
from sparelane_cli.errors import Failure
from sparelane_cli.progress import say
from sparelane_cli.rehearsal import Rehearsal, rehearse

# The two sides take turns, so that a noisy spell slows both.
_ROUNDS: Final = 3


class Result(Rates):
    """Its own rates are those of concurrent calls."""

    alone: Rates
    violations: int


async def _compare(rehearsal: Rehearsal, count: int, callers: int) -> Rates:
    biller = await Biller.add(rehearsal, f"Water {callers}")
    merchant = biller.api
    consent = {"accepted_at": rehearsal.now, "evidence": "None: this is a sandbox agent."}
    terms = {"budget_cents": _ROUNDS * count * CENTS, "consent": consent}
    agents = {}
    for payer in biller.payers:
        agent = await merchant.post("/v1/agents", {"customer_reference": payer.reference, **terms})
        agents[payer.reference] = merchant.with_key(agent["api_key"])

    billing = proposing = 0.0
    for _ in range(_ROUNDS):
        submissions = [(merchant, biller.new_bill()) for _ in range(count)]
        seconds, bills = await post_all("/v1/bills", submissions, callers)
        billing += seconds
        await rehearsal.advance(START)
        pinned = {"version": 1, "amount_cents": CENTS}
        asked = [(agents[b["customer_reference"]], {"bill_id": b["id"], **pinned}) for b in bills]
        seconds, proposals = await post_all("/v1/proposals", asked, callers)
        proposing += seconds
        await rehearsal.advance(START)
        if denied := [each for each in proposals if each["authorization"] != "AUTHORIZED"]:
            raise Failure(f"A proposal was not authorised: {denied[0]['explanation']}")
    return compare(_ROUNDS * count / proposing, _ROUNDS * count / billing)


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
