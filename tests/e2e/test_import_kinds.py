"""Moving in and the bill run, through the import commands."""

import asyncio
import os
import pty
from asyncio.subprocess import DEVNULL
from contextlib import suppress

import pytest
from command_line import SPARELANE, bill_file, sparelane
from world import pick

from sparelane.batches import BATCH_SIZE
from sparelane.importing.kinds import Bills, Customers, Mandates
from sparelane_cli import rest
from sparelane_cli.importing.engine import import_file


@pytest.fixture
async def api(world, merchant):
    async with rest.connect(world.stack.ready.gateway, merchant.key) as api:
        yield api


@pytest.fixture
def run(world, merchant):
    def run(kind, file, *options):
        where = "--data", world.stack.data, "--key", merchant.key
        return sparelane(kind, "import", file, *where, "--json", *options)

    return run


@pytest.fixture
def write(tmp_path):
    def write(*lines):
        (tmp_path / "in.csv").write_text("\n".join(lines))
        return tmp_path / "in.csv"

    return write


def changes(imported):
    return imported.created, imported.amended, imported.unchanged, imported.rejected


async def test_a_run_is_checked_drafted_corrected_and_paid(world, merchant, run, write, tmp_path):
    due = world.day(10)
    assert (await run("customers", write("Reference,Name", "C1,Customer 1"))).status == 0
    file = write(
        "Invoice No;Account;Amount;Due date",
        f"A-1;C1;$1,000.00;{due}",
        f"-17;C2;20.00;{due}",
        f"A-3;C1;5.00 CR;{due}",
        "Total;;1015.00;",
    )
    columns = "--column", "external_id=Invoice No", "--column", "customer_reference=Account"

    wrong = await run("bills", file, *columns, "--expect-total", "1020")
    assert (wrong.status, wrong.stdout) == (1, "")
    assert "come to $1,015.00" in wrong.stderr
    dry = await run("bills", file, *columns, "--dry-run", "--rejects", tmp_path / "dry.csv")
    assert await merchant.list("/v1/bills") == []

    real = await run("bills", file, *columns, "--draft", "--expect-count", "3")
    expected = {"created": 1, "rejected": 1, "skipped": 1, "skipped_cents": -500}
    assert dry.json.items() >= expected.items()
    assert real.json.items() >= (expected | {"drafts": 1}).items()

    await merchant.post("/v1/customers", reference="C2", name="Customer 2")
    assert (await run("bills", real.json["rejects_file"], *columns)).status == 0

    paid = write("external_id,amount,reference", "-17,5.00,R1", "-17,5.00,R1", "A-9,1.00,R2")
    for _ in range(2):
        ended = await run("payments", paid)
        assert pick([ended.json], "accepted_cents", "repeated", "rejected") == [(500, 1, 1)]
    assert pick(await merchant.list("/v1/bills"), "external_id", "state", "outstanding_cents") == [
        ("A-1", "DRAFT", 100_000),
        ("-17", "RECEIVED", 1500),
    ]


async def test_rows_for_one_bill_agree_across_batches(world, merchant, api, tmp_path):
    customer, due = await merchant.customer(), world.day(10)

    def spread(*pairs):
        """Each pair's rows fall in different batches."""
        first, second = (
            [f"{id},{customer},{d},{due},{v}" for id, d, v in s] for s in zip(*pairs, strict=True)
        )
        return bill_file(tmp_path, *first, *["Z,C,0,"] * BATCH_SIZE, *second)

    async def stored():
        return pick(await merchant.list("/v1/bills"), "amount_cents", "version")

    file = spread([("A", 1, 1), ("A", 2, 2)], [("B", 4, 2), ("B", 3, 1)])
    for kind in Bills(dry_run=True), Bills():
        assert changes(await import_file(api, kind, file)) == (2, 1, 1, 0)
    for kind in Bills(dry_run=True), Bills():
        assert changes(await import_file(api, kind, file)) == (0, 0, 4, 0)
    assert await stored() == [(200, 2), (400, 2)]

    file = spread([("A", 5, ""), ("A", 6, "")], [("B", 4, ""), ("B", 4, "")])
    for dry_run, expected in (True, (0, 1, 1, 1)), (False, (0, 1, 1, 1)), (False, (0, 0, 2, 1)):
        imported = await import_file(api, Bills(amend=True, dry_run=dry_run), file)
        assert (changes(imported), imported.repeated) == (expected, 1)
        assert imported.rejections[0].row == BATCH_SIZE + 4
        assert "'A' is also in row 2" in imported.rejections[0].reason
    assert await stored() == [(500, 3), (400, 2)]


async def test_customers_change_only_with_amend(merchant, api, write):
    async def stored():
        return sorted(pick(await merchant.list("/v1/customers"), "name", "email"))

    file = write("reference,name,email", "1,One,a@example.com", "2,Two,b@example.com")
    await import_file(api, Customers(), file)

    file = write("reference,name", "1,One", "2,Second")
    (refused,) = (await import_file(api, Customers(), file)).rejections
    assert (refused.row, "--amend" in refused.reason) == (3, True)
    for amended in 1, 0:
        imported = await import_file(api, Customers(amend=True), file)
        assert (imported.accepted, imported.amended) == (2, amended)
    assert await stored() == [("One", "a@example.com"), ("Second", "b@example.com")]

    await import_file(api, Customers(amend=True), write("reference,name,email", "1,One,"))
    assert (await stored())[0] == ("One", "")


