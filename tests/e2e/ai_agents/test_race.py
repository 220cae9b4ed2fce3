import asyncio
import os
import signal

import httpx
import pytest
from agents import delegate, pinned
from processes import until
from world import pick, run_world

# Killed at these answers, while the first charges are being made.
VICTIMS = {60: "attempts-2", 100: "bills"}
WAITING = """SELECT count(DISTINCT pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE NOT granted AND datname = current_database()"""


@pytest.fixture(scope="module")
async def module_world():
    async with run_world(replicas=2) as world:
        yield world


async def test_200_proposals_at_once_never_exceed_one_budget_through_crashes(world, merchant):
    agent = await delegate(merchant, "ok", budget_cents=750_000)
    terms = [merchant.terms(agent.customer, due_date=world.day(60)) for _ in range(200)]
    bills = await merchant.batch("bills", terms)
    pids, answers, killed = world.stack.ready.pids, [], {}

    async def propose(http, bill):
        headers = {"Authorization": f"Bearer {agent.key}", "Idempotency-Key": bill["id"]}
        while True:
            answer = await http.post("/v1/proposals", json=pinned(bill), headers=headers)
            if answer.status_code not in (429, 503):
                break
        answers.append(answer.json())
        if name := VICTIMS.get(len(answers)):
            os.kill(killed.setdefault(name, pids[name]), signal.SIGKILL)

    gateway, all_at_once = world.stack.ready.gateway, httpx.Limits(max_connections=None)
    http = httpx.AsyncClient(base_url=gateway, limits=all_at_once, timeout=120, trust_env=False)
    async with http, world.database("attempts") as db, world.database("attempts") as watcher:
        # Both replicas are in the middle of a batch for this budget when one of them dies.
        async with db.transaction():
            await db.execute("SELECT FROM agents FOR UPDATE")
            proposing = asyncio.gather(*(propose(http, bill) for bill in bills))
            async with asyncio.timeout(60):
                while await watcher.fetchval(WAITING) < 2:  # noqa: ASYNC110 - a lock sends no event
                    await asyncio.sleep(0.02)
            os.kill(killed.setdefault("attempts", pids["attempts"]), signal.SIGKILL)
        await proposing
    await until(lambda: all(world.stack.ready.pids[name] != pid for name, pid in killed.items()))
    await world.advance(days=7)

    granted = [each for each in answers if each["authorization"] == "AUTHORIZED"]
    assert len(granted) == 75
    assert pick(answers, "reason").count("OVER_BUDGET") == 125
    assert sorted(pick(await agent.list("/v1/proposals"), "id")) == sorted(pick(answers, "id"))
    charges = await world.books("charges", merchant_id=merchant.id)
    taken = [each["bill_id"] for each in charges if each["status"] == "succeeded"]
    assert len(taken) == len(set(taken)) > 0
    assert set(taken) <= set(pick(granted, "bill_id"))
    assert await agent.budget() == (0, 10_000 * len(taken))
