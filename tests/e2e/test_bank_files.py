"""Debits, payouts and refunds by bank file, judged by the files as a bank would read them."""

import re
import stat
from pathlib import Path

import pytest
from bank import accept, returns_file
from bank_files import STEM, account, debit, issue, paid_by_file, record, refused
from command_line import sparelane
from statement_import import bank_balances, imported, open_kinds, statement
from webhooks import evidence
from world import Caller, pick, refusal

from sparelane.calendar import Calendar
from sparelane_cli.stack.names import SERVICES


async def take_returns(world, kind, *returned):
    answer = await world.operator.post(f"/v1/{kind}-returns", content=returns_file(*returned))
    await world.advance()
    return {name: count for name, count in answer.items() if count}


async def banking_days(world, count):
    """On to 11 or 12 in Sydney, when that day's payouts have been made."""
    await world.advance(to=f"{Calendar().add_banking_days(world.today, count)}T01:00:00Z")


async def bank_cases(world):
    cases = await world.operator.list("/v1/cases", state="OPEN")
    return sorted(case["kind"] for case in cases if not case["merchant_id"])


async def outcomes(merchant, bill):
    return pick(await merchant.attempts(bill), "state", "reason")


@pytest.fixture
def command(world, tmp_path):
    async def run(*arguments):
        given = {
            "SPARELANE_URL": world.stack.ready.gateway,
            "SPARELANE_API_KEY": world.operator.key,
        }
        ended = await sparelane("bank-files", *arguments, cwd=tmp_path, **given)
        await world.advance()
        return ended

    return run


async def test_from_debits_through_returns_to_a_payout_and_a_refund(world, command, tmp_path):
    merchant, own_number = await paid_by_file(world)
    kept, closed, late = [await debit(merchant, cents) for cents in (10_000, 2_000, 300)]
    await world.advance(hours=3)

    (file,) = (await command("issue", "debits", "--json")).json["files"]
    saved, path = tmp_path / file["path"], f"/v1/debit-files/{file['id']}"
    items = {item.cents: item for item in accept(saved.read_bytes())}
    assert {item[1:6] for item in items.values()} == {
        ("062-000", bill["number"], "13", bill["amount_cents"], "Zoe Muller")
        for bill in (kept, closed, late)
    }
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert await refused(world, "/v1/debit-files") == "NOTHING_QUEUED"
    await record(world, path, "lodge")
    assert await refused(world, f"{path}/cancel", evidence="No") == "BANK_FILE_LODGED"
    again = await command("download", file["id"], "--to", "again")
    assert (tmp_path / "again" / saved.name).read_bytes() == saved.read_bytes()
    assert "has been lodged" in again.stderr
    assert len(await world.operator.list("/v1/audit-log", call="DownloadDebitFile")) == 2

    assert await take_returns(world, "debit", (items[2_000], 3)) == {"declined": 1}
    assert await outcomes(merchant, closed) == [("DECLINED", "ACCOUNT_CLOSED")]
    assert await merchant.balance() == {}
    confirmed = await command("confirm", file["id"], "--evidence", "Statement 7, line 2")
    assert "CONFIRMED" in confirmed.stdout
    assert await merchant.state(kept) == "COLLECTED"

    await banking_days(world, 5)
    assert await merchant.balance() == {"pending": 10_300}
    (tmp_path / "returns.txt").write_text(returns_file((items[2_000], 3), (items[300], 6)))
    counts = (await command("returns", "returns.txt", "--json")).json
    assert (counts["repeated"], counts["returned"]) == (1, 1)
    assert pick(await merchant.attempts(late), "outcome") == ["RETURNED"]
    assert await take_returns(world, "debit", (items[300], 6)) == {"repeated": 1}
    await merchant.refund(kept, 1_500)

    await banking_days(world, 1)
    path, items = await issue(world, "credit")
    assert {item[2:5] for item in items.values()} == {
        (kept["number"], "50", 1_500),
        (own_number, "50", 8_500),
    }
    assert await merchant.balance() == {"in_transit": 10_000}
    await record(world, path, "confirm")
    assert pick(await merchant.list("/v1/payouts"), "state") == ["COMPLETED"]
    assert pick(await merchant.list("/v1/refunds"), "state") == ["SUCCEEDED"]
    assert await merchant.balance() == {}

    assert await take_returns(world, "debit", (items[8_500], 5)) == {"left_out": 1}
    by_hand = await command("return", items[8_500].reference, "--code", "5", "--evidence", "Mail")
    assert "RETURNED" in by_hand.stdout
    assert await take_returns(world, "credit", (items[8_500], 5)) == {"repeated": 1}
    assert await merchant.balance() == {"available": 8_500}
    cases = await merchant.list("/v1/cases")
    assert sorted(pick(cases, "kind")) == ["PAYMENT_RETURNED", "PAYOUT_FAILED"]
    assert await bank_cases(world) == []


