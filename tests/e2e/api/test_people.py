"""What each role may do, and the record of what people did."""

import json
from contextlib import AsyncExitStack

import asyncpg
import grpc
import pytest
from calls import MAY, bearer, cause, channel, servers
from world import Caller, pick, refusal

from sparelane.core.v1.core_pb2 import ADMIN, BILLING, MERCHANT, MONEY, OPERATOR, READ
from sparelane.runtime.contracts import RPCS


async def issue(by, person, role, **terms):
    key = await by.post("/v1/keys", name="Laptop", person=person, role=role, **terms)
    holder = Caller(by.world, key["secret"])
    holder.key_id = key["id"]
    return holder


@pytest.mark.slow
async def test_every_rpc_is_open_to_just_the_roles_that_have_its_scope(world, merchant):
    keys = {(MERCHANT, role): await issue(merchant, role, role) for role in MAY}
    keys |= {(OPERATOR, r): await issue(world.operator, r, r, operator=True) for r in MAY}
    admitted = set()
    async with AsyncExitStack() as exits:
        channels = {
            name: await exits.enter_async_context(channel(world, name))
            for name in world.stack.ready.grpc
        }
        for rpc in RPCS:
            send = channels[servers(world, rpc)[0]].unary_stream(rpc.path)
            for (kind, role), holder in keys.items():
                try:
                    await send(b"", metadata=bearer(holder.key)).read()
                except grpc.aio.AioRpcError as error:
                    if cause(error)[0] in ("PERMISSION_DENIED", "UNAUTHENTICATED"):
                        continue
                admitted.add((rpc.path, kind, role))

    assert admitted == {
        (rpc.path, kind, role)
        for rpc in RPCS
        for kind, role in keys
        if kind in rpc.roles and rpc.scope in MAY[role]
    }


def test_no_write_is_open_to_a_viewer_and_secrets_are_for_admins():
    people = [rpc for rpc in RPCS if rpc.roles & {MERCHANT, OPERATOR}]
    scopes = {rpc.descriptor.name: rpc.scope for rpc in people}
    secret = [r for r in people if {"secret", "api_key"} & {*r.response.DESCRIPTOR.fields_by_name}]

    # A viewer may sign in.
    assert [r.descriptor.name for r in people if r.is_write and r.scope == READ] == [
        "CreateSignInLink"
    ]
    # An agent's key can do less than the key that makes it.
    others = [rpc.descriptor.name for rpc in secret if rpc.is_write and rpc.scope != ADMIN]
    assert others == ["CreateAgent", "RevokeAgent"]
    named = ("ListBills", "CreateBill", "ResolveAttempt", "UpdateSettings", "AdvanceClock")
    assert [scopes[name] for name in named] == [READ, BILLING, MONEY, ADMIN, ADMIN]


async def test_a_viewer_gets_no_payers_link(world, merchant):
    bill, viewer = await merchant.bill("ok"), await issue(merchant, "Analyst", "VIEWER")
    await world.advance()
    paths = [f"/v1/bills/{bill['id']}{part}" for part in ("", "/timeline", "/history", "/notices")]
    paths += ["/v1/bills", "/v1/events", f"/v1/trace?reference={bill['id']}"]

    answers = [await viewer.send("GET", path) for path in paths]

    assert answers[0].json() == await merchant.refresh(bill) | {"payer_url": ""}
    assert all(each.is_success and "/pay/" not in each.text for each in answers)
    assert "/pay/" in bill["payer_url"]
    cancel = await viewer.send("POST", f"/v1/bills/{bill['id']}/cancel")
    assert refusal(cancel) == (403, "PERMISSION_DENIED")


async def test_keys_are_listed_without_secrets_and_end_by_the_sandbox_clock(world, merchant):
    old, gone = [await issue(merchant, name, "DEVELOPER") for name in (" Build  bot", "Leaver")]
    new = await merchant.post(f"/v1/keys/{old.key_id}/rotate", overlap_hours=1)
    await merchant.post(f"/v1/keys/{gone.key_id}/revoke")
    assert refusal(await gone.send("GET", "/v1/balance")) == (401, "UNAUTHENTICATED")
    await old.get("/v1/balance")
    await world.advance(hours=1)

    assert refusal(await old.send("GET", "/v1/balance")) == (401, "UNAUTHENTICATED")
    await Caller(world, new["secret"]).get("/v1/balance")
    assert pick(await merchant.list("/v1/keys"), "person", "role", "state", "secret") == [
        ("Owner", "ADMIN", "ACTIVE", None),
        ("Build bot", "DEVELOPER", "EXPIRED", None),
        ("Leaver", "DEVELOPER", "REVOKED", None),
        ("Build bot", "DEVELOPER", "ACTIVE", None),
    ]
    found = await merchant.list("/v1/keys", person="build BOT", state="ACTIVE")
    assert found == [new | {"secret": None}]


