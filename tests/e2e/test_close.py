"""Two month-ends and their measures, as finance and a metrics collector see them."""

import csv
from datetime import datetime
from types import SimpleNamespace

import asyncpg
import pytest
from collector import total
from command_line import sparelane
from world import pick, refusal, run_world

from sparelane_cli.bench.collector import collecting

FEBRUARY, MARCH = "/v1/periods/2027-02", "/v1/periods/2027-03"
# 11:00 in Sydney on a Wednesday, and the midnight that ends February there.
START, END = "2027-02-24T00:00:00Z", "2027-02-28T13:00:00Z"


@pytest.fixture(scope="module")
async def story(tmp_path_factory):
    """It stands on 1 March. The tests follow on from each other."""
    data = tmp_path_factory.mktemp("close")
    async with collecting() as collector:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", collector.url)
            patch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "1000")
            async with run_world(data=data, start=datetime.fromisoformat(START)) as world:
                yield await tell(SimpleNamespace(world=world, data=data, collector=collector))


async def tell(story):
    world, story.bills = story.world, {}
    story.merchant = merchant = await world.merchant()
    await world.control(dispute_days=6)
    for token in "ok", "unknown_forever", "wrong_amount", "shuffled_webhooks", "late_return":
        story.bills[token] = await merchant.pay_now(token)
    await world.advance("2027-02-28T12:59:00Z")
    # Its first look-up comes a minute into March.
    story.bills["midnight"] = await merchant.pay_now("timeout_no_webhook", amount_cents=7_000)
    await world.advance()
    story.early = await world.operator.send("POST", f"{FEBRUARY}/close")
    await world.advance("2027-02-28T14:00:00Z")
    story.bills["march"] = await merchant.pay_now("unknown_forever", amount_cents=300)
    await world.advance()
    story.ids = {name: (await merchant.attempts(b))[0]["id"] for name, b in story.bills.items()}
    return story


async def test_a_month_closes_once_finance_has_treated_each_uncertain_payment(story, tmp_path):
    operator, ids, merchant = story.world.operator, story.ids, story.merchant

    async def close(*arguments):
        return await sparelane("close", *arguments, "--data", story.data)

    assert refusal(story.early) == (409, "PERIOD_NOT_OVER")
    preview = (await close("--json")).json
    lines = {line["payment_id"]: line for line in preview["payments"]}
    assert (preview["period"], preview["state"], preview["digest"]) == ("2027-02", "OPEN", "")
    assert lines.keys() == {ids["unknown_forever"], ids["wrong_amount"], ids["midnight"]}
    assert lines[ids["unknown_forever"]]["age_seconds"] == (4 * 24 + 13) * 3600
    assert lines[ids["midnight"]] | {"payer_id": lines[ids["midnight"]]["payer_id"][:4]} == {
        "payment_id": ids["midnight"],
        "kind": "charge",
        "amount_cents": 7_000,
        "currency": "AUD",
        "payer_id": "cus_",
        "merchant_id": merchant.id,
        "provider": "sandbox",
        "uncertain_since_at": "2027-02-28T12:59:00Z",
        "age_seconds": 60,
        "state_at_end": "UNKNOWN",
        "state_now": "SUCCEEDED",
        "effect_if": "MOVED",
        "debit_account": "provider_receivable",
        "credit_account": "merchant_pending",
        "treatment": None,
        "treatment_reason": "",
        "treated_by": "",
        "treated_at": None,
    }
    books = (await operator.get("/v1/trial-balance", as_of=END))["accounts"]
    assert preview["trial_balance"] == [each for each in books if each["balance_cents"]] != []
    assert {"name": "suspense", "balance_cents": preview["suspense_cents"]} in books
    assert {"MISMATCH", "UNMATCHED_MONEY"} <= set(pick(preview["unreconciled"], "kind"))

    accrue = {"treatment": "ACCRUE", "reason": "=Taken", "payment_ids": [ids["midnight"]]}
    await operator.post(f"{FEBRUARY}/treatments", **accrue)
    untreated = await operator.send("POST", f"{FEBRUARY}/close")
    assert refusal(untreated) == (409, "PAYMENTS_UNTREATED")
    holding = "--treat", "hold", "--reason", "No word"
    closed = await close("2027-02", *holding, "--confirm", "--csv", tmp_path)
    story.report = await operator.get(f"{FEBRUARY}/report")
    story.lines = await operator.list(f"{FEBRUARY}/uncertain-payments")

    assert f"Closed by root. Digest: {story.report['digest']}" in closed.stdout, closed.stderr
    exposures = pick(story.report["exposures"], "treatment", "payments", "amount_cents")
    assert exposures == [("ACCRUE", 1, 7_000), ("HOLD", 2, 20_000)]
    assert story.report["trial_balance"] == preview["trial_balance"]
    assert pick(await merchant.attempts(story.bills["unknown_forever"]), "state") == ["UNKNOWN"]

    def rows(name):
        text = (tmp_path / f"2027-02-{name}.csv").read_text("utf-8-sig")
        return list(csv.DictReader(text.splitlines()))

    assert ("70.00", "'=Taken") in pick(rows("uncertain-payments"), "amount", "treatment_reason")
    legs = pick(rows("report"), "section", "name", "treatment", "debit", "credit")
    assert ("uncertain", "merchant_pending", "ACCRUE", "0.00", "70.00") in legs