async def test_a_debit_that_lost_its_authority_in_the_queue_goes_into_no_file(
    world, merchant, command
):
    revoked, cancelled, amended, too_late = [await debit(merchant, n) for n in (1, 2, 3, 4)]
    await world.advance()
    await merchant.post(f"/v1/mandates/{revoked['mandate_id']}/revoke")
    await merchant.amend(amended, amount_cents=30, due_date=world.day(60))
    await merchant.cancel(cancelled)
    # With no wait for the news to spread.
    path = f"/v1/debit-files/{(await world.operator.post('/v1/debit-files'))['id']}"
    await world.advance()

    (item,) = accept((await world.operator.post(f"{path}/download"))["content"])
    assert item.number == too_late["number"]
    assert await outcomes(merchant, revoked) == [("FAILED", "MANDATE_REVOKED")]
    assert await merchant.state(cancelled) == "CANCELLED"
    await merchant.cancel(amended)

    await merchant.cancel(too_late)
    await world.advance()
    assert pick(await merchant.attempts(too_late), "state") == ["PENDING"]
    await record(world, path, "lodge")
    (file,) = (await command("list", "--json")).json["files"]
    await command("refused", file["id"], "--evidence", "Rejected in the portal")
    assert await merchant.state(too_late) == "CANCELLED"
    assert await refused(world, f"{path}/download") == "BANK_FILE_CANCELLED"


async def test_a_payout_that_was_paused_or_lost_its_funds_goes_into_no_file(world):
    merchants = paused, clawed, paid = [(await paid_by_file(world))[0] for _ in range(3)]
    for cents, merchant in enumerate(merchants, 101):
        await debit(merchant, cents)
    path, debits = await issue(world, "debit")
    await record(world, path, "confirm")
    await banking_days(world, 6)
    assert len(await world.operator.list("/v1/credit-lines", state="QUEUED")) == 3

    await paused.post("/v1/settings", payouts={"paused": True})
    await world.operator.post("/v1/debit-returns", content=returns_file((debits[102], 2)))
    path = f"/v1/credit-files/{(await world.operator.post('/v1/credit-files'))['id']}"
    await world.advance()

    (item,) = accept((await world.operator.post(f"{path}/download"))["content"])
    assert item.cents == 103
    assert (await paused.balance(), await clawed.balance()) == ({"available": 101}, {})
    assert await paused.list("/v1/cases") == []

    # It is cancelled, queued anew, and then turns out to have been uploaded.
    await record(world, path, "cancel")
    await banking_days(world, 1)
    assert pick(await paid.list("/v1/payouts"), "state") == ["FAILED", "PROCESSING"]
    await record(world, path, "confirm")
    assert pick(await paid.list("/v1/payouts"), "state") == ["COMPLETED", "FAILED"]
    assert await paid.balance() == {}
    assert await refused(world, "/v1/credit-files") == "NOTHING_QUEUED"


async def test_silence_opens_cases_and_a_cancelled_file_can_still_be_proved_lodged(world, merchant):
    taken, bounced = [await debit(merchant, cents, now=False) for cents in (700, 800)]
    await world.advance(to=taken["collect_at"])
    await banking_days(world, 1)
    assert await bank_cases(world) == []
    await banking_days(world, 1)
    assert await bank_cases(world) == ["BANK_FILE_NOT_ISSUED"]

    first, items = await issue(world, "debit")
    assert await bank_cases(world) == []
    await banking_days(world, 1)
    assert await bank_cases(world) == ["BANK_FILE_NOT_LODGED"]
    await record(world, first, "cancel")
    assert await merchant.list("/v1/cases") == await bank_cases(world) == []
    again = await world.operator.list("/v1/debit-lines", state="QUEUED")
    assert sorted(pick(again, "amount_cents")) == [700, 800]
    assert not set(pick(again, "reference")) & {item.reference for item in items.values()}

    assert await take_returns(world, "debit", (items[800], 2)) == {"declined": 1}
    assert await refused(world, "/v1/debit-files") == "CANCELLED_FILE_LODGED"
    await banking_days(world, 4)
    assert {"BANK_FILE_UNCONFIRMED", "CANCELLED_FILE_LODGED"} < set(await bank_cases(world))
    assert "SUCCEEDED" not in pick(await merchant.attempts(taken), "state")

    await record(world, first, "confirm")
    second = await world.operator.post("/v1/debit-files")
    await world.advance()
    assert (await world.operator.get(f"/v1/debit-files/{second['id']}"))["state"] == "EMPTY"
    assert pick(await merchant.attempts(taken), "state") == ["SUCCEEDED", "FAILED"]
    assert pick(await merchant.attempts(bounced), "state") == ["DECLINED", "FAILED"]
    assert (await merchant.refresh(taken))["collected_cents"] == 700
    assert await bank_cases(world) == []


