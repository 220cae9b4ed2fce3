import json
import re
import signal
import tempfile
from pathlib import Path

import httpx
import pytest
from command_line import SPARELANE, bill_file, sparelane, started
from processes import all_gone, family

from sparelane_cli.demo.script import made_up_month
from sparelane_cli.stack.ready import read_ready


@pytest.fixture
def scratch():
    """The demo's TMPDIR."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def card_fee(cents):
    return min(cents * 15 // 1000 + 20, cents)


async def read_until(stream, text):
    seen = ""
    while text not in seen:
        line = await stream.readline()
        assert line, seen
        seen += line.decode()
    return seen


@pytest.mark.slow
async def test_the_made_up_month_recovers_what_it_can_and_leaves_nothing_behind(scratch):
    ended = await sparelane("demo", TMPDIR=scratch)

    assert ended.status == 0, ended.stderr
    shown = dict(re.findall(r"^ *(\S.*?)  +(\S.*)$", ended.stdout, re.MULTILINE))
    month = made_up_month()
    tokens = [[token.split(":")[0] for _, token in payer.methods] for payer in month.payers]
    paid = [row for row, own in zip(month.bills, tokens, strict=True) if own != ["hard_decline"]]
    expected = {
        "Bills": len(tokens),
        "collected": len(paid),
        "failed": len(tokens) - len(paid),
        "by a backup method": sum(len(own) > 1 for own in tokens),
        "on a retry": tokens.count(["insufficient_funds_once"]),
        "after a lost answer": tokens.count(["timeout_no_webhook"]),
        "Collected": sum(row["amount_cents"] for row in paid),
    }
    figures = {label: int(re.sub(r"\D", "", text) or 0) for label, text in shown.items()}
    assert all(expected.values())
    assert figures.items() >= expected.items()
    payouts = re.search(r"Paid out in (\d+) payouts", ended.stdout)
    assert figures[payouts[0]] == figures["Collected"] - figures["Provider's fees"]
    assert shown["Payouts reconciled"] == f"{payouts[1]} of {payouts[1]}"
    assert (shown["Open cases"], shown["Audit"]) == ("0", "clean")
    assert list(scratch.iterdir()) == []


@pytest.mark.slow
async def test_a_file_is_paid_out_and_its_stack_kept_until_interrupted(tmp_path, scratch):
    file = bill_file(
        tmp_path,
        'A-1,Customer 1,"$1,234.50",24/12/2019',
        "A-2,Customer 2,80.00,2045-12-27",
        "A-3,Customer 1,0.05,2020-01-06",
        "A-4,Customer 3,[red]free\x1b[2J,2020-01-06",
        "A-2,Customer 2,950.00,2019-12-30,2",
        "A-1,Customer 1,99.00,24/12/2019",
    )
    amounts = [123_450, 95_000, 5]
    command = *SPARELANE, "demo", "--bills", file, "--keep", "--json"
    async with started(*command, TMPDIR=scratch) as process:
        told = await read_until(process.stderr, "Try: ")
        summary = json.loads(await process.stdout.readline())
        expected = {
            "bills": 3,
            "collected": 3,
            "collected_cents": sum(amounts),
            "paid_out_cents": sum(cents - card_fee(cents) for cents in amounts),
            "violations": 0,
            "rejected": 2,
        }
        assert summary.items() >= expected.items()
        assert re.findall(r"^Row (\d+):", told, re.MULTILINE) == ["5", "7"]
        assert r"[red]free\x1b[2J" in told

        ready = read_ready(Path(re.search(r"Data +(.+)", told)[1]))
        headers = {"Authorization": f"Bearer {re.search(r'Merchant key +(.+)', told)[1]}"}
        async with httpx.AsyncClient(trust_env=False) as http:
            bills = await http.get(f"{ready.gateway}/v1/bills", headers=headers)
            for place, title in ("Dashboard", "<h1>Overview"), ("Payer's page", "Demo merchant"):
                page = await http.get(re.search(rf"{place} +(.+)", told)[1], follow_redirects=True)
                assert title in page.text
            again = await sparelane("sign-in", "--data", re.search(r"Data +(.+)", told)[1])
            for link in re.search(r"Console +(.+)", told)[1], again.stdout.strip():
                page = await http.get(link, follow_redirects=True)
                assert (page.status_code, page.url.path[:8]) == (200, "/console")
                assert "Unknown outcome" in page.text
        assert [bill["collected_cents"] for bill in bills.json()["data"]] == amounts

        running = family([process.pid])
        process.send_signal(signal.SIGINT)
        assert await process.stdout.read() == b""
        assert await process.wait() == 0
    assert all_gone(running)
    assert list(scratch.iterdir()) == []


@pytest.mark.slow
async def test_an_interrupted_demo_fails_and_leaves_nothing_behind(scratch):
    async with started(*SPARELANE, "demo", "--json", TMPDIR=scratch) as process:
        await read_until(process.stderr, "Running the clock")
        running = family([process.pid])
        process.terminate()
        stdout, stderr = await process.communicate()
    assert process.returncode != 0
    assert stdout == b""
    assert b"Traceback" not in stderr
    assert all_gone(running)
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([], "has a header and no bills"),
        (["A-1,Customer 1,-5.00,2027-03-01"], "Row 2: amount '-5.00' is negative"),
    ],
)
async def test_a_useless_file_fails_before_a_stack_starts(tmp_path, rows, cause):
    ended = await sparelane("demo", "--bills", bill_file(tmp_path, *rows), "--json")

    assert (ended.status, ended.stdout) == (1, "")
    assert cause in ended.stderr
    assert "Starting" not in ended.stderr