async def test_mandates_keep_their_consent_references_and_state(merchant, api, run, write):
    customer = await merchant.customer()
    states = "Active", "pending", "suspended", "cancelled", "expired"
    file = write(
        "customer_reference,max_amount,rail,token,consent_date,consent_evidence,state,expires_at,"
        "mandate_id,backup_rail,backup_token,max_monthly,provider_reference,"
        "provider_customer_reference,days_before_due,days_after_due",
        f"{customer},500,BECS,ok:a,25/03/2021 14:30,Form 1,,30/06/2030,M-1,card,ok:b,900,md,cu,5,0",
        *(f"{customer},50,card,ok:{state},4/3/2021,Form 2,{state}" for state in states),
        f"{customer},50,card,ok:old,4/3/2021,Form 3,expired,1/1/2025",
    )
    assert changes(await import_file(api, Mandates(dry_run=True), file)) == (7, 0, 0, 0)
    assert await merchant.list("/v1/mandates") == []

    assert (await run("mandates", file)).json["created"] == 7
    full, *others = before = await merchant.list("/v1/mandates")
    expected = {
        "external_id": "M-1",
        "max_amount_cents": 50_000,
        "max_monthly_cents": 90_000,
        "consent": {"accepted_at": "2021-03-25T03:30:00Z", "evidence": "Form 1"},
        "expires_at": "2030-06-30T14:00:00Z",
        "provider_reference": "md",
        "provider_customer_reference": "cu",
        "days_before_due": 5,
        "days_after_due": 0,
    }
    assert {name: full[name] for name in expected} == expected
    assert pick(full["methods"], "rail") == ["becs", "card"]
    assert " ".join(pick(others, "state")) == "ACTIVE PENDING SUSPENDED REVOKED REVOKED EXPIRED"

    assert changes(await import_file(api, Mandates(), file)) == (0, 0, 7, 0)
    assert await merchant.list("/v1/mandates") == before


async def test_a_mandate_begins_in_its_rows_state_and_follows_later_files(
    world, merchant, api, write
):
    customer = await merchant.customer()

    async def states_after(*states):
        file = write(
            "customer_reference,max_amount,rail,token,consent_date,consent_evidence,state",
            *(f"{customer},50,card,ok:{n},4/3/2021,Form,{state}" for n, state in enumerate(states)),
        )
        imported = await import_file(api, Mandates(), file)
        return changes(imported), " ".join(pick(await merchant.list("/v1/mandates"), "state"))

    first = await states_after("cancelled", "suspended", "pending", "pending", "pending")
    assert first == ((5, 0, 0, 0), "REVOKED SUSPENDED PENDING PENDING PENDING")
    await world.advance()
    events = pick(await merchant.list("/v1/events"), "type")
    assert [each for each in events if each.startswith("mandate.")] == ["mandate.created"] * 5

    later = await states_after("active", "active", "active", "cancelled", "")
    assert later == ((0, 2, 3, 0), "REVOKED SUSPENDED ACTIVE REVOKED PENDING")


async def test_a_live_bill_corrected_to_nothing_is_rejected(world, merchant, api, run, write):
    bill = await merchant.bill("ok", external_id="A")
    header, rest = "external_id,amount,customer_reference,due_date", f"C,{world.day(10)}"
    file = write(header, f"A,0,{rest}", f"B,-5,{rest}")

    ended = await run("bills", file, "--amend")
    assert (ended.status, ended.json["rejected"], ended.json["skipped"]) == (1, 1, 1)
    assert f"cancel the bill ({bill['id']})" in file.with_suffix(".rejects.csv").read_text()

    file = write(f"{header},version", f"A,0,{rest},1", f"A,5 CR,{rest},2")
    assert [each.row for each in (await import_file(api, Bills(), file)).rejections] == [3]
    await merchant.post(f"/v1/bills/{bill['id']}/cancel")
    assert (await import_file(api, Bills(), file)).skipped == 2


async def test_a_terminal_sees_progress_and_users_text_as_it_is(world, merchant, write):
    file = write("reference,name,email", "1,One,", "2,Two,[/bold]")
    ours, theirs = pty.openpty()
    where = "--data", world.stack.data, "--key", merchant.key
    process = await asyncio.create_subprocess_exec(
        *SPARELANE,
        "customers",
        "import",
        file,
        *where,
        stdout=DEVNULL,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(theirs)

    def watch():
        shown = b""
        # Linux ends a terminal with an error, and macOS with an empty read.
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while more := terminal.read(4096):
                shown += more
        return shown.decode()

    shown = await asyncio.to_thread(watch)
    assert await process.wait() == 1
    assert all(text in shown for text in ("Sending", "2/2", "Row 3: email '[/bold]'"))
