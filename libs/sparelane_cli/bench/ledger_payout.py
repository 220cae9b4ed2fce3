"""The part of `bench ledger` that pays out many bills at once, and downloads the remittance."""

import time
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from typing import Final

import aiohttp
import msgspec

from sparelane.calendar import DAY
from sparelane_cli.bench.lifecycle import expect
from sparelane_cli.bench.usage import measuring
from sparelane_cli.errors import Failure
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Payer, Rehearsal
from sparelane_cli.rest import Api

CENTS: Final = 10_000
_DAYS_MAX: Final = 14


class PayoutCost(msgspec.Struct, kw_only=True):
    bills: int
    # From the request until the provider has the payout and the stack is at rest.
    payout_seconds: float
    remittance_seconds: float
    # During both.
    ledger_peak_mb: int
    gateway_peak_mb: int


async def time_payout(rehearsal: Rehearsal, bills: int) -> PayoutCost:
    say(f"Collecting {count(bills, 'bill')} for one payout")
    merchant = await _collect(rehearsal, bills)
    say("Timing the payout and its remittance advice")
    pids = {name: rehearsal.stack.ready.pids[name] for name in ("ledger", "gateway")}
    async with measuring(pids) as processes:
        started = time.perf_counter()
        path = f"/v1/payouts/{(await merchant.post('/v1/payouts', {}))['id']}"
        await rehearsal.advance(rehearsal.today)
        paid = time.perf_counter()
        kinds, net_cents = await _download(merchant, f"{path}/remittance.csv")
        downloaded = time.perf_counter()
    expect("remittance's lines", kinds, Counter(collection=bills, total=1))
    cents = (await merchant.get(path))["amount_cents"]
    expect("remittance's sums", net_cents, Counter(collection=cents, total=cents))
    return PayoutCost(
        bills=bills,
        payout_seconds=round(paid - started, 2),
        remittance_seconds=round(downloaded - paid, 2),
        ledger_peak_mb=processes["ledger"].peak_memory_mb,
        gateway_peak_mb=processes["gateway"].peak_memory_mb,
    )


async def _collect(rehearsal: Rehearsal, bills: int) -> Api:
    """Returns on the morning that the money becomes available, before the day's payouts."""
    payers = [Payer(f"Customer {n}", CENTS, [("card", f"ok:{n}")]) for n in range(bills)]
    merchant = await rehearsal.add_merchant(f"Merchant of {bills}", payers)
    terms = {"amount_cents": CENTS, "due_date": rehearsal.today + timedelta(days=4)}
    rows = (
        {"external_id": p.reference, "customer_reference": p.reference, **terms} for p in payers
    )
    await merchant.create_all("bills", rows)
    for _ in range(_DAYS_MAX):
        await rehearsal.advance(rehearsal.today + DAY)
        if (await merchant.get("/v1/balance"))["available_cents"]:
            return merchant
    raise Failure(f"Nothing was available for payout after {_DAYS_MAX} days.")


async def _download(merchant: Api, path: str) -> tuple[Counter[str], Counter[str]]:
    """By kind: the number of lines, and the sum of their nets."""
    kinds: Counter[str] = Counter()
    net_cents: Counter[str] = Counter()
    headers = {"Authorization": f"Bearer {merchant.key}"}
    async with (
        aiohttp.ClientSession(headers=headers, raise_for_status=True) as http,
        http.get(merchant.url + path) as response,
    ):
        net = (await response.content.readline()).split(b",").index(b"net")
        async for line in response.content:
            cells = line.decode().split(",")
            if len(cells) <= net:
                raise Failure(f"The remittance advice ends with: {line!r}")
            kinds[cells[0]] += 1
            net_cents[cells[0]] += int(Decimal(cells[net]) * 100)
    return kinds, net_cents
