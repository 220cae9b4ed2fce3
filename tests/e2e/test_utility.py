"""A water utility moves in and runs a month, with the command line and the API alone."""

import asyncio
import csv
import os
from collections import Counter, defaultdict
from datetime import timedelta

import pytest
from command_line import sparelane
from merchant_server import merchant_server
from world import pick

# A real utility's size is 40,000, which takes minutes. This still needs several batches.
CUSTOMERS = int(os.environ.get("UTILITY_CUSTOMERS", "1200"))
ACCOUNTS = range(1, CUSTOMERS + 1)

# Each story is told by one account in a hundred.
BACKUP, NO_MANDATE, FAILS, CORRECTED, BPAY, BPAY_PART, CREDIT = (
    set(ACCOUNTS[n::100]) for n in range(7)
)
HARDSHIP = 8


def billed_cents(n):
    return -500 if n in CREDIT else 120_000 if n == HARDSHIP else 9_000 + n % 5_000 * 2


def corrected_cents(n):
    return billed_cents(n) + 1_500 * (n in CORRECTED)


def dollars(cents):
    return f"{'-' * (cents < 0)}${abs(cents) // 100:,}.{abs(cents) % 100:02}"


def mandate(n):
    token = "hard_decline" if n in BACKUP or n in FAILS else "ok"
    rail = "card" if token != "ok" or n == HARDSHIP else ("card", "becs", "payto")[n % 3]
    backup = ("card", f"ok:backup{n}") if n in BACKUP else ("", "")
    return f"W{n}", "$500", rail, f"{token}:{n}", *backup, "14/06/2021", f"Form {n}", f"MD{n}"


def expected_charges(n):
    if n in NO_MANDATE or n in FAILS or n in BPAY or n in CREDIT:
        return []
    return [40_000] * 3 if n == HARDSHIP else [corrected_cents(n) - 4_000 * (n in BPAY_PART)]


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_the_migration_and_the_month(world, merchant, tmp_path):
    async def load(kind, header, rows, *options):
        file = tmp_path / f"{kind}.csv"
        with file.open("w", newline="", encoding="utf-8-sig") as out:
            csv.writer(out, delimiter=";").writerows([["Example Water"], header.split(","), *rows])
        where = "--url", world.stack.ready.gateway, "--key", merchant.key
        ended = await sparelane(kind, "import", file, *where, "--json", *options)
        assert ended.status == 0, ended.stderr
        return ended.json

    async def bill_run(cents, *options):
        rows = [(f"FEB-{n}", f"W{n}", dollars(cents(n)), f"{due:%d/%m/%Y}") for n in ACCOUNTS]
        total = "--expect-total", dollars(sum(map(cents, ACCOUNTS)))
        columns = "--column", "external_id=Invoice", "--column", "customer_reference=Account"
        return await load(
            "bills", "Invoice,Account,Amount,Due date", rows, *total, *columns, *options
        )

    # Moving in.
    people = [(f"W{n}", f"Customer {n}", f"w{n}@example.com" * (n % 100 < 9)) for n in ACCOUNTS]
    assert (await load("customers", "Reference,Name,Email", people))["accepted"] == CUSTOMERS
    header = "customer_reference,max_amount,rail,token,backup_rail,backup_token"
    header += ",consent_date,consent_evidence,provider_reference"
    await load("mandates", header, [mandate(n) for n in ACCOUNTS if n not in NO_MANDATE])
    (moved,) = await merchant.list("/v1/mandates", customer_reference="W1")
    assert (moved["provider_reference"], moved["consent"]["accepted_at"][:7]) == ("MD1", "2021-06")
    await merchant.post("/v1/settings", brand={"sender_name": "Example Water"})

    async with merchant_server() as server:
        hook = {"url": f"{server.url}/", "event_types": ["bill.failed", "payout.completed"]}
        await merchant.post("/v1/webhook-endpoints", **hook)

        # The bill run, a corrected export, BPAY payers and a hardship plan.
        due = world.today + timedelta(days=11)
        assert (await bill_run(billed_cents))["created"] == CUSTOMERS - len(CREDIT)
        await world.advance(days=1)
        again = await bill_run(corrected_cents, "--amend")
        assert (again["created"], again["amended"]) == (0, len(CORRECTED))
        paid = [(f"FEB-{n}", dollars(billed_cents(n)), f"BPAY{n}") for n in BPAY]
        paid += [(f"FEB-{n}", "40.00", f"BPAY{n}") for n in BPAY_PART]
        await load("payments", "external_id,amount,reference", paid)
        (hardship,) = await merchant.list("/v1/bills", external_id=f"FEB-{HARDSHIP}")
        plan = [
            {"amount_cents": 40_000, "due_date": str(due + timedelta(weeks=n))} for n in range(3)
        ]
        await merchant.post(f"/v1/bills/{hardship['id']}/plan", instalments=plan, hardship=True)

        # The provider is down when the run falls due.
        other = await world.merchant()
        single = await other.bill("ok", due_date=world.day(60))
        async with world.controlled(outage=True):
            await world.advance(days=7, hours=2)
            assert await world.books("charges") == []

        # Another merchant's payer pays while the run is under way, and does not wait for it.
        month = asyncio.create_task(world.advance(days=22))
        while not (await merchant.get("/v1/bills", state="COLLECTED", limit=1))["data"]:
            assert not month.done()
            await asyncio.sleep(0.05)
        await other.post(f"/v1/bills/{single['id']}/pay", version=1, amount_cents=10_000)
        await month

    charges = await world.books("charges")
    if CUSTOMERS >= 20_000:
        assert pick(charges, "bill_id").index(single["id"]) < len(charges) / 2
    bills = {bill["id"]: bill for bill in await merchant.list("/v1/bills")}
    taken, fees = defaultdict(list), 0
    for charge in charges:
        if charge["status"] == "succeeded" and charge["bill_id"] in bills:
            taken[int(bills[charge["bill_id"]]["external_id"][4:])].append(charge["amount_cents"])
            fees += charge["fee_cents"]
    assert taken == {n: cents for n in ACCOUNTS if (cents := expected_charges(n))}
    assert Counter(pick(bills.values(), "state")) == {
        "COLLECTED": len(taken),
        "RECEIVED": len(NO_MANDATE),
        "FAILED": len(FAILS),
        "CANCELLED": len(BPAY),
    }
    payouts = await merchant.paid_out()
    assert sum(cents for _, cents in payouts) == sum(map(sum, taken.values())) - fees
    assert await merchant.balance() == {}
    assert await merchant.list("/v1/cases", state="OPEN") == []

    told = Counter(each.event["type"] for each in server.received["/"])
    assert told == {"bill.failed": len(FAILS), "payout.completed": len(payouts)}
    changed = min(CORRECTED)
    assert dollars(corrected_cents(changed)) in world.mail(f"w{changed}@example.com")[1].text
