"""The dispatcher and the evidence store, against a provider whose every answer the test scripts."""

import asyncio
from datetime import timedelta

import pytest
from processes import until
from samples import NOW, attempt, mandate

from sparelane.core.v1.core_pb2 import Concern, Events
from sparelane.messages import data_of
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.evidence import UNFENCED
from sparelane.provider.observe import Heard, observe
from sparelane.provider.profiles import Profile, Providers
from sparelane.provider.serve import serve_payments
from sparelane.runtime import log
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.store import ATTEMPTS, MANDATES


class Provider:
    name = "sandbox"
    key_lifetime = timedelta(hours=24)
    calls_per_second = 1000
    limits_each_endpoint = False
    prepares = ()
    is_live = False
    settles_to = "provider_balance"

    def __init__(self, **answers):
        self.answers = answers
        self.calls = []

    async def call(self, action, payment):
        self.calls.append((action, payment.id))
        return Observation(state=self.answers[action], reference="ch_1" * (action == "prepare"))


def serve(service, provider, owner=CHARGES):
    profiles = {provider.name: (Profile(provider="sandbox"), provider)}
    serve_payments(service, owner, Providers(profiles))


@pytest.fixture
async def service(lab):
    return await lab.service("attempts")


async def store(service, payment, action=None, **terms):
    async def work(tx):
        await MANDATES.insert(tx, [mandate(**terms)])
        async with CHARGES.desk(tx, [payment.bill_id]) as desk:
            desk.put(payment)
            if action:
                desk.request(payment, action)

    await service.database.transact(work)


async def hear(service, *observations):
    heard = [Heard(Observation(**fields)) for fields in observations]
    return await service.database.transact(lambda tx: observe(tx, CHARGES, heard))


async def stored(service):
    (payment,) = await service.database.transact(ATTEMPTS.select)
    return payment


@pytest.mark.parametrize(
    ("changes", "terms", "action", "status"),
    [
        ({}, {}, "send", "SUCCEEDED"),
        ({"submitted_at": NOW - timedelta(hours=24)}, {}, "cancel", "FAILED"),
        ({"recalled": True}, {}, "cancel", "FAILED"),
        ({"expires_at": NOW}, {}, "cancel", "FAILED"),
        ({}, {"revoked_at": NOW}, "cancel", "FAILED"),
        ({}, {"version": 2}, "cancel", "FAILED"),
    ],
)
async def test_a_lost_request_is_sent_again_only_while_key_and_authority_stand(
    lab, service, changes, terms, action, status
):
    unknown = attempt(status="UNKNOWN", **changes)
    await store(service, unknown, "look_up", **terms)
    provider = Provider(look_up="not_found", send="succeeded", cancel="cancelled")
    serve(service, provider)
    async with lab.running(service):
        await until(lambda: len(provider.calls) == 2)
    assert provider.calls == [("look_up", unknown.id), (action, unknown.id)]
    assert (await stored(service)).status == status


@pytest.mark.parametrize(
    ("terms", "calls", "status"),
    [({}, ["prepare", "send"], "SUCCEEDED"), ({"revoked_at": NOW}, [], "FAILED")],
)
async def test_a_prepared_charge_is_sent_with_its_reference_stored_and_its_authority_checked(
    lab, service, terms, calls, status
):
    await store(service, attempt(status="CREATED", submitted_at=None), "prepare", **terms)
    provider = Provider(prepare="prepared", send="succeeded")
    provider.prepares = ("charge",)
    serve(service, provider)
    async with lab.running(service), asyncio.timeout(60):
        while (payment := await stored(service)).status != status:
            pass
    assert [action for action, _ in provider.calls] == calls
    assert payment.provider_reference == ("ch_1" if calls else "")


async def test_a_write_off_that_is_not_fenced_is_cancelled_at_each_look_up(lab, service):
    await store(service, attempt(status="FAILED", doubt=UNFENCED), "look_up")
    serve(service, provider := Provider(look_up="not_found", cancel="cancelled"))
    async with lab.running(service):
        await until(lambda: provider.calls)
    assert [action for action, _ in provider.calls] == ["cancel"]
    assert (await stored(service)).doubt == ""


async def test_a_resend_that_becomes_a_cancellation_does_not_use_up_the_breakers_probe(
    lab, service
):
    """Or payments that cannot be fenced would keep it open, with the provider long since well."""
    await store(service, attempt(status="UNKNOWN", recalled=True), "send")
    await lab.query(service, f"INSERT INTO breakers VALUES ('sandbox', 1, 6, '{NOW}')")
    serve(service, provider := Provider(cancel="not_found"))
    async with lab.running(service):
        await until(lambda: provider.calls)
    assert [action for action, _ in provider.calls] == ["cancel"]
    assert await lab.query(service, "SELECT probes, retry_at FROM breakers") == [(6, NOW)]


