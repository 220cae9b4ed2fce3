"""`bench lifecycle`: bills from submission to reconciled payout, against DBOS."""

import time
from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any, Final, NamedTuple

from sparelane_cli.bench.baseline import require_dbos, run_baseline
from sparelane_cli.bench.receiver import Receiver, receiving
from sparelane_cli.bench.result import Result
from sparelane_cli.bench.usage import Usage, measuring
from sparelane_cli.errors import Failure
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Payer, Rehearsal, rehearse
from sparelane_cli.rest import Api, Json, connect
from sparelane_cli.stack.processes import run_all

MERCHANTS: Final = 50
DECLINED_ONE_IN: Final = 10
CLIENTS: Final = 4
# Monday and Friday. The charges fall on Tuesday, once the notices have had their 24 hours.
START: Final = date(2027, 2, 1)
DUE: Final = date(2027, 2, 5)
_WEEK: Final = timedelta(weeks=1)
# Merchants that are set up at once.
_ADDING: Final = 16


class Case(NamedTuple):
    """One bill, and the customer who has only that."""

    payer: Payer
    bill: Json


Share = tuple[Api, Sequence[Case]]


def _case(number: int, due: date) -> Case:
    cents = 1000 + number
    methods = [("card", f"ok:{number}")]
    if number % DECLINED_ONE_IN == 0:
        methods.insert(0, ("card", f"hard_decline:{number}"))
    payer = Payer(f"Customer {number}", cents, methods)
    bill = {
        "external_id": f"INV-{number}",
        "customer_reference": payer.reference,
        "amount_cents": cents,
        "due_date": due,
    }
    return Case(payer, bill)


class Timed(NamedTuple):
    seconds: float
    processes: dict[str, Usage]
    webhooks: int
    violations: int


async def bench_lifecycle(bills: int, merchants: int = MERCHANTS, stored: int = 0) -> Result:
    require_dbos()
    async with rehearse(START) as rehearsal:
        say("Timing the DBOS baseline while the stack is idle")
        baseline = await run_baseline(rehearsal.stack, bills)
        timed = await time_bills(rehearsal, bills, merchants=merchants, stored=stored)
    return Result(
        per_second=round(bills / timed.seconds, 1),
        baseline_per_second=baseline.bills_per_second,
        ratio=round(bills / timed.seconds / baseline.bills_per_second, 2),
        violations=timed.violations,
        bills=bills,
        webhooks=timed.webhooks,
        seconds=round(timed.seconds, 2),
        baseline_bills=baseline.bills,
        processes=timed.processes,
    )


async def time_bills(
    rehearsal: Rehearsal, bills: int, *, merchants: int = MERCHANTS, stored: int = 0
) -> Timed:
    """On a new stack whose clock stands at START. The `stored` bills come a week before."""
    due = DUE + _WEEK if stored else DUE
    cases = [_case(number, due) for number in range(stored + 1, stored + bills + 1)]
    async with receiving() as receiver:
        if stored:
            await _store(rehearsal, receiver, stored)
        say(f"Adding {count(bills, 'customer')} and their mandates")
        shares = await _add_merchants(rehearsal, receiver, cases, merchants)

        say(f"Timing {count(bills, 'bill')} from submission to reconciled payout")
        pids = rehearsal.stack.ready.pids
        async with measuring(pids) as processes:
            started = time.perf_counter()
            await _run(rehearsal, shares, due)
            # The clock moves on only when no webhook is due or in flight.
            receiver.expect(bills)
            seconds = time.perf_counter() - started
        if rehearsal.stack.ready.pids != pids:
            raise Failure("A process died during the run, so its figures mean nothing.")

        say(f"That took {seconds:,.1f} s. Checking the result against the provider's books")
        await verify(rehearsal, receiver, cases, has_others=bool(stored))
        violations = await rehearsal.count_violations()
    return Timed(seconds, processes, len(receiver.received), violations)