async def test_a_retry_with_a_rotated_key_writes_once(merchant):
    old = await issue(merchant, "Build bot", "DEVELOPER")
    new = Caller(old.world, (await merchant.post(f"/v1/keys/{old.key_id}/rotate"))["secret"])
    body, headers = merchant.terms(await merchant.customer()), {"Idempotency-Key": "k"}

    answers = [
        await key.send("POST", "/v1/bills", json=body, headers=headers) for key in (old, new)
    ]

    assert answers[0].json() == answers[1].json()
    assert pick(await merchant.list("/v1/audit-log", call="CreateBill"), "key_id") == [old.key_id]


async def test_the_audit_log_says_who_did_what_in_every_service(world, merchant):
    clerk = await issue(merchant, "Clerk", "DEVELOPER")
    support = await issue(world.operator, "Support", "DEVELOPER", operator=True)
    await clerk.post("/v1/customers", reference="private-1", name="Private", email="p@example.com")
    await merchant.mandate("private-1", "ok")
    rows = [merchant.terms(each) for each in ["private-1"] * 998 + ["private-2"] * 2]
    await clerk.post("/v1/bills/batch", bills=rows[:1], dry_run=True)
    made = await clerk.post("/v1/bills/batch", bills=[row | {"draft": True} for row in rows])
    ids = [each["bill"]["id"] for each in made["results"][:998]]
    await world.advance(minutes=1)
    await support.post(f"/v1/bills/{ids[0]}/cancel", reason="private reason")
    await clerk.send("POST", "/v1/bills/private-3/cancel")

    log = await merchant.list("/v1/audit-log")

    assert pick(log, "person", "operator", "call", "code", "count") == [
        ("root", True, "CreateMerchant", "", 1),
        ("Owner", False, "CreateKey", "", 1),
        ("Clerk", False, "CreateCustomer", "", 1),
        ("Owner", False, "CreateMandate", "", 1),
        ("Clerk", False, "CreateBill", "", 998),
        ("Clerk", False, "CreateBill", "UNKNOWN_CUSTOMER", 2),
        ("Support", True, "CancelBill", "", 1),
        ("Clerk", False, "CancelBill", "BILL_NOT_FOUND", 1),
    ]
    assert set(ids) <= set(log[4]["about_ids"])
    assert not any(mark in json.dumps(log).lower() for mark in ("private", "example", "spl_"))
    assert await world.operator.list("/v1/audit-log", merchant_id=merchant.id) == log
    for filters, places in [
        ({"about_id": ids[0]}, [4, 6]),
        ({"person": "clerk", "accepted": True}, [2, 4]),
        ({"key_id": support.key_id}, [6]),
        ({"operator": True}, [0, 6]),
        ({"accepted": False}, [5, 7]),
        ({"since": world.now.isoformat()}, [6, 7]),
        ({"before": world.now.isoformat(), "call": "CancelBill"}, []),
    ]:
        assert await merchant.list("/v1/audit-log", **filters) == [log[n] for n in places]
    pages = [await merchant.get("/v1/audit-log", limit=3)]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(await merchant.get("/v1/audit-log", cursor=cursor))
    assert pick(pages, "data") == [log[:3], log[3:6], log[6:]]
    issued = await world.operator.list("/v1/audit-log", about_id=support.key_id)
    assert pick(issued, "call", "merchant_id") == [("CreateKey", "")]


async def test_the_audit_log_is_only_appended_to_and_no_change_commits_without_it(world, merchant):
    async with world.database("bills") as db:
        for change in "DELETE FROM audit_log", "UPDATE audit_log SET person = ''":
            with pytest.raises(asyncpg.RaiseError, match="only appended to"):
                await db.execute(change)
        await db.execute("ALTER TABLE audit_log ADD CONSTRAINT broken CHECK (false) NOT VALID")
        try:
            body = {"reference": "a", "name": "Test payer"}
            response = await merchant.send("POST", "/v1/customers", json=body)
        finally:
            await db.execute("ALTER TABLE audit_log DROP CONSTRAINT broken")

    assert refusal(response) == (500, "INTERNAL")
    assert await merchant.list("/v1/customers") == []
