"""What a service makes of its provider profiles as it starts."""

import json

import pytest

from sparelane.provider.profiles import connect_providers
from sparelane.runtime.settings import Misconfigured
from sparelane_cli.stack.profiles import BANK_PROFILE, sandbox_profile, stripe_profile

SECRET = "sk_live_pasted"
SANDBOX, STRIPE = sandbox_profile("http://127.0.0.1:9"), stripe_profile("http://127.0.0.1:9")
LIVE_BANK = BANK_PROFILE | {"sandbox": False}


async def test_bad_profiles_are_explained_and_no_secret_is_shown(lab, monkeypatch, tmp_path):
    monkeypatch.setenv("SPARELANE_STRIPE_KEY", "sk_test_1")
    monkeypatch.setenv("SPARELANE_STRIPE_CONNECT_SECRET", "whsec_1")
    monkeypatch.setenv("PASTED", f"{SECRET}!")
    (lines := tmp_path / "lines").write_text(f"{SECRET}\nmore")
    sandbox = await lab.service("reconciler")
    real = await lab.service("reconciler", sandbox=False, clock=None)
    for service, given, cause in [
        (sandbox, f'{{"a": {SECRET}', "not JSON"),
        (sandbox, '{"a": {}, "a": {}}', "twice"),
        (sandbox, [], "one profile or more"),
        (sandbox, {SECRET: SANDBOX}, "name of profile 1"),
        (sandbox, {"a": SECRET}, "a needs a `provider`"),
        (sandbox, {"a": {"provider": ["stripe"]}}, "a needs a `provider`"),
        (sandbox, {"a": {"provider": "sandbox"}}, "a: url: Field required"),
        (sandbox, {"a": SANDBOX | {"url": "nowhere"}}, "a: url"),
        (sandbox, {"a": SANDBOX | {"key": SECRET}}, "a: key: Extra"),
        (sandbox, {"a": SANDBOX | {"api_key": SECRET}}, "api_key: a secret is given as env:"),
        (sandbox, {"a": SANDBOX | {"api_key": f"env:{SECRET}"}}, "not set"),
        (sandbox, {"a": SANDBOX | {"api_key": f"file:{tmp_path}/{SECRET}"}}, "cannot be read"),
        (sandbox, {"a": SANDBOX | {"api_key": f"file:{lines}"}}, "one line"),
        (sandbox, {"a": SANDBOX | {"webhook_secret": "env:PASTED"}}, "webhook_secret"),
        (sandbox, {"a": SANDBOX | {"calls_per_second": 0}}, "calls_per_second"),
        (sandbox, {"a": BANK_PROFILE | {"uses": ["card"]}}, "cannot do card"),
        (sandbox, {"a": LIVE_BANK}, "can move real money"),
        (real, {"a": SANDBOX}, "only pretends"),
        (real, {"a": LIVE_BANK, "b": STRIPE}, "Remove b"),
    ]:
        text = given if isinstance(given, str) else json.dumps(given)
        monkeypatch.setenv("SPARELANE_PROVIDERS", text)
        with pytest.raises(Misconfigured, match=cause) as raised:
            connect_providers(service)
        assert SECRET not in str(raised.value)

    for service, other in (sandbox, real), (real, sandbox):
        async with service.database.engine.begin() as db:
            with pytest.raises(Misconfigured, match="must stay"):
                await other.database.clock.start(db)


async def test_a_name_cannot_pass_to_another_provider(lab, monkeypatch):
    before = await lab.built("payouts")
    await before.on_start[0]()
    monkeypatch.setenv("SPARELANE_PROVIDERS", json.dumps({"sandbox": BANK_PROFILE}))
    after = await lab.built("payouts", database_url=before.settings.database_url)
    with pytest.raises(Misconfigured, match="was a test account at sandbox"):
        await after.on_start[0]()


async def test_a_replica_counts_those_of_its_own_service(lab):
    first = await lab.start(await lab.service("ledger"))
    await lab.start(await lab.service("bills"))
    same = {"database_url": first.settings.database_url, "listen": lab.free_address()}
    second = await lab.start(await lab.service("ledger", **same))
    assert second.session.count_replicas() == 2
