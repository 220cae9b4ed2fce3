"""A database that is restored from an older backup charges and pays nobody twice."""

import asyncio
import itertools
from collections import Counter

import asyncpg
import pytest
from agents import delegate
from ap2 import PAYER, Open, public
from bank_files import debit, issue, record, refused
from command_line import sparelane
from planted import in_tables
from world import pick, refusal, run_world

from sparelane_cli.errors import Failure
from sparelane_cli.recovery import dumps

DATABASES = ("reconciler", "gateway", "bills", "attempts", "ledger", "payouts", "notifier")
ONCE = [("succeeded", 10_000)]
NET = 9_830
_numbers = itertools.count()


async def back_up(world, service):
    await world.advance()
    file = world.stack.data / f"backup-{next(_numbers)}"
    await dumps.back_up(world.stack.database_urls[service], file)
    return file


async def put_back(world, service, file):
    await dumps.restore(service, world.stack.database_urls[service], file)


async def answered(caller, method, path, **body):
    """The first calls after a restore find their connections cut."""
    async with asyncio.timeout(60):
        while (response := await caller.send(method, path, json=body or None)).status_code == 503:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    assert response.is_success, response.text
    return response.json()


async def accept(world, service):
    path = f"/v1/services/{service}/restores"
    found = (await answered(world.operator, "GET", path))["data"][-1]
    return await answered(world.operator, "POST", f"{path}/{found['id']}/accept")


async def resume(world, *kinds):
    await world.advance()
    for kind in kinds or ("charging", "payouts"):
        await world.operator.send("POST", f"/v1/pauses/{kind}/resume")
    await world.advance()


async def restore(world, service, file):
    await world.advance()
    await put_back(world, service, file)
    accepted = await accept(world, service)
    await resume(world)
    assert await world.operator.list(f"/v1/services/{service}/parked-events") == []
    return accepted


async def lost_calls(merchant):
    cases = await merchant.list("/v1/cases", kind="LOST_REQUEST")
    return [case["detail"].partition(",")[0] for case in cases]


async def test_attempts_regains_its_charges_and_revocations_and_names_a_lost_mandate(
    world, merchant
):
    methods = [("ok",), ("hard_decline", "ok"), ("timeout_no_webhook",), ("dispute",)]
    bills = await merchant.bills(methods, due_date=world.day(4))
    revoked = await merchant.bill("ok", due_date=world.day(40))
    agent = await delegate(merchant, "ok", "ok", trusted_keys=[public(PAYER)])
    file = await back_up(world, "attempts")
    newcomer = await merchant.pay_now("ok")
    await merchant.post(f"/v1/mandates/{revoked['mandate_id']}/revoke")
    proposed, spare = [await agent.bill(due_date=world.day(40)) for _ in range(2)]
    # It names the second card, and is for one payment.
    opened = Open(checkout := await agent.get(f"/v1/bills/{proposed['id']}/checkout"))
    await agent.propose(proposed, ap2=opened.use(checkout))
    await world.advance(days=23)

    async def record_of():
        kinds = ("attempts", "disputes", "proposals")
        return [pick(await merchant.list(f"/v1/{kind}"), "id") for kind in kinds], [
            pick(await merchant.list("/v1/attempts"), "state", "outcome", "fee_cents", "reason"),
            await agent.budget(),
            pick(await merchant.attempts(proposed), "method"),
            pick(await agent.list("/v1/proposals"), "methods", "authority_ends_at", "hold"),
            await world.books("charges", merchant_id=merchant.id),
        ]

    before, told = await record_of(), await merchant.told("attempt.*")
    accepted = await restore(world, "attempts", file)

    assert await record_of() == before
    assert await merchant.told("attempt.*") == told
    assert (accepted["missing_events"], accepted["lost_requests"]) == (0, 1)
    assert await lost_calls(merchant) == ["CreateMandate"]
    assert (await merchant.get(f"/v1/mandates/{revoked['mandate_id']}"))["state"] == "REVOKED"
    again = await merchant.post("/v1/bills", **merchant.terms(newcomer["customer_reference"]))
    assert again["reason"] == "NO_USABLE_METHOD"
    replayed = opened.use(await agent.get(f"/v1/bills/{spare['id']}/checkout"))
    assert (await agent.propose(spare, ap2=replayed))["reason"] == "AP2_REPLAYED"
    for bill in bills[0], bills[2], newcomer, proposed:
        assert await world.charges(bill) == ONCE


