"""What webhooks, look-ups and an operator's word may and may not decide."""

import asyncio
import json
import re
from collections import Counter
from pathlib import Path

import pytest
from locks import FROM_WAITERS
from webhooks import deliver, event, evidence, signed
from world import pick, refusal

DECISION = {"reason": "The provider wrote to us.", "evidence": "Ticket 7"}


async def sent(world, merchant, *tokens, rail="card"):
    """A bill that has just been charged, its attempt, and the provider's entry for that."""
    bill = await merchant.bill(*tokens, rail=rail, due_date=world.day(3))
    await world.advance(to=bill["collect_at"])
    (attempt,) = await merchant.attempts(bill)
    (charge,) = await world.books("charges", bill_id=bill["id"])
    return bill, attempt, charge


async def resolve(world, attempt, state):
    path = f"/v1/attempts/{attempt['id']}/resolve"
    return await world.operator.send("POST", path, json={"state": state, **DECISION})


async def test_one_signed_event_20_times_at_once_is_applied_once_and_counted(world, merchant):
    bill, attempt, charge = await sent(world, merchant, "timeout_no_webhook")
    body = event(charge, "succeeded")
    headers = signed(world, body)

    await asyncio.gather(*(deliver(world, body, headers) for _ in range(20)))
    await world.advance()

    heard = [each for each in await evidence(world, attempt) if each["event_id"]]
    assert Counter(pick(heard, "verdict")) == {"apply": 1, "duplicate": 19}
    assert await merchant.balance() == {"pending": 10_000}
    assert pick(await merchant.of(bill, "notices"), "kind") == ["UPCOMING", "RECEIPT"]


async def test_a_webhook_a_look_up_and_an_operator_all_resolve_unknown_alike(world):
    merchants = [await world.merchant() for _ in range(3)]
    bills = [await each.bill("timeout_no_webhook", due_date=world.day(3)) for each in merchants]
    await world.advance(days=1)
    attempts = [(await m.attempts(b))[0] for m, b in zip(merchants, bills, strict=True)]
    assert pick(attempts, "state") == ["UNKNOWN"] * 3

    (charge,) = await world.books("charges", bill_id=bills[0]["id"])
    await deliver(world, event(charge, "succeeded"))
    assert (await resolve(world, attempts[1], "SUCCEEDED")).is_success
    await world.advance(minutes=10)

    sources = []
    for merchant, bill, attempt in zip(merchants, bills, attempts, strict=True):
        told = Counter(pick(await merchant.timeline(bill), "type"))
        assert (told["bill.collected"], told["collection.confirmed"]) == (1, 1)
        assert await merchant.balance() == {"pending": 10_000}
        assert await merchant.open_cases(bill) == set()
        sources.append((await evidence(world, attempt))[-1]["source"])
    assert sources == ["provider_webhook", "operator", "provider_query"]

    await world.advance(days=8)
    assert [await each.paid_out() for each in merchants] == [[("succeeded", 9_830)]] * 3


async def test_an_operators_decision_records_previous_state_reason_identity_and_evidence(
    world, merchant
):
    _, attempt, _ = await sent(world, merchant, "timeout_no_webhook")

    assert (await resolve(world, attempt, "SUCCEEDED")).json()["state"] == "APPLIED"

    record = (await evidence(world, attempt))[-1]
    assert (record["source"], record["status_before"]) == ("operator", "UNKNOWN")
    assert all(words in record["note"] for words in DECISION.values())
    assert refusal(await resolve(world, attempt, "FAILED")) == (409, "PAYMENT_NOT_UNCERTAIN")


async def test_an_operators_word_that_nothing_was_taken_lets_the_backup_go(world, merchant):
    bill = await merchant.bill("timeout_not_received", "ok", due_date=world.day(3))
    await world.advance(to=bill["collect_at"])
    (attempt,) = await merchant.attempts(bill)

    await resolve(world, attempt, "FAILED")
    await world.advance(days=1)

    assert pick(await merchant.attempts(bill), "state") == ["FAILED", "SUCCEEDED"]
    assert await world.charges(bill) == [("succeeded", 10_000)]
    assert await merchant.open_cases(bill) == set()


