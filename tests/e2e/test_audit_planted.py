"""Every check of the audit can fail. Each test plants a violation, sees it found, and undoes it."""

from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

import asyncpg
import msgspec
import pytest
from agents import delegate

import sparelane_cli.audit
from sparelane_cli.audit.books import read_books
from sparelane_cli.audit.gather import gather_facts


@pytest.fixture(scope="module")
async def ids(module_world):
    """Ids from a month of bills, all of them settled and paid out as far as they can be.

    A bill goes by its name; its first attempt, collection and mandate by a suffix to that.
    """
    world = module_world
    merchant, debtor = await world.merchant(), await world.merchant()
    capped = await merchant.customer()
    await merchant.mandate(capped, "ok", max_monthly_cents=20_000)
    bills = {
        "paid": await merchant.bill("ok"),
        "amended": await merchant.bill("ok"),
        "backup": await merchant.bill("hard_decline", "ok"),
        "late": await merchant.bill("late_success", "ok"),
        "lost": await merchant.bill("unknown_forever"),
        "short": await merchant.bill("wrong_amount"),
        "capped": await merchant.post("/v1/bills", **merchant.terms(capped)),
        "also_capped": await merchant.post("/v1/bills", **merchant.terms(capped)),
        "held": await merchant.bill("ok"),
        "refunded": await merchant.bill("ok"),
        "disputed": await debtor.bill("dispute"),
    }
    agent = await delegate(merchant, "ok")
    bills["proposed"] = await agent.bill()
    await agent.propose(bills["proposed"])
    await world.advance(days=8)
    await merchant.amend(bills["amended"], amount_cents=30_000)
    await merchant.amend(bills["held"], amount_cents=4_000)
    refund = await merchant.refund(bills["refunded"], 4_000)
    early_refund = await debtor.refund(bills["disputed"], 4_000)
    deposit = {"merchant_id": merchant.id, "amount_cents": 500, "bank_reference": "DEPOSIT 1"}
    await world.operator.post("/v1/top-ups", **deposit)
    await world.advance(days=23)
    assert await world.violations() == []

    ids = {
        "merchant": merchant.id,
        "debtor": debtor.id,
        "agent": agent.id,
        "refund": refund["id"],
        "early_refund": early_refund["id"],
        # The first pays out only the agent's bill.
        "payout": (await merchant.list("/v1/payouts"))[1]["id"],
    }
    for name, bill in bills.items():
        attempt_id = (await world.operator.list("/v1/attempts", bill_id=bill["id"]))[0]["id"]
        ids[name], ids[f"{name}_mandate"] = bill["id"], bill["mandate_id"]
        ids[f"{name}_attempt"] = attempt_id
        ids[f"{name}_collection"] = attempt_id.replace("att_", "col_")
    return ids


@asynccontextmanager
async def superuser(world, service):
    db = await asyncpg.connect(world.stack.ready.postgres, database=f"sparelane_{service}")
    try:
        yield db
    finally:
        await db.close()


@asynccontextmanager
async def tampered(world, service, statement):
    """Runs an UPDATE, DELETE FROM or INSERT INTO past every trigger, then puts the table back."""
    table = statement.removeprefix("UPDATE ").removeprefix("DELETE FROM ")
    table = table.removeprefix("INSERT INTO ").split()[0]
    async with superuser(world, service) as db:
        await db.execute(
            f"SET session_replication_role = replica; CREATE TEMP TABLE kept AS TABLE {table}"
        )
        assert not (await db.execute(statement)).endswith(" 0"), statement
        try:
            yield
        finally:
            await db.execute(
                f"DELETE FROM {table}; INSERT INTO {table} OVERRIDING SYSTEM VALUE TABLE kept"
            )


async def found(world):
    return {(each.promise, each.code, each.about_id) for each in await world.violations()}


def change(service, table, key):
    return lambda name, sql: (service, f"UPDATE {table} SET {sql} WHERE {key} = '{{{name}}}'")


bill = change("bills", "bills", "id")
history = change("bills", "bill_history", "bill_id")
mandate = change("attempts", "mandates", "id")
agent = change("attempts", "agents", "id")
proposal = change("attempts", "proposals", "bill_id")
attempt = change("attempts", "attempts", "id")
evidence = change("attempts", "evidence", "payment_id")
collection = change("ledger", "collections", "id")
allocation = change("ledger", "allocations", "collection_id")
payout = change("payouts", "disbursements", "id")
dispute = change("attempts", "disputes", "attempt_id")
at_provider = change("sandbox", "payments", "payment_id")


