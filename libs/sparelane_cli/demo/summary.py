"""What happened to the money, as the services tell it."""

from collections import Counter

import msgspec

from sparelane.money import dollars
from sparelane_cli.progress import count
from sparelane_cli.rest import Api


class Summary(msgspec.Struct, kw_only=True):
    bills: int
    collected: int
    collected_cents: int
    paid_out_cents: int
    violations: int
    rejected: int
    states: dict[str, int]
    uncollected_cents: int
    by_backup: int
    by_retry: int
    lost_answers: int
    fee_cents: int
    payouts: int
    reconciled: int
    open_cases: int


async def read_summary(merchant: Api, operator: Api, *, rejected: int, violations: int) -> Summary:
    states: Counter[str] = Counter()
    billed_cents = collected_cents = fee_cents = 0
    async for bill in merchant.rows("/v1/bills"):
        states[bill["state"]] += 1
        billed_cents += bill["amount_cents"]
        collected_cents += bill["collected_cents"]
    purposes: Counter[str] = Counter()
    async for attempt in merchant.rows("/v1/attempts", state="SUCCEEDED"):
        purposes[attempt["reason"]] += 1
        fee_cents += attempt["fee_cents"]
    payouts = [payout async for payout in merchant.rows("/v1/payouts", state="COMPLETED")]
    cases = [case async for case in operator.rows("/v1/cases")]
    return Summary(
        bills=states.total(),
        collected=states["COLLECTED"],
        collected_cents=collected_cents,
        paid_out_cents=sum(payout["amount_cents"] for payout in payouts),
        violations=violations,
        rejected=rejected,
        states=dict(states.most_common()),
        uncollected_cents=billed_cents - collected_cents,
        by_backup=purposes["BACKUP_METHOD"],
        by_retry=purposes["RETRY"],
        lost_answers=sum(
            (case["kind"], case["state"]) == ("UNKNOWN_OUTCOME", "RESOLVED") for case in cases
        ),
        fee_cents=fee_cents,
        payouts=len(payouts),
        reconciled=sum(bool(payout["reconciled_at"]) for payout in payouts),
        open_cases=sum(case["state"] == "OPEN" for case in cases),
    )


def describe(summary: Summary) -> str:
    bills = [
        ("  collected", summary.collected),
        ("    by a backup method", summary.by_backup),
        ("    on a retry", summary.by_retry),
        ("    after a lost answer", summary.lost_answers),
        *((f"  {state.lower()}", n) for state, n in summary.states.items() if state != "COLLECTED"),
        ("Rows rejected", summary.rejected),
    ]
    lines = [
        _line("Bills", f"{summary.bills:,}"),
        *(_line(label, f"{number:,}") for label, number in bills if number),
        "",
        _line("Billed", dollars(summary.collected_cents + summary.uncollected_cents)),
        _line("Collected", dollars(summary.collected_cents)),
        _line("Provider's fees", dollars(-summary.fee_cents)),
        _line(f"Paid out in {count(summary.payouts, 'payout')}", dollars(summary.paid_out_cents)),
        "",
        _line("Payouts reconciled", f"{summary.reconciled:,} of {summary.payouts:,}"),
        _line("Open cases", f"{summary.open_cases:,}"),
        _line("Audit", count(summary.violations, "violation") if summary.violations else "clean"),
    ]
    return "\n".join(lines)


def _line(label: str, figure: str) -> str:
    return f"{label:24}{figure:>16}"