async def test_a_breaker_that_stays_open_has_a_case_until_the_provider_answers(lab, service):
    await store(service, attempt(status="CREATED", submitted_at=None), "send")
    await lab.query(service, f"INSERT INTO breakers VALUES ('sandbox', 1, 6, '{NOW}')")
    serve(service, Provider(send="succeeded"))
    async with lab.running(service), asyncio.timeout(60):
        while (await stored(service)).status != "SUCCEEDED":
            pass

    async with service.database.engine.connect() as db:
        entries = await log.read(db, after=0, limit=10)
    events = [event for entry in entries for event in Events.FromString(entry.events).events]
    cases = [(e.type, data_of(e, Concern).kind) for e in events if e.type.startswith("case.")]
    assert cases == [("case.raised", "PROVIDER_DOWN"), ("case.cleared", "PROVIDER_DOWN")]


async def test_a_send_that_a_dead_replica_claimed_is_unknown_and_is_not_sent_again(lab, service):
    await store(service, attempt(), "send")
    await lab.query(service, "UPDATE calls SET due_at = NULL, claimed_by = 12345")
    serve(service, provider := Provider())
    async with lab.running(service), asyncio.timeout(60):
        while await lab.query(service, "SELECT id FROM calls"):
            pass
    assert ((await stored(service)).status, provider.calls) == ("UNKNOWN", [])


async def test_a_payment_waits_for_the_rate_limit_before_it_is_submitted(lab, service):
    provider = Provider(send="succeeded")
    # One call is allowed, and the next only after this test has ended.
    provider.calls_per_second = 0.0001
    queued = [
        attempt(n, subject_id=f"bill_{n}", status="CREATED", submitted_at=None) for n in (1, 2)
    ]

    async def queue(tx):
        await MANDATES.insert(tx, [mandate()])
        async with CHARGES.desk(tx, []) as desk:
            for payment in queued:
                desk.put(payment)
                desk.request(payment, "send")

    await service.database.transact(queue)
    serve(service, provider)
    async with lab.running(service):
        await until(lambda: provider.calls)
    statuses = await lab.query(service, "SELECT status FROM attempts ORDER BY 1")
    assert (len(provider.calls), statuses) == (1, [("CREATED",), ("SUCCEEDED",)])


async def test_a_webhook_that_matches_nothing_yet_is_kept_and_matched_again(lab, service):
    await store(service, sent := attempt())
    early = {
        "source": "provider_webhook",
        "provider": "sandbox",
        "state": "succeeded",
        "reference": "ch_1",
        "event_id": "1",
    }
    assert await hear(service, early, early) == ["unmatched", "unmatched"]
    assert (await stored(service)).status == "SUBMITTED"

    answer = {"source": "adapter", "state": "pending", "reference": "ch_1", "payment_id": sent.id}
    assert await hear(service, answer) == ["apply"]
    assert (await stored(service)).status == "SUCCEEDED"
    assert await lab.query(service, "SELECT id FROM strays") == []


async def test_a_repeated_event_is_counted_and_gets_its_first_verdict(lab, service):
    await store(service, sent := attempt())
    line = {"source": "statement", "state": "succeeded", "payment_id": sent.id, "event_id": "1"}
    wrong = line | {"amount_cents": 1, "digest": "wrong"}
    assert await hear(service, wrong, wrong) + await hear(service, wrong) == ["mismatch"] * 3
    verdicts = await lab.query(service, "SELECT verdict FROM evidence ORDER BY id")
    assert verdicts == [("mismatch",), ("duplicate",), ("duplicate",)]


async def test_money_out_hears_objections_before_it_is_sent_again(lab, service, monkeypatch):
    late_news = {}

    async def hear_objections(*_):
        late_news[attempt().id] = "NOT_REFUNDABLE"

    async def objections(*_):
        return late_news

    monkeypatch.setattr("sparelane.provider.dispatch.hear_objections", hear_objections)
    await store(service, attempt(status="UNKNOWN"), "send")
    serve(service, provider := Provider(), CHARGES._replace(pays_out=True, objections=objections))
    async with lab.running(service):
        await until(lambda: provider.calls)
    assert [action for action, _ in provider.calls] == ["cancel"]