def close(kind):
    return "reconciler", f"UPDATE cases SET state = 'RESOLVED' WHERE kind = '{kind}'"


def balance(account, cents, merchant="{merchant}"):
    where = f"merchant_id = '{merchant}' AND account = '{account}'"
    return "ledger", f"UPDATE balances SET balance_cents = balance_cents + {cents} WHERE {where}"


def sent_again(name, **changes):
    """The same payment at the provider under a new key."""
    fields = {"scoped_key": "again", "id": "sent_last", "reference": "again", **changes}
    pairs = ", ".join(f"'{field}', '{value}'" for field, value in fields.items())
    return (
        "sandbox",
        f"INSERT INTO payments SELECT (jsonb_populate_record(p, jsonb_build_object({pairs}))).*"
        f" FROM payments p WHERE payment_id = '{{{name}}}'",
    )


ALLOCATED_AGAIN = (
    "ledger",
    "INSERT INTO allocations (payout_id, kind, merchant_id, collection_id, bill_id, external_id,"
    " gross_cents, fee_cents, gst_cents, currency) SELECT '', kind, merchant_id, collection_id,"
    " bill_id, external_id, gross_cents, fee_cents, gst_cents, currency FROM allocations"
    " WHERE bill_id = '{paid}'",
)
SECOND_VERSION = (
    "attempts",
    "INSERT INTO mandate_versions SELECT (jsonb_populate_record(v, jsonb_build_object('version', 2"
    "))).* FROM mandate_versions v WHERE mandate_id = '{paid_mandate}'",
)
A_DAY_ON = "+ interval '1 day'"