async def test_the_providers_evidence_still_counts_after_an_operators_mistake(world, merchant):
    bill, attempt, _ = await sent(world, merchant, "timeout_then_success")

    (case,) = await merchant.list("/v1/cases")
    assert (await resolve(world, attempt, "FAILED")).json()["state"] == "APPLIED"
    await world.advance(days=8)

    assert await merchant.state(bill) == "COLLECTED"
    reopened = await merchant.list("/v1/cases", state="OPEN")
    assert pick(reopened, "id", "kind") == [(case["id"], "CORRECTION_CONTRADICTED")]
    corrections = await world.operator.list("/v1/corrections/attempts", payment_id=attempt["id"])
    assert pick(corrections, "state") == ["CONTRADICTED"]
    assert pick(await merchant.list("/v1/cases", kind="LATE_SUCCESS"), "state") == ["RESOLVED"]
    assert await world.charges(bill) == [("succeeded", 10_000)]


async def test_a_lost_request_is_looked_up_within_minutes_and_sent_under_its_first_key(
    world, merchant
):
    bill = await merchant.bill("timeout_not_received", "ok", due_date=world.day(3))
    await world.advance(to=bill["collect_at"])
    (attempt,) = await merchant.attempts(bill)
    assert (attempt["state"], await world.charges(bill)) == ("UNKNOWN", [])

    await world.advance(minutes=10)

    assert pick(await merchant.attempts(bill), "id", "state") == [(attempt["id"], "SUCCEEDED")]
    assert pick(await world.books("charges", bill_id=bill["id"]), "payment_id") == [attempt["id"]]


async def test_a_failure_webhook_ends_no_lease_unless_a_look_up_confirms_it(world, merchant):
    bill, attempt, charge = await sent(world, merchant, "ok", "ok", rail="becs")

    await deliver(world, event(charge, "declined", code="account_closed"))
    await world.advance()

    assert pick(await evidence(world, attempt), "source", "state")[-2:] == [
        ("provider_webhook", "declined"),
        ("provider_query", "pending"),
    ]
    assert pick(await merchant.attempts(bill), "state") == ["PENDING"]
    assert await world.charges(bill) == [("pending", 10_000)]


@pytest.mark.parametrize(
    ("difference", "case"),
    [
        ({"amount_cents": 9_999}, ("MISMATCH", "operator")),
        ({"currency": "NZD"}, ("MISMATCH", "operator")),
        ({"token": "ok:another"}, ("MISMATCH", "operator")),
        ({"payer_id": "cus_another"}, ("MISMATCH", "operator")),
        ({"merchant_id": "mer_another"}, ("WRONG_TENANT", "security")),
    ],
    ids=lambda value: next(iter(value)),
)
async def test_a_webhook_that_does_not_match_changes_nothing_and_opens_a_case(
    world, merchant, difference, case
):
    bill, _, charge = await sent(world, merchant, "ok", rail="becs")

    await deliver(world, event(charge, "succeeded", **difference))
    await world.advance()

    assert pick(await merchant.attempts(bill), "state") == ["PENDING"]
    assert pick(await world.operator.list("/v1/cases", bill_id=bill["id"]), "kind", "owner") == [
        case
    ]
    assert await merchant.balance() == {}


async def test_a_webhook_that_matches_nothing_yet_is_kept_and_matched_again(world, merchant):
    bill, attempt, charge = await sent(world, merchant, "timeout_no_webhook")

    await deliver(world, event(charge, "succeeded", payment_id=""))
    await world.advance()
    assert await merchant.state(bill) == "COLLECTING"
    assert pick(await world.operator.list("/v1/cases", kind="UNMATCHED_EVENT"), "state") == ["OPEN"]

    await world.advance(minutes=10)
    assert "provider_webhook" in pick(await evidence(world, attempt), "source")
    assert await world.operator.list("/v1/cases", kind="UNMATCHED_EVENT", state="OPEN") == []
    assert await merchant.balance() == {"pending": 10_000}