async def _store(rehearsal: Rehearsal, receiver: Receiver, bills: int) -> None:
    say(f"Collecting and paying out {count(bills, 'bill')} beforehand")
    cases = [_case(number, DUE) for number in range(1, bills + 1)]
    await _run(rehearsal, await _add_merchants(rehearsal, receiver, cases, MERCHANTS), DUE)
    await rehearsal.advance(START + _WEEK)
    receiver.expect(bills)
    receiver.received.clear()


async def _add_merchants(
    rehearsal: Rehearsal, receiver: Receiver, cases: Sequence[Case], merchants: int
) -> list[Share]:
    shares: list[Share] = []
    merchants = min(merchants, len(cases))

    async def add(numbers: range) -> None:
        for number in numbers:
            own = cases[len(cases) * number // merchants : len(cases) * (number + 1) // merchants]
            payers = [case.payer for case in own]
            merchant = await rehearsal.add_merchant(f"Merchant {number + 1}", payers)
            await receiver.subscribe(merchant, "bill.collected")
            shares.append((merchant, own))

    await run_all(*(add(range(first, merchants, _ADDING)) for first in range(_ADDING)))
    # The mandates' events are applied before the timing starts.
    await rehearsal.advance(rehearsal.today)
    return shares


async def _run(rehearsal: Rehearsal, shares: Sequence[Share], due: date) -> None:
    await run_all(*(_submit(shares[client::CLIENTS]) for client in range(CLIENTS)))
    await rehearsal.finish(due)


async def _submit(shares: Sequence[Share]) -> None:
    for merchant, cases in shares:
        await merchant.create_all("bills", (case.bill for case in cases))


async def verify(
    rehearsal: Rehearsal, receiver: Receiver, cases: Sequence[Case], *, has_others: bool = False
) -> None:
    """Raises Failure unless exactly the expected money moved, and was told of once."""
    operator = rehearsal.operator
    only = {"due_date": str(cases[0].bill["due_date"])} if has_others else {}
    bills = [bill async for bill in operator.rows("/v1/bills", **only)]
    merchants = {bill["merchant_id"] for bill in bills}

    def theirs(rows: list[Json]) -> list[Json]:
        return [row for row in rows if not has_others or row["merchant_id"] in merchants]

    expect(
        "bills",
        Counter((b["external_id"], b["state"], b["collected_cents"]) for b in bills),
        Counter((c.bill["external_id"], "COLLECTED", c.bill["amount_cents"]) for c in cases),
    )
    expect("webhooks", Counter(receiver.received), Counter(bill["id"] for bill in bills))

    async with connect(rehearsal.stack.ready.sandbox, "") as provider:
        charges = theirs((await provider.get("/books/charges"))["data"])
        sent = theirs((await provider.get("/books/payouts"))["data"])
    ids = {bill["external_id"]: bill["id"] for bill in bills}
    expect(
        "provider's charges",
        Counter((c["bill_id"], c["token"], c["amount_cents"], c["status"]) for c in charges),
        Counter(
            (ids[bill["external_id"]], token, bill["amount_cents"], _status(token))
            for payer, bill in cases
            for _, token in payer.methods
        ),
    )

    owed: Counter[str] = Counter()
    for charge in charges:
        if charge["status"] == "succeeded":
            owed[charge["merchant_id"]] += charge["amount_cents"] - charge["fee_cents"]
    payouts = theirs([payout async for payout in operator.rows("/v1/payouts")])
    for name, rows in ("payouts", payouts), ("provider's payouts", sent):
        paid = Counter((row["merchant_id"], row["amount_cents"]) for row in rows)
        expect(name, paid, Counter(owed.items()))


def _status(token: str) -> str:
    return "succeeded" if token.startswith("ok:") else "declined"


def expect(name: str, found: Counter[Any], expected: Counter[Any]) -> None:
    if found != expected:
        missing, extra = expected - found, found - expected
        raise Failure(
            f"The {name} are wrong. {missing.total()} missing: {list(missing)[:3]}. "
            f"{extra.total()} unexpected: {list(extra)[:3]}."
        )