async def test_bills_regains_its_bills_under_their_ids_and_lease_numbers(world, merchant):
    methods = [("ok",), ("insufficient_funds_once",), ("ok",)]
    paid, retried, cancelled = await merchant.bills(methods, due_date=world.day(4))
    file = await back_up(world, "bills")
    await merchant.cancel(cancelled)
    lost = await merchant.pay_now("ok")
    terms = merchant.terms(paid["customer_reference"], amount_cents=5_000)
    send = {"json": terms, "headers": {"Idempotency-Key": "once"}}
    waiting = await merchant.amend(
        (await merchant.send("POST", "/v1/bills", **send)).json(), amount_cents=10_000
    )
    await world.advance(days=3)
    await merchant.refund(paid, 500)
    await world.advance(days=1)
    fields = ("id", "state", "version", "collected_cents", "refunded_cents")
    before = pick(await merchant.list("/v1/bills"), *fields)

    await restore(world, "bills", file)

    assert pick(await merchant.list("/v1/bills"), *fields) == before
    assert await lost_calls(merchant) == ["CreateCustomer"]
    assert refusal(await merchant.send("POST", "/v1/bills", **send)) == (409, "ANSWER_LOST")
    await merchant.post("/v1/customers", reference=lost["customer_reference"], name="Test payer")
    assert (await merchant.amend(lost, version=1))["id"] == lost["id"]
    await world.advance(days=5)
    for bill in paid, lost, waiting:
        assert await world.charges(bill) == ONCE
    assert await world.charges(retried) == [("declined", 10_000), *ONCE]
    assert await world.charges(cancelled) == []


@pytest.mark.parametrize("service", ["ledger", "payouts", "reconciler"])
async def test_no_payout_or_refund_is_made_again(world, merchant, service):
    first = await merchant.pay_now("ok")
    file = await back_up(world, service)
    await merchant.refund(first, 1_000)
    await world.advance(days=2)
    await merchant.pay_now("ok")
    await world.advance(days=6)
    await merchant.pay_now("ok")

    async def record_of():
        payouts = await merchant.list("/v1/payouts")
        carried = [await merchant.list(f"/v1/payouts/{p['id']}/allocations") for p in payouts]
        return [
            pick(payouts + await merchant.list("/v1/refunds"), "id", "state", "amount_cents"),
            [sorted(pick(each, "bill_id", "net_cents")) for each in carried],
            await merchant.balance(),
        ]

    await world.advance()
    before = await record_of()
    await restore(world, service, file)
    assert await record_of() == before
    await world.advance(days=7)

    assert sum(cents for _, cents in await merchant.paid_out()) == 3 * NET - 1_000
    assert await merchant.refunded() == [("succeeded", 1_000)]
    assert await world.operator.list("/v1/cases", kind="UNMATCHED_MONEY") == []
    assert await world.operator.list("/v1/cases", kind="PARKED_EVENT") == []


async def test_the_reconcilers_own_lost_requests_are_named(world):
    await world.operator.post("/v1/pauses/charging", reason="So that there is a case")
    file = await back_up(world, "reconciler")
    (case,) = await world.operator.list("/v1/cases", kind="SENDING_PAUSED", state="OPEN")
    await world.operator.post(f"/v1/cases/{case['id']}/comments", text="Checked with the provider")

    assert (await restore(world, "reconciler", file))["lost_requests"] == 1

    *_, lost = await world.operator.list("/v1/cases", kind="LOST_REQUEST")
    assert case["id"] in lost["detail"]


async def test_a_payout_that_carried_a_lost_posting_is_not_changed(world, merchant):
    file = await back_up(world, "ledger")
    top_up = {"merchant_id": merchant.id, "amount_cents": 700, "bank_reference": "Deposit 1"}
    await world.operator.post("/v1/top-ups", **top_up)
    await merchant.post("/v1/payouts")

    await restore(world, "ledger", file)

    assert await lost_calls(merchant) == ["RecordTopUp"]
    assert await merchant.balance() == {"available": -700, "in_transit": 700}
    await world.operator.post("/v1/top-ups", **top_up)
    await world.advance(days=4)
    assert (await merchant.paid_out(), await merchant.balance()) == ([("succeeded", 700)], {})


async def test_a_refund_whose_reservation_nobody_kept_is_not_paid_out_too(world, merchant):
    files = {name: await back_up(world, name) for name in ("ledger", "reconciler")}
    bill = await merchant.pay_now("ok")
    await world.advance()
    await world.operator.post("/v1/pauses/payouts", reason="So that the refund is not yet sent")
    await merchant.refund(bill, 1_000)
    await world.advance()
    before = await merchant.balance()

    for name, file in files.items():
        await put_back(world, name, file)
    await accept(world, "reconciler")
    await accept(world, "ledger")
    await resume(world)

    assert (await merchant.balance())["pending"] == before["pending"]
    await world.advance(days=7)
    assert await merchant.refunded() == [("succeeded", 1_000)]
    assert await merchant.paid_out() == [("succeeded", NET - 1_000)]