async def test_late_news_books_in_the_open_month_and_the_closed_one_stays(story):
    world, operator, bills = story.world, story.world.operator, story.bills
    decided = {"state": "FAILED", "reason": "Never received", "evidence": "Ticket 7"}
    await operator.post(f"/v1/attempts/{story.ids['march']}/resolve", **decided)
    await story.merchant.refund(bills["ok"], 4_000)
    await story.merchant.refund(bills["midnight"], 1_000)
    await story.merchant.pay_now("ok", amount_cents=50_000)
    await world.advance(days=3)

    late = await operator.list(f"{MARCH}/late-postings")
    assert sorted(pick(late, "kind", "subject_id", "amount_cents", "undoes_period")) == [
        ("collection.refund_reserved", bills["ok"]["id"], 4_000, "2027-02"),
        ("collection.refunded", bills["ok"]["id"], 4_000, "2027-02"),
        ("collection.reversed", bills["late_return"]["id"], 10_000, "2027-02"),
    ]
    pending = await operator.list("/v1/accounts/merchant_pending/entries", as_of=END)
    captures = {e["subject_id"]: e["posting_id"] for e in pending if "confirmed" in e["kind"]}
    assert all(each["undoes_posting_id"] == captures[each["subject_id"]] for each in late)
    entries = await operator.list("/v1/accounts/provider_balance/entries")
    (reversal,) = (each for each in entries if each["kind"] == "collection.reversed")
    assert reversal["undoes_posting_id"] == captures[bills["late_return"]["id"]]
    assert (await operator.get(f"{MARCH}/report"))["late_postings"] == 3
    exported = await operator.send("GET", f"{MARCH}/late-postings.csv")
    assert f"100.00,{reversal['posting_id']},2027-02," in exported.text

    assert await operator.post(f"{FEBRUARY}/close") == story.report
    assert await operator.list("/v1/periods") == [story.report]
    assert await operator.list(f"{FEBRUARY}/uncertain-payments") == story.lines
    assert await world.violations() == []


async def test_the_measures_tell_the_same_story_in_the_api_and_to_a_collector(story):
    world, collector = story.world, story.collector
    (measures,) = (await world.operator.get("/v1/measures"))["providers"]
    async with world.database("attempts") as db:
        webhooks, events, failed = await db.fetchrow(
            "SELECT count(*) FILTER (WHERE source = 'provider_webhook'),"
            " count(DISTINCT event_id) FILTER (WHERE source = 'provider_webhook'),"
            " count(*) FILTER (WHERE state IN ('no_answer', 'unavailable')) FROM evidence"
        )
    async with world.database("payouts") as db:
        others = await db.fetchval("SELECT count(*) FROM evidence WHERE source LIKE '%webhook'")
    assert measures["duplicate_webhooks"] == webhooks - events > 0
    assert measures["webhooks"] == webhooks + others
    assert (measures["provider_failures"], measures["own_failures"]) == (failed, 0)
    assert measures["mismatched_fields"] == [{"field": "amount", "count": 1}]
    assert measures["manual_corrections"] == 1
    ages = pick(measures["uncertain"], "state", "payments", "oldest_age_seconds")
    oldest = (7 * 24 + 14) * 3600
    assert ages == [("UNKNOWN", 2, oldest)]
    # The slowest was written off, and its provider left the cancellations unanswered.
    assert {"cause": "all", "resolved": 3, "p95_seconds": 42 * 60} in measures["resolution"]
    (february,) = (await world.operator.get("/v1/measures", before=END))["providers"]
    assert (february["manual_corrections"], february["resolution"]) == (0, [])

    def exported():
        return (
            total(collector, "webhooks", delivery="duplicate"),
            total(collector, "failed_calls", cause="provider"),
            total(collector, "mismatches", provider="sandbox"),
            total(collector, "manual_corrections"),
            total(collector, "uncertain.payments", state="UNKNOWN"),
            total(collector, "uncertain.age", state="UNKNOWN"),
            total(collector, "resolution.duration", field="sum"),
        )

    wanted = webhooks - events, failed, 1, 1, 2, oldest, 120 + 42 * 60
    while exported() != wanted:
        collector.heard.clear()
        await collector.heard.wait()


async def test_the_audit_finds_a_closed_period_that_was_tampered_with(story):
    # From here on the collector is dead, and nothing may wait for it.
    await story.collector.server.stop(0)
    world = story.world
    backdated = (
        "INSERT INTO entries SELECT id, '2027-02-25', 999, cents, 0, 'planted' FROM balances"
        " JOIN (VALUES ('merchant_pending', 5), ('provider_receivable', -5)) legs(account, cents)"
        " USING (account)"
    )
    async with world.database("ledger") as db:
        with pytest.raises(asyncpg.SerializationError, match="closed period"):
            await db.execute(backdated)
        guard = "ALTER TABLE entries {} TRIGGER in_open_period"
        await db.execute(f"{guard.format('DISABLE')}; {backdated}; {guard.format('ENABLE')}")
    async with world.database("reconciler") as db:
        with pytest.raises(asyncpg.RaiseError, match="history"):
            await db.execute("UPDATE periods SET report = ''")
        await db.execute("INSERT INTO period_lines VALUES ('2027-02', 'att_planted', '')")

    found = {(each.code, each.about_id) for each in await world.violations()}
    assert ("PERIOD_REWRITTEN", "2027-02") in found
    assert {about for code, about in found if code == "CLOSED_PERIOD_CHANGED"} == {
        f"2027-02/{story.merchant.id}/{name}"
        for name in ("merchant_pending", "provider_receivable")
    }
