"""A payer's details leave every database, and the books, the audit and the consent stay."""

import asyncpg
import pytest
from agents import delegate
from bank import accept, returns_file
from planted import Payer, in_tables, send_file
from world import CONSENT, Caller, pick, refusal


async def items_of(world, path):
    return accept((await world.operator.post(f"{path}/download"))["content"])


async def sealed_account(world, payer):
    async with world.database("attempts") as db:
        query = "SELECT destination FROM attempts WHERE subject_id = $1"
        return await db.fetchval(query, payer.debited["id"])


async def holds(merchant, payer):
    response = await merchant.send("POST", f"{payer.path}/erase")
    assert refusal(response) == (409, "CUSTOMER_IN_USE")
    return response.json()["detail"]


async def test_an_erased_payer_is_in_no_table_and_the_books_stay_whole(world, merchant):
    gone, kept = Payer(merchant, "Gone", "736251401"), Payer(merchant, "Kept", "736251402")
    async with world.controlled(dispute_days=0):
        await gone.begin(11_100), await kept.begin(22_200)
        await world.advance(hours=1)
    assert f"{gone.debited['id']} (PAYMENT_IN_PROGRESS)" in await holds(merchant, gone)
    debits = await send_file(world, "debit")
    await gone.dispute_and_refund(), await kept.dispute_and_refund()
    assert f"{gone.disputed['id']} (DISPUTE_OPEN)" in await holds(merchant, gone)
    await world.advance(days=10)
    credits = await send_file(world, "credit")
    for payer in gone, kept:
        await payer.set_up()
        payer.marks["sealed"] = await sealed_account(world, payer)
    before = await in_tables(world, [*gone.marks.values(), *kept.marks.values()])
    filed = await items_of(world, debits)
    books = await world.operator.get("/v1/trial-balance")

    asked = await merchant.post(f"{gone.path}/erase")
    await world.advance()

    assert (asked["state"], (await merchant.get(f"{gone.path}/erasure"))["state"]) == (
        "ERASING",
        "ERASED",
    )
    # The search finds each mark that is stored as text, and now finds only the other payer's.
    encrypted = {gone.marks["number"], gone.marks["holder"]}
    assert set().union(*before.values()) >= set(gone.marks.values()) - encrypted
    assert await in_tables(world, [*gone.marks.values(), *kept.marks.values()]) == {
        place: marks & set(kept.marks.values()) for place, marks in before.items()
    }
    # What is stored encrypted is searched as it is served.
    replays, others = await gone.replays(), await kept.replays()
    assert [each.status_code for each in replays] == [each.status_code for each in others]
    assert "gone" not in "".join(each.text for each in replays).lower()
    assert kept.marks["name"] in "".join(each.text for each in others)
    for path in debits, credits:
        accounts = {(item.number, item.name) for item in await items_of(world, path)}
        assert accounts == {("0", "ERASED"), (kept.marks["number"], kept.marks["holder"])}

    assert await world.operator.get("/v1/trial-balance") == books
    mandates = await merchant.list("/v1/mandates", customer_id=gone.id)
    assert pick(mandates, "state", "consent") == [("REVOKED", CONSENT)] * 2
    assert pick(await merchant.list("/v1/setups", customer_id=gone.id), "state") == ["CANCELLED"]
    assert (await merchant.get(f"/v1/agents/{gone.agent['id']}"))["state"] == "REVOKED"
    assert await merchant.told("erasure.*") == ["erasure.completed"]
    entries = await merchant.list("/v1/audit-log", call="EraseCustomer", about_id=gone.id)
    assert pick(entries, "code") == ["CUSTOMER_IN_USE", "CUSTOMER_IN_USE", ""]

    # The bank can still take the debit back.
    (item,) = (each for each in filed if each.cents == 11_100)
    await world.operator.post("/v1/debit-returns", content=returns_file((item, 6)))
    await world.advance()
    assert await merchant.state(gone.debited) == "EXCEPTION"
    assert not await in_tables(world, gone.marks.values())


