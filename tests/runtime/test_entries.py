"""The books under rival writers and at their limits, and reports that cannot be finished."""

import asyncio
import os
import random
from datetime import timedelta
from functools import partial

import httpx
import pytest
from samples import NOW

from sparelane.ledger.v1 import ledger_pb2 as pb
from sparelane.refusal import Refusal
from sparelane_ledger import audit, books, manual, views
from sparelane_ledger.accounts import Posting
from sparelane_ledger.manual_rules import BALANCE_CENTS_MAX, adjustment

PAIR = (
    "INSERT INTO entries SELECT id, '2099-01-01', 9, balance_cents, balance_cents * 2 + {}, '{}'"
    " FROM balances"
)


def transfer(name, debited, credited, cents, account="bank"):
    return adjustment(
        name, "Test", [((debited, account), cents), ((credited, account), -cents)], "root"
    )


async def trial(ledger, **query):
    request = pb.GetTrialBalanceRequest(**query)
    answer = await ledger.database.transact(partial(views.get_trial_balance, request=request))
    return {each.name: each.balance_cents for each in answer.accounts}


async def test_the_books_balance_at_every_instant_whatever_order_writers_read_the_clock(lab):
    ledger, chance = await lab.service("ledger"), random.Random(4)
    times = [NOW + timedelta(seconds=n) for n in range(40)]
    merchants = [f"mer_{n}" for n in range(12)]

    async def write(posting, now, tx):
        tx.now = now
        return await manual.book(tx, [posting])

    postings = []
    for number in range(len(times)):
        debited, credited = chance.sample(merchants, 2)
        legs = [((debited, "bank"), 2**number % 997), ((credited, "suspense"), -(2**number % 997))]
        postings.append(adjustment(str(number), "Test", legs, "root"))
    # Each is sent twice, and clocks are up to ten seconds out.
    writers = [
        ledger.database.transact(partial(write, posting, times[max(n - chance.randrange(10), 0)]))
        for n, posting in enumerate(postings)
        for _ in range(2)
    ]
    receipts = [receipt for (receipt,) in await asyncio.gather(*writers)]

    booked = {r.id: r.posted_at.ToDatetime(NOW.tzinfo) for r in receipts if not r.repeated}
    assert sum(not receipt.repeated for receipt in receipts) == len(postings)
    assert len(set(booked.values())) > 5
    for time in times:
        cents = sum(max(p.other_legs.values()) for p in postings if booked[p.id] <= time)
        assert await trial(ledger, as_of=time) == {"bank": cents, "suspense": -cents}
    assert await ledger.database.transact(audit.check_books) == []


async def test_sums_that_would_outgrow_64_bits_are_refused(lab):
    ledger = await lab.service("ledger")

    async def fill(merchant_id, cents):
        legs = {"bank": cents, "suspense": -cents}
        posting = Posting(merchant_id, "test", "", merchant_id, "AUD", legs)
        await ledger.database.transact(partial(books.post, postings=[posting]))

    await fill("mer_1", BALANCE_CENTS_MAX - 1)
    drafts = [transfer(name, "mer_1", "", 1) for name in "ab"] + [transfer("c", "", "mer_1", 1)]
    results = await ledger.database.transact(partial(manual.book, drafts=drafts))
    assert [getattr(each, "code", "") for each in results] == ["", "BALANCE_TOO_LARGE", ""]

    await fill("mer_2", 2**63 - 1)
    with pytest.raises(Refusal, match="SUM_TOO_LARGE"):
        await trial(ledger)


@pytest.mark.parametrize(
    ("statement", "code"),
    [
        (PAIR.format(7, "manual/a"), "RUNNING_BALANCE_DIFFERS"),
        (PAIR.format(0, "other"), "POSTING_MISSING"),
        ("UPDATE shortfall SET cents = 1", "SHORTFALL_DIFFERS"),
    ],
)
async def test_the_audit_finds_what_was_kept_wrongly(lab, statement, code):
    ledger = await lab.service("ledger")
    await ledger.database.transact(partial(manual.book, drafts=[transfer("a", "mer_1", "", 5)]))
    await lab.query(ledger, statement)

    assert code in {each.code for each in await ledger.database.transact(audit.check_books)}


async def test_a_csv_that_cannot_be_finished_does_not_look_whole(lab, monkeypatch):
    async def ledger(request, response, **options):
        if isinstance(request, pb.GetJournalRequest):
            days = ["2027-01-01"] * 290 + ["2027-01-02"] * 10
            return pb.Journal(data=[pb.Journal.Line(date=day) for day in days])
        if request.cursor:
            raise Refusal("UNAVAILABLE", "SERVICE_UNAVAILABLE", "The ledger has gone.")
        return pb.ListEntriesResponse(data=[pb.Entry(kind="first")], next_cursor="more")

    gateway = await lab.start(await lab.built("gateway"))
    monkeypatch.setattr(gateway.client, "call", ledger)
    key, received = lab.keys.operator, []
    async with httpx.AsyncClient(
        base_url=f"http://{os.environ['SPARELANE_HTTP_LISTEN']}",
        headers={"Authorization": f"Bearer {key}"},
        trust_env=False,
    ) as http:

        async def download():
            async with http.stream("GET", "/v1/accounts/bank/entries.csv") as response:
                async for line in response.aiter_lines():
                    received.append(line)

        journal = await http.get("/v1/journal.csv?from_date=2027-01-01&to_date=2027-01-31")
        with pytest.raises(httpx.RemoteProtocolError):
            await download()

    assert received[-1].startswith("ERROR: this report broke off")
    assert (journal.status_code, journal.json()["code"]) == (422, "JOURNAL_TOO_LONG")
    assert "before 2027-01-02" in journal.json()["detail"]