async def test_a_proposal_changes_nothing_until_a_person_applies_it(world, merchant):
    bill, attempt, _ = await sent(world, merchant, "timeout_no_webhook")
    operator, (case,) = world.operator, await merchant.list("/v1/cases")
    path = f"/v1/cases/{case['id']}"

    proposal = await operator.post(f"{path}/proposals", outcome="SUCCEEDED", **DECISION)
    await world.advance()
    assert await merchant.state(bill) == "COLLECTING"
    made = await operator.post("/v1/corrections/attempts", proposal_id=proposal["id"])
    await world.advance()

    assert pick([made], "payment_id", "state", *DECISION) == [
        (attempt["id"], "APPLIED", *DECISION.values())
    ]
    assert (await merchant.state(bill), await merchant.open_cases(bill)) == ("COLLECTED", set())
    assert pick(await operator.list(f"{path}/notes"), "kind") == ["PROPOSAL", "CORRECTION"]


async def test_a_look_up_on_request_closes_a_mismatch_that_the_provider_denies(world, merchant):
    bill, _, charge = await sent(world, merchant, "ok")
    await deliver(world, event(charge, "succeeded", amount_cents=1))
    await world.advance()
    (case,) = await merchant.list("/v1/cases", state="OPEN")
    assert (case["provider"], case["cause"]) == ("sandbox", "mismatch:amount")

    await world.operator.post(f"/v1/cases/{case['id']}/look-up")
    await world.advance()

    assert await merchant.open_cases(bill) == set()


class Chains:
    """Verifies each export as the docs say to, and that it has only grown since the last."""

    def __init__(self, world):
        self.world, self.links, self.code = world, {}, {}
        page = (Path(__file__).parents[2] / "docs" / "evidence.md").read_text()
        exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], self.code)

    async def read(self, attempt):
        chain = await self.world.operator.get(f"/v1/attempts/{attempt['id']}/chain")
        self.code["verify"](chain)
        earlier, self.links[attempt["id"]] = self.links.get(attempt["id"], []), chain["links"]
        assert chain["links"][: len(earlier)] == earlier
        return [json.loads(link["text"]) for link in chain["links"]]


async def break_a_transaction(world, to):
    """Advances, while the first transaction to store an answer loses its connection half-way."""
    end_the_waiter = (
        f"SELECT pg_terminate_backend(pid) {FROM_WAITERS} AND relation = 'evidence'::regclass"
    )
    async with world.database("attempts") as db, db.transaction(), asyncio.timeout(60):
        await db.execute("LOCK evidence IN SHARE MODE")
        advancing = asyncio.create_task(world.advance(to=to))
        while not await db.fetch(end_the_waiter):
            await asyncio.wait([advancing], timeout=0.02)
    await advancing


# By token and rail: the charge at the provider, the moves in its chain, and the cases left open.
RECOVERIES = {
    ("ok", "card"): ("succeeded", ["SUCCEEDED"], set()),
    ("ok", "becs"): ("succeeded", ["PENDING", "SUCCEEDED"], set()),
    ("timeout_no_webhook", "card"): ("succeeded", ["UNKNOWN", "SUCCEEDED"], set()),
    ("shuffled_webhooks", "card"): ("succeeded", ["SUCCEEDED"], set()),
    ("late_return", "card"): ("reversed", ["SUCCEEDED", "RETURNED"], {"PAYMENT_RETURNED"}),
    ("authentication_required", "card"): ("declined", ["DECLINED"], set()),
    ("reused_reference", "card"): (
        "succeeded",
        ["UNKNOWN"],
        {"UNKNOWN_OUTCOME", "REUSED_REFERENCE"},
    ),
}