# The promise, the code, what it is about, and the statements that break it.
# fmt: off
PLANTS = [
    (1, "BUDGET_MISCOUNTED", "agent", agent("agent", "spent_cents = 0")),
    (1, "BUDGET_EXCEEDED", "agent", agent("agent", "budget_cents = 9999")),
    (1, "CHARGE_NOT_PROPOSED", "proposed_attempt", proposal("proposed", "amount_cents = 10001")),
    (1, "CHARGE_WITHOUT_ATTEMPT", "paid", sent_again("paid_attempt")),
    (1, "CHARGE_WITHOUT_ATTEMPT", "late", at_provider("paid_attempt", "bill_id = '{late}'")),
    (1, "CHARGE_WITHOUT_ATTEMPT", "other", sent_again("paid_attempt", bill_id="other")),
    (1, "WRONG_AMOUNT", "paid_attempt", at_provider("paid_attempt", "amount_cents = 10001")),
    (1, "ABOVE_BILL", "paid_attempt", history("paid", "owed_cents = 9999")),
    # No lease was issued.
    (1, "ABOVE_BILL", "paid_attempt", history("paid", "type = 'bill.scheduled'")),
    # The bill is $300 now, and was $100 then.
    (1, "ABOVE_BILL", "amended_attempt", attempt("amended_attempt", "amount_cents = 10001")),
    (1, "WRONG_MANDATE", "paid_attempt", attempt("paid_attempt", "mandate_id = '{late_mandate}'")),
    (1, "ABOVE_MANDATE", "paid_attempt", mandate("paid_mandate", "max_amount_cents = 9999")),
    (1, "ABOVE_MONTHLY_LIMIT", "capped_mandate",
     mandate("capped_mandate", "max_monthly_cents = 19999")),
    (1, "WRONG_METHOD", "paid_attempt", at_provider("paid_attempt", "token = 'ok:other'")),
    (1, "WRONG_METHOD", "paid_attempt", at_provider("paid_attempt", "rail = 'becs'")),
    (1, "AFTER_REVOCATION", "paid_attempt", mandate("paid_mandate", "revoked_at = created_at")),
    (1, "AFTER_EXPIRY", "paid_attempt", mandate("paid_mandate", "expires_at = created_at")),
    # The terms were replaced a week before the charge.
    (1, "OUTDATED_TERMS", "paid_attempt", mandate("paid_mandate", "version = 2"), SECOND_VERSION),
    # Submitted in time, and sent again too late.
    (1, "AFTER_REVOCATION", "paid_attempt",
     mandate("paid_mandate", "revoked_at = created_at + interval '7 days 12 hours'"),
     at_provider("paid_attempt", f"created_at = created_at {A_DAY_ON}")),

    (2, "CHARGED_TWICE", "paid", sent_again("paid_attempt")),
    (2, "CHARGED_TWICE", "lost", sent_again("lost_attempt", status="declined")),
    # The first charge was declined only after the backup had been sent.
    (2, "CHARGED_TWICE", "backup",
     at_provider("backup_attempt", f"updated_at = updated_at {A_DAY_ON}")),
    # A success is late only if it had been written off.
    (2, "CHARGED_TWICE", "late",
     ("attempts", "DELETE FROM evidence WHERE payment_id = '{late_attempt}'")),
    (2, "EXCESS_NOT_HELD", "held", close("EXCESS_HELD")),
    (2, "EXCESS_NOT_HELD", "late", collection("late_collection", "excess_cents = 9999")),
    (2, "EXCESS_NOT_HELD", "paid", bill("paid", "cancelled_at_cents = 0")),
    # Kept for the merchant, and not refunded.
    (2, "DUPLICATE_NOT_REFUNDED", "held_attempt",
     attempt("held_attempt", "duplicate_cents = 6000"),
     collection("held_collection", "kept_cents = 6000")),
    (2, "EXCESS_CASE_DIFFERS", "held_attempt", collection("held_collection", "kept_cents = 1")),
    (2, "EXCESS_NOT_BOOKED", "owed_to_payer", balance("owed_to_payer", 1)),

    (3, "UNCERTAIN_WITHOUT_CASE", "lost_attempt", close("UNKNOWN_OUTCOME")),
    (3, "UNCERTAIN_WITHOUT_CASE", "payout", payout("payout", "status = 'UNKNOWN'")),
    (3, "UNCERTAIN_WITHOUT_CASE", "refund", payout("refund", "status = 'UNKNOWN'")),
    (3, "COLLECTED_NOT_TAKEN", "paid", at_provider("paid_attempt", "status = 'declined'")),
    (3, "COLLECTED_NOT_TAKEN", "lost",
     attempt("lost_attempt", "status = 'SUCCEEDED'"), bill("lost", "collected_cents = 10000")),
    (3, "TAKEN_NOT_BELIEVED", "paid_attempt", attempt("paid_attempt", "status = 'DECLINED'")),
    (3, "TAKEN_NOT_BELIEVED", "lost_attempt", attempt("lost_attempt", "status = 'FAILED'")),
    (3, "STRAY_WITHOUT_CASE", "again", sent_again("paid_attempt", payment_id="x", bill_id="x")),
    (3, "STRAY_WITHOUT_CASE", "again", sent_again("payout", payment_id="x")),

    (3, "STATE_NOT_PROVEN", "lost_attempt", attempt("lost_attempt", "status = 'PENDING'")),
    (3, "STATE_NOT_PROVEN", "payout", payout("payout", "provider_reference = 'other'")),

    (4, "CHAIN_BROKEN", "paid_attempt", evidence("paid_attempt", "code = 'other'")),
    (4, "HISTORY_REWRITTEN", "log/1",
     ("bills", "UPDATE log SET events = '' WHERE first_sequence = 1")),

    (5, "COLLECTION_NOT_BOOKED", "paid_attempt", collection("paid_collection", "amount_cents = 1")),
    (5, "ALLOCATIONS_DO_NOT_SUM", "payout", allocation("paid_collection", "gross_cents = 9999")),
    (5, "ALLOCATIONS_DO_NOT_SUM", "payout",
     allocation("paid_collection", "merchant_id = '{debtor}'")),
    (5, "PAID_UNSETTLED", "paid_collection", at_provider("paid_attempt", "settled_at = NULL")),
    (5, "ALLOCATION_UNTRACED", "merchant", allocation("paid_collection", "collection_id = ''")),
    (5, "ALLOCATION_UNTRACED", "paid_collection",
     allocation("paid_collection", "kind = 'reserve_release'")),
    (5, "ALLOCATION_UNTRACED", "merchant",
     ("ledger", "UPDATE allocations SET gross_cents = 501 WHERE kind = 'top_up'")),
    (5, "PAID_TOO_MUCH", "paid_collection", ALLOCATED_AGAIN),
    (5, "PAID_TOO_MUCH", "paid_collection", at_provider("paid_attempt", "status = 'returned'")),
    # The payer's excess is paid out.
    (5, "PAID_TOO_MUCH", "late_collection", allocation("late_collection", "gross_cents = 10000")),
    (5, "REFUND_SENT_TWICE", "refund", sent_again("refund")),
    (5, "REFUND_DIFFERS", "refund", at_provider("refund", "charge_reference = 'ch_other'")),
    (5, "REFUNDED_TOO_MUCH", "early_refund",
     dispute("disputed_attempt", "opened_at = opened_at - interval '20 days'")),
    (5, "REPAID_WITHOUT_CASE", "disputed_attempt", close("REPAID_TWICE")),
    (5, "REPAYMENT_NOT_BOOKED", "refunded_attempt",
     collection("refunded_collection", "refunded_cents = 3999")),
    (5, "DISPUTE_DIFFERS", "disputed_attempt", dispute("disputed_attempt", "state = 'WON'")),
    (5, "PAYOUT_SENT_TWICE", "payout", sent_again("payout")),
    (5, "PAYOUT_DIFFERS", "payout", at_provider("payout", "amount_cents = amount_cents + 1")),
    (5, "PAYOUT_DIFFERS", "payout", at_provider("payout", "status = 'declined'")),
    (5, "PAYOUT_DIFFERS", "payout", payout("payout", "status = 'FAILED'")),
    (5, "PROVIDER_BALANCE_DIFFERS", "provider_balance", balance("provider_balance", 1)),
    # A settlement that an earlier report held, and that the ledger missed.
    (5, "PROVIDER_BALANCE_DIFFERS", "provider_balance",
     collection("paid_collection", "eligible_at = NULL"), balance("provider_balance", -9830)),
    (5, "SUSPENSE_WITHOUT_CASE", "suspense", close("UNMATCHED_MONEY")),
    (5, "DEBT_WITHOUT_CASE", "debtor", close("MERCHANT_DEBT")),
    (5, "SHORTFALL_WITHOUT_CASE", "platform_funding", close("FUNDING_SHORTFALL")),
    (5, "OWED_NOT_COVERED", "ledger", balance("provider_balance", -1_000_000)),
    (5, "POSTING_UNBALANCED", "{paid_collection}/1",
     ("ledger", "UPDATE entries SET amount_cents = 1 WHERE posting_id LIKE '{paid_collection}%'")),
    (5, "BALANCE_DIFFERS", "{merchant}/merchant_pending", balance("merchant_pending", 1)),
    (5, "AVAILABLE_NOT_ALLOCATED", "merchant", ALLOCATED_AGAIN),
    (5, "IN_TRANSIT_NOT_RESERVED", "merchant",
     ("ledger", "UPDATE reservations SET state = 'HELD' WHERE id = '{payout}'")),
]
# fmt: on


