import asyncio
import re
from contextlib import suppress

import nats
import pytest
from manifests import K8S
from processes import until

from sparelane.core.v1.core_pb2 import SERVICE, LogEntry
from sparelane.core.v1.runtime_pb2 import ReadEventsRequest, StatusRequest, StatusResponse
from sparelane.ledger.v1.ledger_pb2 import ReserveRequest, ReserveResponse
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client
from sparelane.runtime.contracts import RPCS
from sparelane.runtime.permissions import Undeclared, inbox, nats_users_conf
from sparelane.runtime.settings import Misconfigured
from sparelane_cli.stack.keys import digest
from sparelane_cli.stack.names import SERVICES
from sparelane_cli.stack.nats import url_of


def test_a_call_that_is_open_to_services_names_them():
    unnamed = [rpc.path for rpc in RPCS if SERVICE in rpc.roles and not rpc.callers]
    assert unnamed == [], 'In place of `roles = SERVICE`, write `callers = "NAME"`.'
    assert {name for rpc in RPCS for name in rpc.callers} <= {"*", *SERVICES}


def test_the_manifests_give_nats_these_permissions():
    assert (K8S / "base/shared/nats-users.conf").read_text() == nats_users_conf()


def client_with(lab, key):
    lab.exits.push_async_callback((client := Client(lab.peers, key)).close)
    return client


async def test_a_service_may_make_only_its_own_calls_and_read_only_its_own_logs(lab):
    ledger = await lab.service("ledger")

    async def reserve(request):
        return ReserveResponse()

    ledger.answer(ReserveRequest, reserve)
    await lab.start(ledger)
    reserved, read = set(), set()
    for name in SERVICES:
        client = client_with(lab, lab.keys.service_key(name))
        with suppress(Refusal):
            await client.call(ReserveRequest(), ReserveResponse)
            reserved.add(name)
        with suppress(Refusal):
            await anext(client.stream(ReadEventsRequest(), LogEntry, to="ledger"), None)
            read.add(name)

    assert reserved == {"payouts"}
    assert read == {"attempts", "payouts", "reconciler"}


async def test_what_is_undeclared_fails_at_once_and_says_what_to_declare(lab):
    notifier = await lab.service("notifier")
    wanted = '`option (core.v1.callers) = "notifier";` to it in protos/sparelane/ledger/v1/ledger'
    with pytest.raises(Undeclared, match=re.escape(wanted)):
        await notifier.client.call(ReserveRequest(), ReserveResponse)
    with pytest.raises(Undeclared, match=re.escape('Add "ledger" to READS["notifier"]')):
        notifier.consume("ledger", {})


@pytest.mark.parametrize(
    ("user", "subject", "allowed"),
    [
        ("bills", "sparelane.events.bills", True),
        ("bills", "sparelane.events.attempts", False),
        ("bills", "$JS.API.CONSUMER.CREATE.SPARELANE_ATTEMPTS", True),
        ("bills", "$JS.API.CONSUMER.CREATE.SPARELANE_LEDGER", False),
        ("bills", "$JS.API.STREAM.MSG.GET.SPARELANE_LEDGER", False),
        ("bills", "$JS.API.STREAM.DELETE.SPARELANE_BILLS", False),
        ("bills", "listen sparelane.events.ledger", False),
        ("bills", "listen _INBOX.ledger.>", False),
        ("subscriber", "$JS.API.CONSUMER.CREATE.SPARELANE_LEDGER", True),
        ("subscriber", "sparelane.events.ledger", False),
        ("subscriber", "$JS.API.STREAM.PURGE.SPARELANE_LEDGER", False),
    ],
)
async def test_nats_allows_each_user_only_its_subjects(servers, user, subject, allowed):
    refused = []

    async def note(error):
        refused.append(str(error))

    url = url_of(user, servers.nats_url)
    async with await nats.connect(url, inbox_prefix=inbox(user), error_cb=note) as connection:
        if subject.startswith("listen "):
            await connection.subscribe(subject.split()[1])
        else:
            await connection.publish(subject)
        # Refusals come in order, so this one is the last.
        await connection.publish("last")
        await until(lambda: refused and "last" in refused[-1])
    assert len(refused) == (1 if allowed else 2)


async def test_both_keys_of_a_holder_work_while_one_replaces_the_other(lab):
    new = {holder: holder.ljust(32, "1") for holder in ("operator", "ledger")}
    old = {"operator": lab.keys.operator, "ledger": lab.keys.service_key("ledger")}

    async def accepted(*known):
        digests = {holder: [digest(keys[holder]) for keys in known] for holder in new}
        async with lab.running(await lab.service("bills", key_digests=digests)):
            calls = (
                client_with(lab, key).call(
                    StatusRequest(), StatusResponse, to="bills", wait_for_ready=True
                )
                for key in (*old.values(), *new.values())
            )
            answers = await asyncio.gather(*calls, return_exceptions=True)
        return [getattr(each, "code", "OK") for each in answers]

    assert await accepted(old, new) == ["OK"] * 4
    assert await accepted(new) == ["UNAUTHENTICATED"] * 2 + ["OK"] * 2


async def test_a_service_whose_new_key_is_not_yet_known_waits_and_blames_no_user(lab, caplog):
    await lab.start(await lab.service("bills"))
    early = await lab.start(await lab.service("ledger", service_key="n" * 32))
    with pytest.raises(Refusal, match="SERVICE_UNAVAILABLE"):
        await early.client.call(StatusRequest(), StatusResponse, to="bills", wait_for_ready=True)
    assert "bills refuses this service" in caplog.text


async def test_a_new_encryption_key_loses_nothing_and_the_old_one_then_opens_nothing(lab):
    url, old, new = await lab.new_database("bills"), "o" * 32, "n" * 32

    async def secret(key, before=None):
        keys = {"encryption_key": key, "old_encryption_key": before}
        return (await lab.service("bills", database_url=url, **keys)).secret("links")

    first, rival = await asyncio.gather(secret(old), secret(old))
    assert first == rival
    with pytest.raises(Misconfigured, match="SPARELANE_OLD_ENCRYPTION_KEY"):
        await secret(new)
    # A replica of the earlier settings may start again in the middle of a rollout.
    for keys in (new, old), (old,), (new, old), (new,):
        assert await secret(*keys) == first
    with pytest.raises(Misconfigured):
        await secret(old)
    assert (await lab.service("bills", encryption_key=new)).secret("links") != first