async def test_a_return_that_does_not_fit_changes_nothing_and_opens_a_case(world, merchant):
    bill = await debit(merchant, 500)
    path, items = await issue(world, "debit")
    item = items[500]
    unfit = [item._replace(cents=501), item._replace(number=f"{STEM}00")]
    returned = [(each, 6) for each in (*unfit, item._replace(reference="INVOICE 7"))]

    assert await take_returns(world, "debit", *returned) == {"mismatched": 2, "unmatched": 1}
    assert await take_returns(world, "debit", *returned) == {"repeated": 3}

    assert await merchant.open_cases(bill) == {"MISMATCH"}
    assert await bank_cases(world) == ["UNMATCHED_RETURN"]
    assert pick(await merchant.attempts(bill), "state") == ["PENDING"]
    cut = returns_file((item, 6)).rpartition("7999")[0]
    assert await refused(world, "/v1/debit-returns", content=cut) == "UNREADABLE_FILE"
    assert await refused(world, f"{path}/confirm", evidence=" ") == "INVALID_FIELD"
    viewer = await world.operator.post(
        "/v1/keys", name="V", person="V", role="VIEWER", operator=True
    )
    for caller in merchant, Caller(world, viewer["secret"]):
        assert refusal(await caller.send("POST", f"{path}/download"))[0] == 403


async def test_bank_details_are_imported_and_then_found_in_no_table_or_log(
    world, merchant, tmp_path
):
    customer, details = await merchant.customer(), account()
    (path := tmp_path / "mandates.csv").write_text(
        "customer_reference,max_amount,rail,provider,BSB,Account Number,Account Name,"
        "consent_date,evidence\n"
        f"{customer},900,becs,bank,062-000,{details['number']},Zoë,2027-01-01,Form 1\n"
        f"nobody,900,becs,bank,062-000,{STEM}01,Bob,2027-01-01,Form 2\n"
    )
    given = {"SPARELANE_URL": world.stack.ready.gateway, "SPARELANE_API_KEY": merchant.key}
    ended = await sparelane("mandates", "import", path, **given)
    (mandate,) = await merchant.list("/v1/mandates")
    assert pick(mandate["methods"], "masked") == [f"becs ****{details['number'][-3:]}"]
    bill = await merchant.post("/v1/bills", **merchant.terms(customer))
    await merchant.post(f"/v1/bills/{bill['id']}/pay", version=1, amount_cents=10_000)
    _, items = await issue(world, "debit")
    assert items[10_000].number == details["number"]

    async with world.database("attempts") as db:
        token = await db.fetchval("SELECT destination FROM attempts LIMIT 1")
    errors = [
        await merchant.send("POST", f"/v1/mandates/{mandate['id']}", json={"methods": [method]})
        for method in (
            {"rail": "becs", "provider": "bank", "token": token},
            {"rail": "becs", "provider": "bank", "token": "ok"},
            {"rail": "becs", "bank_account": details},
            {"rail": "becs", "provider": "bank", "bank_account": details | {"number": STEM * 2}},
        )
    ]
    errors.append(await merchant.send("POST", "/v1/payout-accounts", json={"token": "sealed:AAAA"}))
    assert set(map(refusal, errors)) == {(422, "INVALID_FIELD")}

    texts = [ended.stdout, ended.stderr, *(error.text for error in errors)]
    logs = list(Path(world.stack.ready.mailbox).parent.glob("logs/*"))
    texts += (each.read_text() for each in (*logs, tmp_path / "mandates.rejects.csv"))
    for service in SERVICES:
        async with world.database(service) as db:
            for (table,) in await db.fetch("SELECT relid::regclass::text FROM pg_stat_user_tables"):
                texts += (row for (row,) in await db.fetch(f"SELECT t::text FROM {table} t"))
    dump = "\n".join(texts)
    assert len(logs) >= len(SERVICES)
    assert items[10_000].reference in dump
    # PostgreSQL shows bytes in hex. The digits may also fall by chance inside an id or a digest.
    assert re.findall(rf"(?<![0-9a-f]){STEM}|{STEM.encode().hex()}", dump) == []


