"""`bench reads`: every page and list, on a stack with few bills and on one with many."""

import os
import statistics
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import timedelta
from itertools import product
from typing import Final, NamedTuple

import aiohttp
import msgspec
from yarl import URL

from sparelane.calendar import DAY
from sparelane.core.v1.core_pb2 import MERCHANT, OPERATOR
from sparelane_cli.bench import addresses
from sparelane_cli.bench.copies import copier_of
from sparelane_cli.bench.lifecycle import DUE, START
from sparelane_cli.bench.receiver import receiving
from sparelane_cli.errors import Failure
from sparelane_cli.progress import count, say
from sparelane_cli.rehearsal import Payer, Rehearsal, rehearse
from sparelane_cli.rest import Api, connect
from sparelane_cli.sign_in import sign_in_link

# How many of the real bills have each list of tokens. In 10,000 bills, each state that any is in
# fills a page.
_CAST: Final = (
    (168, ["ok"]),
    (20, ["insufficient_funds", "ok"]),
    (4, ["hard_decline"]),
    (4, ["dispute"]),
    (4, ["unknown_forever"]),
)
REAL_BILLS: Final = sum(number for number, _ in _CAST)
_REFUNDS: Final = 4
_SHOWN: Final = 10


class Read(msgspec.Struct):
    name: str
    baseline_ms: float
    ms: float
    ratio: float


class ReadsResult(msgspec.Struct, kw_only=True):
    bills: int
    baseline_bills: int
    # Of all the reads in turn, at each size.
    per_second: float
    baseline_per_second: float
    # The worst of the reads'.
    ratio: float
    violations: int
    fill_seconds: float
    # The worst first.
    reads: list[Read]
    # Those that belong to a kind of object which a stack lacks.
    not_read: list[str]


class _Target(NamedTuple):
    url: URL
    # A page has the session's cookie instead.
    key: str = ""


class _Deployment(NamedTuple):
    http: aiohttp.ClientSession
    targets: Mapping[str, _Target]
    not_read: set[str]
    violations: int
    fill_seconds: float


async def bench_reads(bills: int, *, repeats: int) -> ReadsResult:
    sets = max(bills // REAL_BILLS, 2)
    few_sets = max(sets // 100, 1)
    async with _deployment(few_sets, sets) as large, _deployment(few_sets, few_sets) as small:
        say("Timing the reads")
        few, many = await _time_all([small, large], repeats)
    reads = [Read(n, round(few[n], 2), round(many[n], 2), round(many[n] / few[n], 2)) for n in few]
    reads.sort(key=lambda read: -read.ratio)
    return ReadsResult(
        bills=sets * REAL_BILLS,
        baseline_bills=few_sets * REAL_BILLS,
        per_second=round(1000 / statistics.mean(many.values()), 1),
        baseline_per_second=round(1000 / statistics.mean(few.values()), 1),
        ratio=reads[0].ratio,
        violations=small.violations + large.violations,
        fill_seconds=round(large.fill_seconds, 1),
        reads=reads,
        not_read=sorted(large.not_read | (small.targets.keys() ^ large.targets.keys())),
    )


@asynccontextmanager
async def _deployment(first_sets: int, sets: int) -> AsyncIterator[_Deployment]:
    """Its pages are found while it has `first_sets`, so that both stacks choose the same."""
    # The gateway's address is a number, and cookies from those are otherwise dropped.
    http = aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True))
    async with http, rehearse(START) as rehearsal:
        merchant = await _collect_real_bills(rehearsal)
        violations = await rehearsal.count_violations()
        known = await _known(rehearsal, merchant)
        async with copier_of(rehearsal.stack) as copier:
            await copier.fill(first_sets)
            targets, not_read = await _targets(http, rehearsal, merchant, known)
            say(f"Copying them to {count(sets * REAL_BILLS, 'bill')}")
            started = time.perf_counter()
            await copier.fill(sets)
            # Or the writing would go on while reads are timed.
            os.sync()
        yield _Deployment(http, targets, not_read, violations, time.perf_counter() - started)


async def _collect_real_bills(rehearsal: Rehearsal) -> Api:
    say(f"Collecting {count(REAL_BILLS, 'bill')}")
    cast = enumerate(tokens for number, tokens in _CAST for _ in range(number))
    payers = [Payer(f"C{n}", 10_000, [("card", f"{t}:{n}") for t in tokens]) for n, tokens in cast]
    async with receiving() as receiver, connect(rehearsal.stack.ready.sandbox, "") as provider:
        await provider.post("/controls", {"dispute_days": 3})
        merchant = await rehearsal.add_billed_merchant("Reads", payers, DUE)
        await receiver.subscribe(merchant, "bill.collected")
        await rehearsal.advance(DUE + 3 * DAY)
        paid = (await merchant.get("/v1/bills", limit=_REFUNDS))["data"]
        top_up = {"amount_cents": 10**6, "bank_reference": "Reads"}
        await rehearsal.operator.post(
            "/v1/top-ups", top_up | {"merchant_id": paid[0]["merchant_id"]}
        )
        await merchant.create_all(
            "refunds", ({"bill_id": b["id"], "amount_cents": 1} for b in paid)
        )
        await rehearsal.advance(rehearsal.today + DAY)
    return merchant