@pytest.mark.parametrize("plant", PLANTS, ids=[plant[1] for plant in PLANTS])
async def test_a_planted_violation_is_found(world, ids, plant):
    promise, code, about, *statements = plant
    async with AsyncExitStack() as undo:
        for service, statement in statements:
            await undo.enter_async_context(tampered(world, service, statement.format_map(ids)))
        assert (promise, code, ids.get(about, about.format_map(ids))) in await found(world)


async def test_with_no_providers_books_the_services_are_still_compared(world, ids):
    ready = msgspec.structs.replace(world.stack.ready, sandbox="")
    service, statement = mandate("paid_mandate", "max_amount_cents = 9999")
    async with tampered(world, service, statement.format_map(ids)):
        violations = await sparelane_cli.audit.audit(ready)

    assert [(v.code, v.about_id) for v in violations] == [("ABOVE_MANDATE", ids["paid_attempt"])]


@pytest.mark.parametrize(
    ("service", "table", "trigger"),
    [
        ("gateway", "log", "append_only"),
        ("bills", "bill_history", "append_only"),
        ("attempts", "mandates", "consent_is_kept"),
        ("attempts", "mandates", "consent_is_fixed"),
        ("attempts", "agents", "agents_consent_is_fixed"),
        ("ledger", "entries", "append_only"),
        ("ledger", "entries", "balanced"),
        ("ledger", "allocations", "allocated_once"),
        ("ledger", "allocations", "allocations_are_kept"),
    ],
)
async def test_a_disabled_guard_is_found(world, service, table, trigger):
    async with superuser(world, service) as db:
        await db.execute(f"ALTER TABLE {table} DISABLE TRIGGER {trigger}")
        try:
            violations = await found(world)
        finally:
            await db.execute(f"ALTER TABLE {table} ENABLE TRIGGER {trigger}")

    assert violations == {(4, "HISTORY_UNGUARDED", table if trigger == "append_only" else trigger)}


async def test_a_reading_that_the_stack_moved_under_is_taken_again(world, merchant, monkeypatch):
    due = await merchant.bill("ok")
    readings = []

    async def gather_with_old_books(client, sandbox_url):
        """The first time, the bill is collected just after the provider's books are read."""
        books = await read_books(sandbox_url)
        await world.advance(due["collect_at"])
        readings.append(len(books.charges))
        return replace(await gather_facts(client, sandbox_url), books=books)

    monkeypatch.setattr(sparelane_cli.audit, "gather_facts", gather_with_old_books)

    assert await world.violations() == []
    assert readings == [readings[0], readings[0] + 1]
