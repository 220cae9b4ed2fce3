"""`audit`, `status` and `trace`, run as a person would run them."""

import asyncio
import json
import os
import signal
from contextlib import contextmanager
from datetime import datetime

import command_line
import pytest

# Rich markup, a colour, a new window title, a line of its own, and a right-to-left override.
HOSTILE = "[bold]x[/oops]\x1b[31m\x1b]0;hi\x07\nfake\x9b\u202e"


@pytest.fixture
def sparelane(world):
    return lambda *args: command_line.sparelane(*args, "--data", world.stack.data)


@contextmanager
def hung(world, service):
    """The supervisor would restart a process that was killed."""
    pid = world.stack.ready.pids[service]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.fixture(scope="module")
async def paid(module_world):
    """A bill whose backup card paid, with the ids that lead to it."""
    merchant = await module_world.merchant()
    bill = await merchant.bill("hard_decline", "ok", amount_cents=12_345, external_id=HOSTILE)
    await module_world.advance(days=14)
    attempt = (await merchant.attempts(bill))[-1]
    (payout,) = await merchant.list("/v1/payouts")
    return {
        **bill,
        "attempt_id": attempt["id"],
        "provider_reference": attempt["provider_reference"],
        "payout_id": payout["id"],
    }


@pytest.mark.parametrize("command", [["audit"], ["status"], ["trace", "x"]], ids=lambda c: c[0])
async def test_a_command_says_when_no_stack_is_running(tmp_path, command):
    code, out, err = await command_line.sparelane(*command, "--json", "--data", tmp_path)

    assert (code, out) == (1, "")
    assert err.startswith(f"No stack is running in {tmp_path}.")


async def test_audit_passes_a_sound_stack(sparelane, paid):
    assert await sparelane("audit") == (0, "Promises 1 to 5 hold.\n", "")
    code, out, _ = await sparelane("audit", "--json")
    assert (code, json.loads(out)) == (0, {"violations": []})


async def test_audit_fails_and_names_a_violation(world, sparelane):
    async with world.database("ledger") as db:
        await db.execute("ALTER TABLE entries DISABLE TRIGGER append_only")
        try:
            text, as_json = await sparelane("audit"), await sparelane("audit", "--json")
        finally:
            await db.execute("ALTER TABLE entries ENABLE TRIGGER append_only")

    detail = "ledger: The database would let entries be changed."
    assert text == (1, f"Promise 4: HISTORY_UNGUARDED entries\n  {detail}\n1 violation.\n", "")
    violation = {"promise": 4, "code": "HISTORY_UNGUARDED", "about_id": "entries", "detail": detail}
    assert (as_json.status, json.loads(as_json.stdout)) == (1, {"violations": [violation]})


async def test_a_service_that_is_down_is_named(world, sparelane, paid):
    with hung(world, "notifier"):
        text, as_json, audit = await asyncio.gather(
            sparelane("status"), sparelane("status", "--json"), sparelane("audit", "--wait", "1")
        )

    assert (text.status, as_json.status, audit.status) == (1, 1, 1)
    assert ["notifier", "down", *"------"] in map(str.split, text.stdout.splitlines())
    assert text.stderr.startswith("Down: notifier.")
    assert [s["service"] for s in json.loads(as_json.stdout)["services"] if not s["up"]] == [
        "notifier"
    ]
    assert audit.stderr == "The stack is not at rest after 1 s: notifier is down.\n"


async def test_audit_names_a_service_that_is_behind(world, merchant, sparelane):
    await world.advance()
    async with world.database("notifier") as db, db.transaction():
        await db.execute("LOCK notices")
        await merchant.bill("ok")
        audit, status = await asyncio.gather(
            sparelane("audit", "--wait", "1"), sparelane("status", "--json")
        )

    assert audit.status == 1
    assert "events to apply" in audit.stderr.partition("notifier has ")[2]
    assert {s["service"]: s["lag"] for s in json.loads(status.stdout)["services"]}["notifier"] > 0


@pytest.mark.slow
async def test_status_shows_an_open_breaker_and_the_oldest_uncertain_payment(
    world, merchant, sparelane
):
    lost = await merchant.bill("unknown_forever")
    await world.advance(lost["collect_at"])
    queued = await merchant.bills([["ok"]] * 20)
    async with world.controlled(outage=True):
        await world.advance(queued[0]["collect_at"])
        text, as_json = await sparelane("status"), await sparelane("status", "--json")

    assert (text.status, as_json.status) == (0, 0)
    services = {each["service"]: each for each in json.loads(as_json.stdout)["services"]}
    assert list(services) == list(world.stack.ready.grpc)
    attempts = services["attempts"]
    assert (attempts["lag"], attempts["parked_events"], attempts["calls_in_flight"]) == (0, 0, 0)
    when = datetime.fromisoformat
    assert when(attempts["oldest_uncertain_at"]) == when(lost["collect_at"])
    assert when(attempts["next_timer_at"]) >= when(attempts["breaker_retry_at"]) > world.now
    (row,) = (line for line in text.stdout.splitlines() if line.startswith("attempts"))
    assert "at rest" in row
    assert "open until" in row


@pytest.mark.parametrize(
    "field",
    [
        "id",
        "external_id",
        "customer_reference",
        "customer_id",
        "attempt_id",
        "provider_reference",
        "payout_id",
    ],
)
async def test_trace_finds_a_bill_by_any_id(sparelane, paid, field):
    code, out, _ = await sparelane("trace", paid[field], "--json")

    timeline = json.loads(out)["timelines"][-1]
    assert (code, timeline["subject_id"], timeline["external_id"]) == (0, paid["id"], HOSTILE)
    amounts = {entry["type"]: entry["amount_cents"] for entry in timeline["data"]}
    assert amounts["bill.collected"] == 12_345
    assert out.isascii()


async def test_trace_tells_the_story_in_sydney_time_and_dollars(sparelane, paid):
    code, out, _ = await sparelane("trace", paid["id"])

    title, _, first, *rest = out.splitlines()
    escaped = r"[bold]x[/oops]\x1b[31m\x1b]0;hi\x07\nfake\x9b\u202e"
    assert (code, title) == (0, f"Bill {escaped} ({paid['id']})")
    assert first.split()[3:7] == ["AEDT", "bills", "bill.received", "$123.45"]
    story = ["attempt.declined", "attempt.succeeded", "collection.eligible", "payout.reconciled"]
    assert [word for word in " ".join(rest).split() if word in story] == story


@pytest.mark.parametrize(
    ("reference", "cause"),
    [("nobody\x1b[2J", "There is no payment"), (b"\xff", "There is no payment"), ("", "reference")],
)
async def test_trace_says_when_nothing_matches(sparelane, reference, cause):
    code, out, err = await sparelane("trace", reference, "--json")

    assert (code, out) == (1, "")
    assert err.startswith(cause)
    assert err.strip().isprintable()
