"""One data folder, started again with other profiles."""

import pytest
from servers import fresh_servers
from world import Merchant, mandate_terms, pick, run_world


async def open_cases(world, kind):
    cases = await world.operator.list("/v1/cases", state="OPEN")
    return [case["detail"] for case in cases if case["kind"] == kind]


async def bills_at(merchant, provider, count, due_days):
    bills = []
    for number in range(count):
        terms = mandate_terms(customer := await merchant.customer())
        terms["methods"] = [{"rail": "card", "token": f"ok:{number}", "provider": provider}]
        await merchant.post("/v1/mandates", **terms)
        due_date = merchant.world.day(due_days)
        bills.append(
            await merchant.post("/v1/bills", **merchant.terms(customer, due_date=due_date))
        )
    return bills


@pytest.mark.slow
async def test_a_removed_profile_loses_nothing_and_a_slow_one_is_warned_of(tmp_path):
    async with fresh_servers() as servers:
        # It can send two charges in a bill's window.
        profiles = {"second": {}, "slow": {"calls_per_second": 8e-6}}
        async with run_world(data=tmp_path, servers=servers, profiles=profiles) as world:
            merchant = await world.merchant()
            created = {"id": merchant.id, "api_key": merchant.key}
            (waiting,) = await bills_at(merchant, "second", 1, due_days=5)
            slow = await bills_at(merchant, "slow", 3, due_days=30)
            await world.advance(minutes=10)
            (warning,) = await open_cases(world, "RUN_TOO_LARGE")
            assert "about 1 would reach slow late" in warning
            await merchant.cancel(slow[0])
            await world.advance(hours=1)
            assert await open_cases(world, "RUN_TOO_LARGE") == []

        without = {"slow": profiles["slow"]}
        async with run_world(data=tmp_path, servers=servers, profiles=without) as world:
            await world.advance(days=2)
            (missing,) = await open_cases(world, "PROVIDER_MISSING")
            assert missing.startswith("Put second back")
            assert pick(await Merchant(world, created).attempts(waiting), "state") == ["CREATED"]

        async with run_world(data=tmp_path, servers=servers, profiles=profiles) as world:
            await world.advance(days=2)
            assert await world.charges(waiting) == [("succeeded", 10_000)]
            assert await open_cases(world, "PROVIDER_MISSING") == []
            assert await world.violations() == []
