import pytest
from agents import decision, delegate, investigator, pinned
from world import CONSENT, Caller, pick, refusal

from sparelane.attempts.v1.agents_pb2 import Approval, DecideProposalRequest
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client
from sparelane_cli.stack.keys import load_keys


async def decide(world, token, approve):
    client = Client(world.stack.ready.grpc, load_keys(world.stack.data).service_key("gateway"))
    try:
        return await client.call(DecideProposalRequest(token=token, approve=approve), Approval)
    finally:
        await client.close()


async def test_policy_gives_each_proposal_its_reason(world, merchant):
    agent = await delegate(
        merchant, "ok", budget_cents=30_000, max_amount_cents=20_000, approval_above_cents=10_000
    )
    amounts = (20_001, 10_000, 10_001, 10_000, 9_999, 1)
    bills = [await agent.bill(amount_cents=cents) for cents in amounts]
    stale = [pinned(bills[0]) | {"version": 2}, pinned(bills[0]) | {"amount_cents": 5}]
    asked = [*stale, *map(pinned, bills), pinned(bills[2])]
    assert list(map(decision, await agent.batch("proposals", asked))) == [
        ("DENIED", "BILL_CHANGED"),
        ("DENIED", "BILL_CHANGED"),
        ("DENIED", "ABOVE_PAYMENT_LIMIT"),
        ("AUTHORIZED", "WITHIN_LIMITS"),
        ("APPROVAL_REQUIRED", "ABOVE_APPROVAL_THRESHOLD"),
        ("DENIED", "OVER_BUDGET"),
        ("AUTHORIZED", "WITHIN_LIMITS"),
        ("DENIED", "OVER_BUDGET"),
        ("DENIED", "PROPOSAL_IN_PROGRESS"),
    ]
    await world.advance()
    assert await agent.budget() == (30_000, 0)
    charged = [sum(cents for _, cents in await world.charges(bill)) for bill in bills]
    assert charged == [0, 10_000, 0, 0, 9_999, 0]
    assert decision(await agent.propose(bills[1])) == ("DENIED", "BILL_PAID")


async def test_an_agent_pays_only_by_an_allowed_method_under_a_mandate(world, merchant):
    bare, barred = (
        await delegate(merchant),
        await delegate(merchant, "ok", allowed_methods=["becs"]),
    )
    assert decision(await bare.propose(await bare.bill())) == ("DENIED", "NO_MANDATE")
    assert decision(await barred.propose(await barred.bill())) == ("DENIED", "METHOD_NOT_ALLOWED")

    agent = await delegate(merchant, allowed_methods=["payto"], budget_cents=500_000)
    methods = [{"rail": "card", "token": "ok:first"}, {"rail": "payto", "token": "ok:second"}]
    await merchant.mandate(agent.customer, methods=methods)
    large = await agent.bill(amount_cents=100_001)
    assert decision(await agent.propose(large)) == ("DENIED", "ABOVE_MANDATE_LIMIT")
    await agent.propose(bill := await agent.bill())
    await world.advance()
    assert pick(await world.books("charges", bill_id=bill["id"]), "rail") == ["payto"]


async def test_an_agent_sees_only_its_owners_bills_and_its_own_proposals(world, merchant):
    agent, rival = await delegate(merchant, "ok"), await delegate(merchant, "ok")
    own, other = await agent.bill(), await rival.bill()
    theirs = await rival.propose(other)
    assert pick(await agent.list("/v1/bills"), "id", "payer_url") == [(own["id"], "")]
    assert await agent.list("/v1/bills", customer_reference=rival.customer) == []
    assert await agent.list("/v1/proposals") == []
    await rival.bill()
    cursor = (await rival.get("/v1/bills", limit=1))["next_cursor"]
    assert (await agent.send("GET", "/v1/bills", params={"cursor": cursor})).is_client_error
    assert (await agent.get("/v1/agent"))["id"] == agent.id
    for path in (
        f"/v1/bills/{other['id']}",
        f"/v1/bills/{other['id']}/checkout",
        f"/v1/bills?customer_id={other['customer_id']}",
        f"/v1/agents/{rival.id}",
        f"/v1/proposals/{theirs['id']}",
        f"/v1/proposals/{theirs['id']}/history",
        f"/v1/proposals?agent_id={rival.id}",
    ):
        assert refusal(await agent.send("GET", path))[0] == 404, path
        assert (await rival.send("GET", path)).status_code in (200, 409), path
    assert refusal(await agent.send("POST", "/v1/proposals", json=pinned(other)))[0] == 404

    # Each agent has idempotency keys of its own.
    once = {"headers": {"Idempotency-Key": "same"}}
    first = await agent.send("POST", "/v1/proposals", json=pinned(own), **once)
    again = await agent.send("POST", "/v1/proposals", json=pinned(own), **once)
    assert first.json() == again.json()
    assert (await rival.send("POST", "/v1/proposals", json=pinned(other), **once)).is_success