@pytest.mark.parametrize("service", ["bills", "attempts"])
async def test_an_erased_payer_does_not_come_back(world, merchant, service):
    marks = [f"Erased from {service}"]
    await merchant.post("/v1/customers", reference=marks[0], name="Test payer")
    await merchant.mandate(marks[0], "ok")
    bill = await merchant.post("/v1/bills", **merchant.terms(marks[0]))
    await merchant.cancel(bill)
    file = await back_up(world, service)
    await merchant.post(f"/v1/customers/{bill['customer_id']}/erase")
    await world.advance(hours=2)

    await restore(world, service, file)

    assert await in_tables(world, marks) == {}
    assert await lost_calls(merchant) == []
    assert await merchant.told("erasure.*") == ["erasure.completed"]


async def test_charges_that_the_reconciler_never_heard_of_are_found_at_the_provider(
    world, merchant
):
    methods = [("ok",), ("timeout_no_webhook",), ("hard_decline", "timeout_no_webhook")]
    heard, unknown, second = await merchant.bills(methods, due_date=world.day(4))
    await world.advance(hours=23)
    files = {name: await back_up(world, name) for name in ("attempts", "reconciler")}
    await world.advance(to=max(pick([heard, unknown, second], "collect_at")))
    await merchant.cancel(unknown)
    await world.advance()

    for name, file in files.items():
        await put_back(world, name, file)
    await accept(world, "reconciler")
    assert (await accept(world, "attempts"))["missing_events"]
    await world.advance()
    # Its second lease could not be decided before its first attempt was.
    path = "/v1/services/attempts/parked-events"
    for parked in (await world.operator.list(path))[:1]:
        await world.operator.post(f"{path}/{parked['id']}/replay")
    await resume(world)
    await world.advance(days=7)

    assert await world.charges(heard) == await world.charges(unknown) == ONCE
    assert await world.charges(second) == [("declined", 10_000), *ONCE]
    states = [await merchant.state(each) for each in (heard, unknown, second)]
    assert states == ["COLLECTED", "EXCEPTION", "COLLECTED"]
    # The cancelled bill's money is held for its payer, and only its fee is taken.
    assert await merchant.paid_out() == [("succeeded", 2 * NET - 170)]


async def test_a_line_that_was_in_a_lost_bank_file_is_never_issued_again(world, merchant):
    queued = await debit(merchant, 111)
    later, waiting = await debit(merchant, 222, now=False), await debit(merchant, 333, now=False)
    file = await back_up(world, "attempts")
    await merchant.post(f"/v1/bills/{later['id']}/pay", version=1, amount_cents=222)
    path, items = await issue(world, "debit")
    assert list(items) == [111, 222]
    await merchant.post(f"/v1/bills/{waiting['id']}/pay", version=1, amount_cents=333)

    await restore(world, "attempts", file)

    assert await refused(world, f"{path}/download") == "BANK_FILE_LOST"
    assert list((await issue(world, "debit"))[1]) == [333]
    await world.advance(days=4)
    await record(world, path, "confirm")
    assert [await merchant.state(bill) for bill in (queued, later)] == ["COLLECTED"] * 2


async def test_by_the_commands_a_revoked_key_stays_revoked(world, merchant, tmp_path):
    async def command(*arguments):
        return await sparelane(*map(str, arguments), "--data", str(world.stack.data))

    colleague, file = await merchant.colleague(), tmp_path / "gateway.dump"
    assert (await command("backup", "gateway", file)).status == 0
    assert file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(Failure, match="File exists"):
        await dumps.back_up(world.stack.database_urls["bills"], file)
    with pytest.raises(Failure, match="another service"):
        await put_back(world, "bills", file)
    key = (await merchant.list("/v1/keys"))[-1]
    await merchant.post(f"/v1/keys/{key['id']}/revoke")
    await merchant.agree(cooling_off_hours=5)
    await merchant.colleague()
    await world.advance()

    assert (await command("restore", "gateway", file)).status == 0
    await answered(world.operator, "GET", "/v1/services/gateway/restores")
    assert "sparelane restores accept gateway" in (await command("status")).stdout
    moved = await world.operator.send("POST", "/v1/sandbox/clock", json={"to": str(world.now)})
    assert refusal(moved)[1] == "DATABASE_RESTORED"
    accepted = await command("restores", "accept", "gateway")
    assert "Acknowledged requests that are lost 1" in accepted.stdout
    await world.advance()

    for kind in "charging", "payouts":
        assert len(await world.operator.list(f"/v1/pauses/{kind}", in_force="true")) == 1
    await resume(world)
    assert refusal(await colleague.send("GET", "/v1/balance")) == (401, "UNAUTHENTICATED")
    assert (await merchant.get("/v1/settings"))["terms"]["cooling_off_hours"] == 5
    assert await lost_calls(merchant) == ["CreateKey"]
    logged = Counter(pick(await merchant.list("/v1/audit-log"), "call"))
    assert (logged["RevokeKey"], logged["CreateKey"]) == (1, 2)
    assert await world.operator.list("/v1/audit-log", call="AcceptRestore")


