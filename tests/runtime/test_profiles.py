"""What a service makes of its provider profiles as it starts."""

import asyncio
import json
from datetime import timedelta
from functools import partial

import pytest
from samples import NOW

from sparelane.attempts.v1.mandates_pb2 import CreateMandateRequest, UpdateMandateRequest
from sparelane.provider.bank_accounts import Vault
from sparelane.provider.profiles import connect_providers
from sparelane.runtime.auth import ROOT
from sparelane.runtime.settings import Misconfigured
from sparelane.runtime.writes import Command
from sparelane_attempts import mandates
from sparelane_attempts.tokens import Tokens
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
        async with service.database.begin() as db:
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


async def test_a_token_is_one_merchants_however_it_is_spelt_or_raced_for(lab, monkeypatch):
    monkeypatch.setenv("SPARELANE_STRIPE_KEY", "sk_test_1")
    monkeypatch.setenv("SPARELANE_STRIPE_CONNECT_SECRET", "whsec_1")
    profiles = {"a": STRIPE, "b": STRIPE, "bank": BANK_PROFILE}
    monkeypatch.setenv("SPARELANE_PROVIDERS", json.dumps(profiles))
    service = await lab.service("attempts")
    providers, vault = connect_providers(service), Vault(service)
    tokens, consent = Tokens(providers, sandbox=False), {"accepted_at": NOW, "evidence": "form"}

    def write(handler, *requests):
        commands = [Command(request, "", ROOT) for request in requests]
        return service.database.transact(lambda tx: handler(tx, commands))

    def asked(merchant_id, **method):
        return CreateMandateRequest(
            merchant_id=merchant_id,
            customer_reference="1",
            max_amount_cents=100,
            consent=consent,
            methods=[{"rail": "becs", **method}],
        )

    def codes(results):
        return [getattr(each, "code", "") for each in results]

    create, taken = (
        partial(mandates.create_mandates, providers, vault, tokens),
        "TOKEN_NOT_AVAILABLE",
    )
    account = {"provider": "bank", "bank_account": {"bsb": "062000", "number": "1234", "name": "A"}}
    first = await write(
        create,
        asked("mer_1", token="pm_1/cus_1"),
        asked("mer_2", token="pm_1"),
        asked("mer_1", **account),
        asked("mer_2", **account),
    )
    assert codes(first) == ["", taken, "", ""]
    assert "mer_1" not in str(first[1])
    again = (asked(each, token="pm_1/cus_1/", provider="b") for each in ("mer_1", "mer_2"))
    assert codes(await write(create, *again)) == ["", taken]

    update = partial(mandates.change_mandates, partial(mandates.update, providers, vault), tokens)
    methods = [{"rail": "becs", "token": "pm_1/cus_1"}]
    consent = {"accepted_at": NOW + timedelta(hours=1), "evidence": "a later form"}
    swap = UpdateMandateRequest(
        id=first[3].mandate.id, merchant_id="mer_2", methods=methods, consent=consent
    )
    assert codes(await write(update, swap)) == [taken]

    raced = await asyncio.gather(
        *(write(create, asked(f"mer_{n}", token="pm_2")) for n in range(4))
    )
    assert sorted(codes(each for (each,) in raced)) == ["", taken, taken, taken]