async def test_only_the_payers_link_approves_and_only_once(world, merchant):
    agent = await delegate(merchant, "ok", approval_above_cents=0)
    bills = [await agent.bill(due_date=world.day(40)) for _ in range(4)]
    approved, refused, amended, ignored = [await agent.propose(bill) for bill in bills]
    await world.advance()
    assert await agent.budget() == (40_000, 0)
    token = agent.approval_token(approved)
    assert token not in str(await agent.list("/v1/proposals"))
    with pytest.raises(Refusal, match="NOT_FOUND"):
        await decide(world, refused["id"] + token.removeprefix(approved["id"]), True)

    await decide(world, token, True)
    await decide(world, agent.approval_token(refused), False)
    await merchant.amend(bills[2], amount_cents=12_000)
    await world.advance()
    assert await agent.budget() == (20_000, 0)
    assert decision(await agent.propose(bills[1])) == ("DENIED", "REFUSED_BY_PAYER")

    await world.advance(hours=72)
    for proposal in approved, refused, amended, ignored:
        with pytest.raises(Refusal, match="PROPOSAL_NOT_WAITING"):
            await decide(world, agent.approval_token(proposal), True)
    ends = [(await agent.history(each))[-1] for each in (refused, amended, ignored)]
    assert pick(ends, "hold", "reason") == [
        ("RELEASED", "REFUSED_BY_PAYER"),
        ("RELEASED", "BILL_CHANGED"),
        ("RELEASED", "PROPOSAL_EXPIRED"),
    ]
    assert [await world.charges(bill) for bill in bills] == [[("succeeded", 10_000)], [], [], []]


async def test_an_agent_and_the_schedule_never_both_pay(world, merchant):
    agent = await delegate(merchant, "ok", rail="becs", approval_above_cents=5_000)
    early, late = await agent.bill(amount_cents=5_000), await agent.bill()
    await agent.propose(early)
    await world.advance(late["collect_at"])
    assert decision(await agent.propose(late)) == ("DENIED", "PAYMENT_IN_PROGRESS")

    # Approved when another charge is already under way.
    bill = await agent.bill(due_date=world.day(7))
    proposal = await agent.propose(bill)
    await world.advance()
    await merchant.post(f"/v1/bills/{bill['id']}/pay", version=1, amount_cents=10_000)
    await decide(world, agent.approval_token(proposal), True)
    await world.advance(days=8)
    last = (await agent.history(proposal))[-1]
    assert (last["hold"], last["reason"]) == ("RELEASED", "PAYMENT_IN_PROGRESS")
    assert [len(await world.charges(each)) for each in (early, late, bill)] == [1, 1, 1]


async def test_a_proposal_for_one_instalment_never_pays_the_next(world, merchant):
    agent = await delegate(merchant, "ok", approval_above_cents=0)
    waited, raced, refused = bills = [await agent.bill_in_halves() for _ in range(3)]
    proposals = [await agent.propose(bill, amount_cents=5_000) for bill in bills]
    await world.advance()
    await decide(world, agent.approval_token(proposals[2]), False)
    half = {"amount_cents": 5_000, "reference": "Cash"}
    await merchant.post(f"/v1/bills/{waited['id']}/pay", version=1, amount_cents=5_000)
    await merchant.post(f"/v1/bills/{refused['id']}/external-payments", **half)
    await world.advance()
    # The payer approves before `attempts` has heard of the change.
    async with world.database("attempts") as db, db.transaction():
        await db.execute("SELECT FROM cursors WHERE producer = 'bills' FOR UPDATE")
        await merchant.post(f"/v1/bills/{raced['id']}/external-payments", **half)
        await decide(world, agent.approval_token(proposals[1]), True)
    await world.advance()

    ends = [(await agent.history(each))[-1] for each in proposals[:2]]
    assert pick(ends, "hold", "reason") == [("RELEASED", "BILL_CHANGED")] * 2
    assert [await world.charges(bill) for bill in bills] == [[("succeeded", 5_000)], [], []]
    assert (await agent.propose(refused, amount_cents=5_000))["hold"] == "HELD"
    for bill in bills:
        await merchant.cancel(bill)