async def _known(rehearsal: Rehearsal, merchant: Api) -> dict[str, str]:
    """A real value for each field that names something, or filters a list."""
    kinds = ("bills", "attempts", "payouts", "refunds", "cases", "webhook-deliveries")
    bill, attempt, payout, refund, case, delivery = [
        (await merchant.get(f"/v1/{kind}", limit=1))["data"][0] for kind in kinds
    ]
    of_bill = ("merchant_id", "customer_id", "customer_reference", "external_id", "mandate_id")
    yesterday = rehearsal.today - DAY
    return {
        **{name: bill[name] for name in (*of_bill, "due_date", "payer_url")},
        **{name: delivery[name] for name in ("endpoint_id", "event_id")},
        "bill_id": bill["id"],
        "about_id": bill["id"],
        "reference": bill["customer_reference"],
        "provider_reference": attempt["provider_reference"],
        "payment_id": attempt["id"],
        "payouts.payment_id": payout["id"],
        "refunds.payment_id": refund["id"],
        "payout_id": payout["id"],
        "case_id": case["id"],
        "cases.kind": case["kind"],
        "owner": "merchant",
        "account": "merchant_pending",
        "type": "bill.cancelled",
        "newest_first": "true",
        "period": f"{DUE:%Y-%m}",
        "from_date": str(START),
        "to_date": str(yesterday),
        # What has just come in, which is the hard case for a list that begins with the oldest.
        "due_from": str(rehearsal.today),
        "due_to": str(START),
        "updated_since": (rehearsal.now - timedelta(hours=1)).isoformat(),
    }


async def _targets(
    http: aiohttp.ClientSession, rehearsal: Rehearsal, merchant: Api, known: Mapping[str, str]
) -> tuple[dict[str, _Target], set[str]]:
    gateway = URL(rehearsal.stack.ready.gateway)
    home = gateway / "dashboard" / known["merchant_id"]
    searches = (known["external_id"], "c", known["provider_reference"], "nothing")
    starts = [
        home,
        home / "bills" / known["bill_id"],
        *(home / "search" % {"q": text} for text in searches),
        gateway / "console",
        URL(known["payer_url"]),
    ]
    link = URL(await sign_in_link(rehearsal.operator))
    await _read(http, _Target(link.update_query(next="/dashboard")))
    pages = await addresses.crawl(starts, lambda url: _read(http, _Target(url)))
    targets, not_read = {name: _Target(url) for name, url in pages.items()}, set()
    for who, role, api in (
        ("merchant", MERCHANT, merchant),
        ("operator", OPERATOR, rehearsal.operator),
    ):
        for name, url in addresses.lists(role, known):
            if url:
                targets[f"{name} ({who})"] = _Target(gateway.join(url), api.key)
            else:
                not_read.add(name)
    return targets, not_read


async def _read(http: aiohttp.ClientSession, target: _Target) -> str:
    headers = {"Authorization": f"Bearer {target.key}"} if target.key else {}
    async with http.get(target.url, headers=headers) as response:
        content = await response.text()
    if response.status != 200 or "a service is not answering" in content:
        raise Failure(f"{target.url.path_qs} answered {response.status}: {content[-600:]}")
    return content


async def _time_all(deployments: list[_Deployment], repeats: int) -> list[dict[str, float]]:
    """Median milliseconds. The stacks take turns at each read, so a slow moment slows both."""
    names = sorted(set.intersection(*(set(each.targets) for each in deployments)))
    times: list[dict[str, list[float]]] = [{name: [] for name in names} for _ in deployments]
    for _, name in product(range(repeats), names):
        for deployment, own in zip(deployments, times, strict=True):
            started = time.perf_counter()
            await _read(deployment.http, deployment.targets[name])
            own[name].append(1000 * (time.perf_counter() - started))
    return [{name: statistics.median(each) for name, each in own.items()} for own in times]


def describe(result: ReadsResult) -> str:
    lines = [f"{result.baseline_bills:>9,} {result.bills:>10,}  Ratio  bills stored"]
    lines += (
        f"{read.baseline_ms:6.1f} ms {read.ms:7.1f} ms {read.ratio:6.2f}  {read.name}"
        for read in result.reads[:_SHOWN]
    )
    over = sum(read.ratio > 2 for read in result.reads)
    lines += (
        f"Those are the worst of {len(result.reads)} reads. {over} took over twice as long.",
        f"Not read: {', '.join(result.not_read) or 'none'}",
        f"Violations: {result.violations}",
    )
    return "\n".join(lines)
