"""Keys' lives, as the gateway and another service's replicas see them."""

import asyncio
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
from samples import NOW

from sparelane.core.v1.core_pb2 import Event, LogEntry, Role
from sparelane.core.v1.runtime_pb2 import ReadEventsRequest
from sparelane.gateway.v1 import keys_pb2 as pb
from sparelane.gateway.v1.gateway_pb2 import CreateMerchantRequest, Merchant
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client

ROOT = "operator".ljust(32, "0")


class Office:
    def __init__(self, lab, gateway):
        self.lab, self.gateway = lab, gateway

    async def merchant(self, by=ROOT, **terms):
        request = CreateMerchantRequest(name="Water", **terms)
        first = (await self.gateway.client.call(request, Merchant, key=by)).api_key
        listed = await self.gateway.client.call(
            pb.ListKeysRequest(), pb.ListKeysResponse, key=first
        )
        listed.data[0].secret = first
        return listed.data[0]

    async def send(self, by, request):
        return await self.gateway.client.call(request, pb.Key, key=getattr(by, "secret", by))

    async def issue(self, by, person, role="ADMIN", **terms):
        return await self.send(by, pb.CreateKeyRequest(name="k", person=person, role=role, **terms))

    async def rotate(self, by, key, **terms):
        return await self.send(by, pb.RotateKeyRequest(id=key.id, **terms))

    async def revoke(self, by, key):
        return await self.send(by, pb.RevokeKeyRequest(id=key.id))

    async def holder(self, key, service=None):
        return await (service or self.gateway).authenticator.admit(key.secret, Role.values())

    async def works(self, key, service=None):
        return await code(self.holder(key, service)) != "UNAUTHENTICATED"

    async def are_two(self, first, second):
        return (await self.holder(first)).is_other_than((await self.holder(second)).hands)

    async def at(self, service=None, **since_start):
        database = (service or self.gateway).database
        async with database.begin() as db:
            await database.clock.advance(db, NOW + timedelta(**since_start))


async def code(pending):
    try:
        await pending
    except Refusal as refusal:
        return refusal.code
    return None


@pytest.fixture
async def office(lab):
    return Office(lab, await lab.start(await lab.built("gateway")))


async def test_every_replica_asks_once_and_drops_a_key_that_is_revoked_or_rotated(lab, office):
    first = await lab.service("ledger")
    url = first.settings.database_url.get_secret_value()
    second = await lab.service("ledger", database_url=url, listen=lab.free_address())
    replicas = [await lab.start(first), await lab.start(second)]
    owner = await office.merchant()

    for end in office.revoke, lambda by, key: office.rotate(by, key, overlap_hours=0):
        key = await office.issue(owner, "Clerk", "VIEWER")
        assert all([await office.works(key, each) for each in (office.gateway, *replicas)])
        await end(owner, key)
        assert not await office.works(key)
        # Well inside the minute for which a key is remembered.
        async with asyncio.timeout(30):
            while any([await office.works(key, each) for each in replicas]):  # noqa: ASYNC110
                await asyncio.sleep(0.01)

    assert await office.works(owner, first)
    await lab.query(office.gateway, "DELETE FROM api_keys")
    assert await office.works(owner, first), "A remembered key costs no call to the gateway."


async def test_a_stream_ends_with_its_key(lab, office):
    key = await office.issue(ROOT, "Analyst", "VIEWER", operator=True)
    async with AsyncExitStack() as exits:
        client = Client(lab.peers, key.secret)
        exits.push_async_callback(client.close)
        stream = client.stream(ReadEventsRequest(follow=True), LogEntry, to="gateway")
        await anext(stream)
        await office.revoke(ROOT, key)
        await office.gateway.database.transact(_emit)

        async def drain():
            async for entry in stream:
                assert b"after.revocation" not in entry.events

        assert await code(drain()) == "UNAUTHENTICATED"


async def _emit(tx):
    tx.emit("after.revocation", Event(), Event())


async def test_expiry_and_overlap_end_to_the_second_by_each_services_clock(lab, office):
    bills, owner = await lab.service("bills"), await office.merchant()
    lab.exits.push_async_callback(bills.client.close)
    brief = await office.issue(owner, "Temp", "FINANCE", expires_at=NOW + timedelta(hours=5))
    heir = await office.rotate(owner, brief, overlap_hours=2)

    assert (heir.person, heir.role, heir.expires_at) == ("Temp", brief.role, brief.expires_at)
    assert await code(office.rotate(owner, brief)) == "KEY_ROTATED"
    for seconds, expected in (7199, [1, 1]), (7200, [0, 1]), (17_999, [0, 1]), (18_000, [0, 0]):
        for service in office.gateway, bills:
            await office.at(service, seconds=seconds)
            assert [await office.works(key, service) for key in (brief, heir)] == expected
    assert await code(office.rotate(owner, heir)) == "KEY_NOT_ACTIVE"
    assert await code(office.issue(owner, "Temp", expires_at=NOW)) == "INVALID_FIELD"


