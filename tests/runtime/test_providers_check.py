"""`providers check`, against each of the sandbox's wires."""

import asyncio
import json
import os
from datetime import timedelta

import httpx
import pytest
from command_line import sparelane
from samples import NOW

from sparelane_cli.errors import Failure
from sparelane_cli.providers import steps
from sparelane_cli.providers.run import Wanted, run_check
from sparelane_cli.stack.profiles import make_profiles


class Desk:
    """The sandbox, and someone who saves a method at each link that the check prints."""

    def __init__(self, sandbox, port, state):
        self.sandbox, self.token, self.saves = sandbox, "ok", []
        self.wanted = Wanted(None, None, port, 60, state, resume=False)

    def say(self, text):
        async def save(url):
            async with httpx.AsyncClient(trust_env=False) as http:
                assert (await http.post(url, data={"token": self.token})).status_code < 400

        if text.startswith("Save") and self.token:
            self.saves.append(asyncio.create_task(save(text.split()[-1])))

    async def check(self, profile, **wanted):
        report = await run_check(self.wanted._replace(profile=profile, **wanted))
        await asyncio.gather(*self.saves)
        return report.result, [step.result for step in report.steps]

    async def pass_days(self, days):
        async with self.sandbox.database.begin() as db:
            await self.sandbox.database.clock.advance(db, NOW + timedelta(days=days))
        self.sandbox.session.wake("payments.due_at", "webhooks.due_at")


@pytest.fixture
async def desk(lab, monkeypatch, tmp_path):
    url, listener = f"http://{os.environ['SPARELANE_HTTP_LISTEN']}", lab.free_address()
    for name, value in {
        "PROVIDER_URL": url,
        "PUBLIC_URL": f"http://{listener}",
        "STRIPE_KEY": f"sk_test_{os.environ['SPARELANE_PROVIDER_KEY']}",
        "STRIPE_CONNECT_SECRET": "whsec_other",
        "PROVIDERS": json.dumps(make_profiles(["sandbox", "stripe", "gocardless"], url, {})),
    }.items():
        monkeypatch.setenv(f"SPARELANE_{name}", value)
    sandbox = await lab.start(await lab.built("sandbox"))
    desk = Desk(sandbox, int(listener.rpartition(":")[2]), tmp_path / "check.json")
    monkeypatch.setattr(steps, "say", desk.say)
    return desk


async def test_every_step_works_on_each_wire_and_a_debit_is_finished_later(desk):
    for profile in "sandbox", "stripe", "gocardless":
        assert await desk.check(profile) == ("works", ["works"] * 5), profile
    assert not desk.wanted.state.exists()

    result, results = await desk.check("gocardless", rail="becs")
    assert (result, results[:4]) == ("pending", ["works", "works", "pending", "skipped"])
    await desk.pass_days(7)
    assert await desk.check(None, resume=True) == ("works", ["works"] * 5)


async def test_it_says_what_does_not_work(lab, desk, monkeypatch):
    elsewhere = int(lab.free_address().rpartition(":")[2])
    desk.token = ""
    assert await desk.check("sandbox", wait_seconds=1) == ("pending", ["pending", *["skipped"] * 4])
    desk.token = "ok"
    assert await desk.check("sandbox", resume=True, port=None) == (
        "works",
        [*["works"] * 4, "skipped"],
    )
    desk.token = "hard_decline"
    assert await desk.check("sandbox") == ("failed", ["works", "failed", *["skipped"] * 3])
    desk.token = "ok"
    unheard = await desk.check("sandbox", port=elsewhere, wait_seconds=3)
    assert unheard == ("failed", [*["works"] * 4, "failed"])

    for profile, cause in (None, "Name one of"), ("bank", "no page"):
        with pytest.raises(Failure, match=cause):
            await desk.check(profile)
    monkeypatch.setenv("SPARELANE_STRIPE_KEY", "sk_live_1")
    with pytest.raises(Failure, match="real money"):
        await desk.check("stripe")


async def test_the_command_needs_only_the_profiles(lab, tmp_path):
    given = make_profiles(["sandbox"], f"http://{lab.free_address()}", {})
    secrets = {"SPARELANE_PROVIDER_KEY": "key", "SPARELANE_WEBHOOK_SECRET": "whsec_c2VjcmV0"}
    command = "providers", "check", "sandbox", "--json"
    ended = await sparelane(
        *command, cwd=tmp_path, SPARELANE_PROVIDERS=json.dumps(given), **secrets
    )
    assert (ended.status, ended.json["steps"][0]["result"]) == (1, "failed")