async def test_a_charged_bill_that_nobody_kept_is_not_charged_again_under_a_new_id(module_world):
    """It is the last on this stack, which it leaves with a charge that has no bill."""
    world, merchant = module_world, await module_world.merchant()
    customer = await merchant.customer()
    await merchant.mandate(customer, "ok")
    files = {name: await back_up(world, name) for name in ("bills", "reconciler")}
    terms = merchant.terms(customer, due_date=world.day(4))
    lost = await merchant.post("/v1/bills", **terms)
    await world.advance(lost["collect_at"])

    for name, file in files.items():
        await put_back(world, name, file)
    await accept(world, "reconciler")
    assert (await accept(world, "bills"))["missing_events"]
    await resume(world)
    again = await merchant.post("/v1/bills", **terms)
    await world.advance(again["collect_at"])

    assert (await world.charges(lost), await world.charges(again)) == (ONCE, [])
    assert pick([await merchant.refresh(again)], "state", "reason") == [
        ("FAILED", "CHARGED_BEFORE_RESTORE")
    ]


@pytest.mark.slow
async def test_a_restore_that_nobody_declares_or_witnesses_is_safe():
    """At Stripe, whose keys last only a day."""
    async with run_world(provider="stripe") as world:
        merchant = await world.merchant()
        superuser = await asyncpg.connect(world.stack.ready.postgres)

        async def copy(source, target):
            await superuser.execute(f"DROP DATABASE IF EXISTS {target} WITH (FORCE)")
            await superuser.execute(f"ALTER DATABASE {source} ALLOW_CONNECTIONS false")
            cut = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = $1"
            await superuser.execute(cut, source)
            owner = source.removesuffix("_old")
            await superuser.execute(f"CREATE DATABASE {target} TEMPLATE {source} OWNER {owner}")
            await superuser.execute(f"ALTER DATABASE {source} ALLOW_CONNECTIONS true")

        # A copy that lacks nothing, as after a failover, needs nobody.
        await world.advance()
        await copy("sparelane_ledger", "sparelane_ledger_old")
        await copy("sparelane_ledger_old", "sparelane_ledger")
        await answered(merchant, "GET", "/v1/balance")
        (failover,) = await world.operator.list("/v1/services/ledger/restores")
        assert (bool(failover["accepted_at"]), failover["accepted_by"]) == (True, "")

        # All go back together, so only the provider knows of two charges and a payout.
        await merchant.pay_now("ok")
        await world.advance(days=1)
        await world.operator.post("/v1/pauses/charging", reason="So that a lease is out")
        leased = await merchant.bill("ok", due_date=world.day(4))
        later = await merchant.bill("ok", due_date=world.day(5))
        await world.advance(days=1)
        assert [await merchant.state(each) for each in (leased, later)] == [
            "COLLECTING",
            "SCHEDULED",
        ]
        for name in DATABASES:
            await copy(f"sparelane_{name}", f"sparelane_{name}_old")
        await resume(world, "charging")
        await world.advance(days=7)

        async def moved():
            return [
                await world.charges(each) for each in (leased, later)
            ], await merchant.paid_out()

        charges, payouts = await moved()
        assert (charges, sum(cents for _, cents in payouts)) == ([ONCE] * 2, 3 * NET)
        for name in DATABASES:
            await superuser.execute(f"DROP DATABASE sparelane_{name} WITH (FORCE)")
        for name in DATABASES:
            await copy(f"sparelane_{name}_old", f"sparelane_{name}")
        await superuser.close()

        for name in DATABASES:
            found = await answered(world.operator, "GET", f"/v1/services/{name}/restores")
            assert found["data"][-1]["accepted_at"] is None
        for name in DATABASES:
            await accept(world, name)
        await resume(world)
        await world.advance(days=3)

        assert await moved() == (charges, payouts)
        assert await merchant.state(leased) == "COLLECTED"
        unmatched = await world.operator.list("/v1/cases", kind="UNMATCHED_MONEY", state="OPEN")
        assert sorted(pick(unmatched, "amount_cents")) == [-NET, -NET, NET]
        held = await world.operator.list("/v1/pauses/payouts", in_force="true")
        assert pick(held, "merchant_id") == [merchant.id]