async def test_nobody_becomes_a_second_person_by_issuing_or_rotating_a_key(office):
    owner = await office.merchant()
    treasurer = await office.issue(ROOT, "Treasurer", merchant_id=owner.merchant_id)
    puppet, twin = await office.issue(owner, "Puppet"), await office.issue(owner, "Twin")
    made = [
        puppet,
        twin,
        await office.issue(puppet, "Grandchild"),
        await office.rotate(puppet, puppet),
        await office.issue(owner, "Treasurer"),
        await office.rotate(owner, treasurer, overlap_hours=168),
    ]
    namesakes = [
        await office.issue(ROOT, name, merchant_id=owner.merchant_id)
        for name in (" OWNER ", "O wner.", "Ow\u200bner", "\uff2fwner")
    ]

    assert await office.are_two(owner, treasurer)
    assert not await office.are_two(puppet, twin)
    await office.at(hours=23)
    assert not any([await office.are_two(owner, key) for key in made + namesakes])
    await office.at(hours=72, seconds=-1)
    assert not await office.are_two(owner, twin)
    await office.at(hours=72)
    assert all([await office.are_two(owner, key) for key in made[1:]])
    assert not any([await office.are_two(owner, key) for key in namesakes])
    assert not await office.are_two(treasurer, made[-1])
    again = await office.rotate(owner, owner)
    assert await office.holder(again) == (await office.holder(owner))._replace(key_id=again.id)


async def test_root_and_operators_can_set_up_two_people_at_once(office):
    first, second = [await office.issue(ROOT, name, operator=True) for name in ("Day", "Night")]
    owner = await office.merchant(first.secret, person="Night")
    other = await office.issue(first, "Treasurer", merchant_id=owner.merchant_id)

    assert await office.are_two(first, second)
    assert await office.are_two(owner, other)
    assert await office.are_two(owner, second)
    assert not await office.are_two(first, await office.issue(first, "Puppet", operator=True))
    for name in "Root", " sparelane", "\u200b -":
        assert await code(office.issue(owner, name)) == "INVALID_FIELD"


async def test_a_merchant_cannot_lock_itself_out_but_an_operator_can_end_any_key(office):
    owner, soon = await office.merchant(), NOW + timedelta(days=1)
    await office.merchant()
    await office.issue(owner, "Temp", expires_at=soon)
    await office.issue(owner, "Treasurer", "FINANCE")

    assert await code(office.revoke(owner, owner)) == "LAST_ADMIN_KEY"
    assert await code(office.rotate(owner, owner, overlap_hours=0)) == "LAST_ADMIN_KEY"
    assert await code(office.rotate(owner, owner, expires_at=soon)) == "LAST_ADMIN_KEY"
    heir = await office.rotate(owner, owner)
    assert await code(office.revoke(owner, heir)) == "LAST_ADMIN_KEY"

    peer = await office.issue(heir, "Deputy")
    await asyncio.gather(code(office.revoke(heir, peer)), code(office.revoke(peer, heir)))
    (left,) = [key for key in (heir, peer) if await office.works(key)]
    assert (await office.revoke(ROOT, left)).state == pb.Key.REVOKED


async def test_an_operators_key_is_issued_only_when_an_operator_asks_for_one(office):
    owner = await office.merchant()
    operator = await office.issue(ROOT, "Day", operator=True)

    assert await code(office.issue(owner, "Clerk", operator=True)) == "PERMISSION_DENIED"
    assert await code(office.issue(ROOT, "Clerk")) == "INVALID_FIELD"
    assert await code(office.issue(ROOT, "Clerk", merchant_id="mer_0")) == "MERCHANT_NOT_FOUND"
    for change in office.rotate, office.revoke:
        assert await code(change(owner, operator)) == "KEY_NOT_FOUND"


async def test_a_secret_is_replayed_only_to_the_key_that_asked(office):
    owner = await office.merchant()
    peers = [await office.issue(owner, name) for name in ("Deputy", "Owner")]
    operators = [await office.issue(ROOT, name, operator=True) for name in ("Day", "Night")]
    first = await office.issue(owner, "Clerk", idempotency_key="k")

    assert await office.issue(owner, "Clerk", idempotency_key="k") == first
    for peer in peers:
        replayed = office.issue(peer, "Clerk", idempotency_key="k")
        assert await code(replayed) == "IDEMPOTENCY_KEY_REUSED"
    made = [await office.merchant(each.secret, idempotency_key="k") for each in operators]
    assert made[0].merchant_id != made[1].merchant_id