async def test_a_payer_with_no_email_gets_the_link_from_the_merchant(world, merchant):
    bill = await merchant.bill("ok")
    terms = {"budget_cents": 10_000, "approval_above_cents": 0, "consent": CONSENT}
    made = await merchant.post("/v1/agents", customer_reference=bill["customer_reference"], **terms)
    agent = Caller(world, made["api_key"])
    path = f"/v1/proposals/{(await agent.post('/v1/proposals', **pinned(bill)))['id']}"
    viewer = await merchant.post("/v1/keys", name="Reports", person="Analyst", role="VIEWER")
    for reader in agent, await investigator(world), Caller(world, viewer["secret"]):
        assert (await reader.get(path))["approval_url"] == ""

    url = (await merchant.get(path))["approval_url"]
    assert "asks to pay" in (await world.http.get(url)).text
    await decide(world, url.rpartition("/")[2], True)
    await world.advance()
    assert await world.charges(bill) == [("succeeded", 10_000)]
    assert "your bank has accepted it" in (await world.http.get(url)).text


async def test_an_agent_cannot_keep_trying_or_go_around_authentication(world, merchant):
    agent = await delegate(merchant, "insufficient_funds", rail="payto")
    bill, reasons = await agent.bill(), []
    for _ in range(3):
        reasons.append((last := await agent.propose(bill))["reason"])
        await world.advance()
    assert reasons == ["WITHIN_LIMITS", "WITHIN_LIMITS", "EARLIER_CHARGES_FAILED"]
    await decide(world, token := agent.approval_token(last), True)
    await world.advance()
    assert await world.charges(bill) == [("declined", 10_000)] * 3
    assert "it did not go through" in (await world.http.get(f"/approve/{token}")).text
    await merchant.cancel(bill)

    agent = await delegate(merchant, "authentication_required", "ok")
    await agent.propose(bill := await agent.bill())
    await world.advance()
    assert decision(await agent.propose(bill)) == ("DENIED", "AUTHENTICATION_REQUIRED")
    await merchant.cancel(bill)


async def test_a_rejected_payment_frees_its_budget_and_is_not_tried_again(world, merchant):
    agent = await delegate(merchant, "insufficient_funds_once", "ok", budget_cents=10_000)
    bill = await agent.bill(due_date=world.day(30))
    first = await agent.propose(bill)
    await world.advance(days=2)
    assert await agent.status(first) == ("AUTHORIZED", "REJECTED", None, "RELEASED")
    assert await world.charges(bill) == [("declined", 10_000)]
    second = await agent.propose(bill)
    await world.advance()
    assert await agent.status(second) == ("AUTHORIZED", "ACCEPTED", None, "HELD")


async def test_an_uncertain_hold_lasts_until_an_operator_decides(world, merchant):
    agent = await delegate(merchant, "unknown_forever", budget_cents=10_000, period="DAY")
    bill, later = await agent.bill(), await agent.bill(due_date=world.day(300))
    proposal = await agent.propose(bill)
    await world.advance(days=4)
    assert await agent.status(proposal) == ("AUTHORIZED", "UNCERTAIN", None, "HELD")
    assert decision(await agent.propose(later)) == ("DENIED", "OVER_BUDGET")

    helper = await investigator(world)
    (case,) = await helper.list("/v1/cases", bill_id=bill["id"], kind="UNKNOWN_OUTCOME")
    said = {"reason": "Nothing was taken.", "outcome": "FAILED", "evidence": "Ticket 7"}
    note = await helper.post(f"/v1/cases/{case['id']}/proposals", **said)
    await merchant.post(f"/v1/agents/{agent.id}/revoke")
    await world.advance()
    assert (note["agent"], await agent.budget()) == (True, (10_000, 0))

    made = await world.operator.post("/v1/corrections/attempts", proposal_id=note["id"])
    assert (made["operator"], made["approval_above_cents"]) == ("root", 50_000)
    last = (await agent.history(proposal))[-1]
    assert (last["hold"], last["reason"]) == ("RELEASED", "OPERATOR_DECISION")
    assert await agent.budget() == (0, 0)
    await merchant.cancel(bill)
    await world.advance()