async def test_each_recovery_shows_one_charge_a_chain_that_only_grew_and_its_cases(world, merchant):
    # The reference that is reused.
    await merchant.pay_now("ok")
    await world.advance()
    bills = {
        key: await merchant.bill(key[0], rail=key[1], due_date=world.day(3)) for key in RECOVERIES
    }
    chains, debit = Chains(world), bills["ok", "becs"]

    async def look():
        firsts = {key: (await merchant.attempts(bill))[:1] for key, bill in bills.items()}
        return {key: await chains.read(*first) for key, first in firsts.items() if first}

    async def open_cases(bill):
        cases = await world.operator.list("/v1/cases", bill_id=bill["id"], state="OPEN")
        assert all(
            case["owner"] and case["next_check_at"] and case["escalate_at"] for case in cases
        )
        return set(pick(cases, "kind"))

    async with world.controlled(dispute_days=7):
        await break_a_transaction(world, bills["ok", "card"]["collect_at"])
        await look()
        await world.advance(to=debit["collect_at"])
        (entry,) = await world.books("charges", bill_id=debit["id"])
        await deliver(world, event(entry, "declined", id="ch_another"))
        await world.advance()
        assert await open_cases(debit) == {"MISMATCH"}
        for _ in range(3):
            await world.advance(days=3)
            read = await look()

    for key, bill in bills.items():
        ((status, _),) = await world.charges(bill)
        moves = [e["status_after"] for e in read[key] if e["status_after"] != e["status_before"]]
        # A decline is UNKNOWN for a moment if its webhook overtakes the cancellation.
        moves = moves[-1:] if status == "declined" else moves
        assert (status, moves, await open_cases(bill)) == RECOVERIES[key], key
    # Its webhooks came three times, out of order and with skewed times.
    shuffled = [e for e in read["shuffled_webhooks", "card"] if e["source"] == "provider_webhook"]
    assert set(Counter(pick(shuffled, "event_id")).values()) == {3}
    assert pick(read["late_return", "card"], "source", "state").index(
        ("statement", "succeeded")
    ) < pick(read["late_return", "card"], "state").index("returned")

    # Only a new decision leads on from a rejection or a reversal.
    rejected, returned = bills["authentication_required", "card"], bills["late_return", "card"]
    await merchant.post(f"/v1/bills/{rejected['id']}/pay", version=1, amount_cents=10_000)
    await merchant.cancel(returned)
    await world.advance()
    assert (len(await world.charges(rejected)), await open_cases(returned)) == (2, set())
    assert (await look())["authentication_required", "card"] == read[
        "authentication_required", "card"
    ]


async def test_the_report_settles_a_payment_that_no_look_up_could(world, merchant):
    bill, attempt, _ = await sent(world, merchant, "timeout_no_webhook")
    chains = Chains(world)
    async with world.controlled(outage=True):
        await chains.read(attempt)
        await world.advance(days=4)
    (case,) = await merchant.list("/v1/cases", state="OPEN", escalated=True)
    assert await merchant.told("case.*") == ["case.opened", "case.escalated"]
    together = await world.operator.list("/v1/cases", incident_id=case["incident_id"])
    assert set(pick(together, "kind")) == {"UNKNOWN_OUTCOME", "REPORT_UNREAD"}
    assert (await world.operator.get(f"/v1/incidents/{case['incident_id']}"))["escalated_at"]

    await world.advance(hours=1)

    last = (await chains.read(attempt))[-1:]
    assert pick(last, "source", "status_before", "status_after") == [
        ("statement", "UNKNOWN", "SUCCEEDED")
    ]
    assert pick(await merchant.attempts(bill), "execution", "outcome") == [("ACCEPTED", "SETTLED")]
    assert await world.charges(bill) == [("succeeded", 10_000)]
    assert await merchant.open_cases(bill) == set()
