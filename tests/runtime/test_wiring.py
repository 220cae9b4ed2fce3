import sys

import pytest
import sqlalchemy as sa
from manifests import DEPLOYED, K8S

from sparelane.runtime.catalogue import TYPES
from sparelane.runtime.consumer import ANY_TYPE
from sparelane.runtime.contracts import EVERYONE, RPCS
from sparelane.runtime.migrate import migrate
from sparelane.runtime.permissions import READS
from sparelane.runtime.status import serve_runtime
from sparelane.runtime.tables import Table
from sparelane_cli.secrets import read_env
from sparelane_cli.stack.names import SERVICES


def tables_of(name):
    packages = [f"sparelane_{name}", "sparelane.runtime"]
    packages += ["sparelane.provider"] * (name in ("attempts", "payouts"))
    modules = [module for path, module in sys.modules.items() if path.startswith(tuple(packages))]
    return {value for m in modules for value in vars(m).values() if isinstance(value, Table)}


@pytest.mark.parametrize("name", SERVICES)
async def test_a_service_serves_its_contract_from_the_tables_that_it_migrates(lab, name):
    service = await lab.built(name)
    serve_runtime(service)
    assert set(service.handlers) == {rpc for rpc in RPCS if rpc.owner in (name, EVERYONE)}
    assert {each.producer for each in service.consumers} == set(READS[name])
    # A handler would wait for ever for a type that is misspelt, or is only the start of one.
    taken = {each for consumer in service.consumers for each in consumer.types}
    assert taken.union(*service.redo.handlers, *service.redo.after_inputs) - TYPES <= {ANY_TYPE}

    await migrate(name, service.settings.database_url.get_secret_value())
    stored = sa.MetaData()
    async with service.database.engine.connect() as db:
        await db.run_sync(stored.reflect)

    def shape(table):
        types = {c: c.type.compile(db.dialect).removesuffix(' COLLATE "C"') for c in table.c}
        return {c.name: (kind, c.nullable) for c, kind in types.items()}

    tables = tables_of(name)
    assert len(tables) > 3
    assert {t.name: shape(t.sql) for t in tables} == {
        t.name: shape(stored.tables[t.name]) for t in tables
    }


async def test_each_service_takes_the_production_overlays_own_settings(lab, monkeypatch):
    """tests/production puts the sandbox in their place. Here nothing is started."""
    secrets = {"STRIPE_KEY": "sk_live_unused", "STRIPE_WEBHOOK_SECRET": "whsec_unused"}
    for name, value in (read_env(K8S / "production/shared/settings.env") | secrets).items():
        monkeypatch.setenv(name, value)
    for name in "PROVIDER_URL", "PROVIDER_KEY", "WEBHOOK_SECRET":
        monkeypatch.delenv(f"SPARELANE_{name}")
    for name in DEPLOYED:
        assert (await lab.built(name, sandbox=False, clock=None)).handlers


def test_every_call_names_who_may_make_it():
    assert [rpc.path for rpc in RPCS if not rpc.roles] == []