@pytest.mark.parametrize(
    ("token", "outcome"), [("late_return", "RETURNED"), ("dispute", "REVERSED")]
)
async def test_a_late_reversal_reopens_bill_and_budget_and_keeps_the_past(
    world, merchant, token, outcome
):
    agent = await delegate(merchant, token, budget_cents=10_000)
    proposal = await agent.propose(bill := await agent.bill())
    await world.advance(days=7)
    assert await agent.status(proposal) == ("AUTHORIZED", "ACCEPTED", "SETTLED", "SPENT")
    assert (await merchant.state(bill), await agent.budget()) == ("COLLECTED", (0, 10_000))
    (attempt,) = await merchant.attempts(bill)

    async def records():
        evidence = await world.operator.list(f"/v1/attempts/{attempt['id']}/evidence")
        return await agent.history(proposal), await merchant.of(bill, "history"), evidence

    before = await records()
    await world.advance(days=14)
    assert await agent.status(proposal) == ("AUTHORIZED", "ACCEPTED", outcome, "RESTORED")
    assert (await merchant.state(bill), await agent.budget()) == ("EXCEPTION", (0, 0))
    for earlier, now in zip(before, await records(), strict=True):
        assert len(now) > len(earlier)
        assert now[: len(earlier)] == earlier
    holds = pick(await agent.history(proposal), "hold")
    assert holds == ["NONE", "HELD", "HELD", "SPENT", "RESTORED"]
    assert decision(await agent.propose(bill)) == ("APPROVAL_REQUIRED", "EARLIER_PAYMENT_REVERSED")
    assert len(await world.charges(bill)) == 1


async def test_money_taken_after_a_decline_counts_and_a_new_period_starts_afresh(world, merchant):
    late, weekly = (
        await delegate(merchant, "late_success"),
        await delegate(merchant, "ok", period="WEEK"),
    )
    proposal = await late.propose(await late.bill(due_date=world.day(30)))
    await weekly.propose(await weekly.bill())
    await world.advance()
    assert (await late.budget(), await weekly.budget()) == ((0, 0), (10_000, 0))
    await world.advance(days=9)
    assert (await late.budget(), await weekly.budget()) == ((0, 10_000), (0, 0))
    assert pick(await late.history(proposal), "hold")[-3:] == ["RELEASED", "HELD", "SPENT"]


async def test_a_charge_that_has_yet_to_settle_counts_only_in_its_own_period(world, merchant):
    agent = await delegate(merchant, "ok", budget_cents=10_000, period="DAY")
    bills = [await agent.bill() for _ in range(2)]
    first = await agent.propose(bills[0])
    await world.advance()
    assert decision(await agent.propose(bills[1])) == ("DENIED", "OVER_BUDGET")
    await world.advance(days=1)
    assert ((await agent.status(first))[-1], await agent.budget()) == ("HELD", (0, 0))
    assert decision(await agent.propose(bills[1])) == ("AUTHORIZED", "WITHIN_LIMITS")
    await world.advance()
    assert await agent.budget() == (10_000, 0)


async def test_revoking_ends_the_key_and_all_that_is_unsent_at_once(world, merchant):
    agent = await delegate(merchant, "ok", approval_above_cents=10_000)
    queued, waiting = await agent.bill(), await agent.bill(amount_cents=10_001)
    async with world.controlled(outage=True):
        proposals = [await agent.propose(bill) for bill in (queued, waiting)]
        await world.advance()
        assert (await merchant.post(f"/v1/agents/{agent.id}/revoke"))["state"] == "REVOKED"
        assert refusal(await agent.send("POST", "/v1/proposals", json=pinned(queued)))[0] == 401
        assert refusal(await agent.send("GET", "/v1/bills"))[0] == 401
    await world.advance(minutes=30)
    await world.close_breaker()
    for proposal in proposals:
        last = (await agent.history(proposal))[-1]
        assert (last["hold"], last["reason"]) == ("RELEASED", "AGENT_REVOKED")
    assert await world.charges(queued) == []
    assert await merchant.state(queued) == "SCHEDULED"


async def test_a_delegation_needs_a_customer_consent_and_a_future(world, merchant):
    agent = await delegate(merchant, "ok", expires_at=world.day(2) + "T00:00:00Z")
    good = {"customer_reference": agent.customer, "budget_cents": 1, "consent": CONSENT}
    off_curve = {"kty": "EC", "crv": "P-256", "x": "A" * 43, "y": "B" * 42 + "A"}
    for change, cause in (
        ({"customer_reference": "nobody"}, "customer_reference"),
        ({"consent": CONSENT | {"accepted_at": "2090-01-01T00:00:00Z"}}, "consent.accepted_at"),
        ({"expires_at": "2020-01-01T00:00:00Z"}, "expires_at"),
        ({"allowed_methods": ["cash"]}, "allowed_methods"),
        ({"trusted_keys": [off_curve]}, "P-256"),
    ):
        answer = await merchant.send("POST", "/v1/agents", json=good | change)
        assert (answer.status_code, cause in answer.json()["detail"]) == (422, True), answer.text
    await world.advance(days=3)
    assert refusal(await agent.send("GET", "/v1/bills"))[0] == 401