async def test_an_open_bill_is_settled_first_and_an_erased_customer_stays_so(world, merchant):
    bill = await merchant.bill("ok")
    path, reference = f"/v1/customers/{bill['customer_id']}", bill["customer_reference"]
    terms = {"name": "Billing", "person": "Platform team", "role": "FINANCE"}
    finance = Caller(world, (await merchant.post("/v1/keys", **terms))["secret"])

    assert refusal(await finance.send("POST", f"{path}/erase"))[0] == 403
    early = await merchant.send("POST", f"{path}/erase")
    assert f"{bill['id']} (BILL_OPEN)" in early.json()["detail"]
    await world.advance()
    assert (await merchant.get(path))["name"] == "Test payer"
    assert pick(await merchant.list("/v1/mandates"), "state") == ["ACTIVE"]

    await merchant.cancel(bill)
    await merchant.post(f"{path}/erase")

    assert pick([await merchant.get(path)], "reference", "name") == [("", "")]
    for where, body, expected in [
        ("/v1/customers", {"reference": reference, "name": "Test payer"}, "CUSTOMER_ERASED"),
        (path, {"name": "Test payer"}, "CUSTOMER_ERASED"),
        ("/v1/bills", merchant.terms(reference), "CUSTOMER_ERASED"),
        ("/v1/mandates", world.mandate_terms(reference, "ok"), "UNKNOWN_CUSTOMER"),
    ]:
        assert refusal(await merchant.send("POST", where, json=body))[1] == expected


async def test_what_was_in_flight_during_an_erasure_goes_with_the_next_pass(world, merchant):
    bill = await merchant.bill("ok")
    await merchant.cancel(bill)
    await merchant.post(f"/v1/customers/{bill['customer_id']}/erase")
    await world.advance()

    late = {"amount_cents": 1, "reference": "LateMark"}
    await merchant.post(f"/v1/bills/{bill['id']}/external-payments", **late)
    assert await in_tables(world, ["LateMark"])
    await world.advance(hours=1)

    assert not await in_tables(world, ["LateMark"])


async def test_the_evidence_of_consent_goes_after_seven_years_and_no_sooner(world, merchant):
    marks = ["AgedConsent"]
    consent = CONSENT | {"evidence": marks[0]}
    agent = await delegate(merchant, consent=consent)
    mandate = await merchant.mandate(agent.customer, "ok", consent=consent)
    # It is denied, so that no charge comes to lie after its mandate's end.
    proposal = await agent.propose(bill := await agent.bill(amount_cents=90_000))
    await merchant.cancel(bill)
    await world.advance()
    await merchant.post(f"/v1/customers/{mandate['customer_id']}/erase")
    await world.advance(hours=2)
    keepers = {f"attempts.{table}" for table in ("mandates", "mandate_versions", "agents")}
    assert (await in_tables(world, marks)).keys() == keepers

    async def refused(db, table, change):
        with pytest.raises(asyncpg.RaiseError, match="only appended to"):
            await db.execute(f"SET LOCAL sparelane.erasing = on; UPDATE {table} SET {change}")

    # The clock would take long to step through seven years, so the rows are made older.
    own, earlier = f"WHERE merchant_id = '{merchant.id}'", "- interval '2562 days'"
    async with world.database("attempts") as db:
        for table in keepers:
            await refused(db, table.partition(".")[2], f"consent_evidence = '[erased]' {own}")
        await refused(db, "proposal_history", f"inputs = '[erased]' {own}")
        for table in "mandates", "agents":
            await db.execute(f"UPDATE {table} SET revoked_at = revoked_at {earlier} {own}")
        await db.execute(
            "ALTER TABLE proposal_history DISABLE TRIGGER USER;"
            f" UPDATE proposal_history SET changed_at = changed_at {earlier} {own};"
            " ALTER TABLE proposal_history ENABLE TRIGGER USER"
        )
        await refused(db, "mandate_versions", f"consent_evidence = '[erased]', version = 9 {own}")
    async with world.database("bills") as db:
        await db.execute(
            f"UPDATE erasures SET erase_at = erase_at {earlier},"
            f" completed_at = completed_at {earlier} {own}"
        )
    await world.advance()

    assert await in_tables(world, marks) == {}
    assert set(pick(await agent.history(proposal), "inputs")) == {"", "[erased]"}