async def test_the_statement_confirms_files_and_lines_and_tells_of_returns(world):
    merchant, _ = await paid_by_file(world)
    before = await bank_balances(world)
    kept, back = [await debit(merchant, cents) for cents in (7_100, 7_200)]
    bulk, items = await issue(world, "debit")
    first, second = [await debit(merchant, cents) for cents in (7_300, 7_400)]
    itemised, more = await issue(world, "debit")
    await banking_days(world, 1)

    total = sum(items), f"WATER {bulk[-12:]}"
    await imported(world, statement(world.today, total, (7_300, more[7_300].reference)))
    files = [await world.operator.get(path) for path in (bulk, itemised)]
    assert pick(files, "state") == ["CONFIRMED", "LODGED"]
    states = [await merchant.state(bill) for bill in (kept, back, first, second)]
    assert states == ["COLLECTED", "COLLECTED", "COLLECTED", "COLLECTING"]
    assert await merchant.balance() == {"pending": 21_600}
    assert await world.violations() == []

    await banking_days(world, 1)
    returned = -7_200, f"RETURN ACCOUNT CLOSED {items[7_200].reference}"
    again = 7_100, items[7_100].reference
    await imported(world, statement(world.today, returned, (7_400, more[7_400].reference), again))
    assert (await world.operator.get(itemised))["state"] == "CONFIRMED"
    assert await merchant.state(back) == "EXCEPTION"
    assert await take_returns(world, "debit", (items[7_200], 3)) == {"repeated": 1}
    assert (await open_kinds(world))["UNMATCHED_BANK_LINE"] == 1
    after = await bank_balances(world)
    assert (after["bank"] - before["bank"], after["suspense"]) == (sum(items) + 14_600, -7_100)

    await banking_days(world, 6)
    _, credits = await issue(world, "credit")
    await imported(world, statement(world.today, *((-c, e.reference) for c, e in credits.items())))
    assert set(pick(await merchant.list("/v1/payouts"), "state")) == {"COMPLETED"}

    small, wrong, large = [await debit(merchant, cents) for cents in (7_500, 7_600, 50_001)]
    last, rest = await issue(world, "debit")
    await banking_days(world, 1)
    # The bank takes its duplicate back, gives one wrong amount, and loses two references.
    rows = (-7_100, again[1]), (7_601, rest[7_600].reference), (7_500, "?"), (50_001, "?")
    await imported(world, statement(world.today, *rows))
    lines = await world.operator.list("/v1/statement-lines", state="UNMATCHED")
    ids = {line["rest_cents"]: line["id"] for line in lines}
    assert ids.keys() == {1, 7_500, 50_001}
    path = "/v1/statement-lines/match"
    pairs = {
        cents: {"line_ids": [ids[cents]], "expected_ids": [rest[cents].reference], "reason": "Rang"}
        for cents in (7_500, 50_001)
    }
    assert await refused(world, path, **pairs[50_001]) == "BANK_FILE_NOT_CONFIRMED"
    (decided,) = (await world.operator.post(path, **pairs[7_500]))["lines"]
    await world.advance()
    states = [await merchant.state(bill) for bill in (kept, small, wrong, large)]
    assert states == ["COLLECTED", "COLLECTED", "COLLECTING", "COLLECTING"]
    attempts = [(await merchant.attempts(bill))[0] for bill in (small, wrong)]
    by_hand, differs = [(await evidence(world, each))[-1] for each in attempts]
    assert by_hand["source"] == "operator"
    assert by_hand["note"].startswith(f"{decided['decided_by']}: Rang")
    assert (differs["verdict"], differs["amount_cents"]) == ("mismatch", 7_601)
    await record(world, last, "confirm")
    await world.operator.post(path, **pairs[50_001])
    await world.advance()
    assert await world.violations() == []
