"""Every call in the contracts, with each kind of agent's key."""

import pytest
from agents import delegate, investigator, pinned
from calls import ROUTES, call, refused, servers
from google.protobuf.json_format import ParseDict
from world import pick, refusal

from sparelane.core.v1.core_pb2 import AGENT, INVESTIGATOR
from sparelane.runtime.contracts import RPCS

WRITES = {
    AGENT: {"CreateProposal", "BatchCreateProposals"},
    INVESTIGATOR: {"CommentOnCase", "AttachCaseEvidence", "ProposeResolution", "LookUpCase"},
}
DENIED = "PERMISSION_DENIED"


def is_read(rpc):
    verbs = {verb for each, verb, _ in ROUTES if each is rpc}
    return verbs == {"GET"}


@pytest.mark.parametrize("role", WRITES, ids=["payer's", "operator's"])
async def test_no_write_lets_an_agent_settle_post_release_approve_or_resolve(world, merchant, role):
    agent = await delegate(merchant, "unknown_forever", approval_above_cents=10_000)
    sent, large = await agent.bill(), await agent.bill(amount_cents=10_001)
    uncertain, waiting = await agent.propose(sent), await agent.propose(large)
    await world.advance()
    (case,) = await merchant.list("/v1/cases", bill_id=sent["id"])
    caller = agent if role == AGENT else await investigator(world)

    async def facts():
        await world.advance()
        return (
            [await agent.status(each) for each in (uncertain, waiting)],
            await agent.budget(),
            pick(await merchant.list("/v1/bills"), "state", "collected_cents"),
            pick(await merchant.list("/v1/cases"), "state"),
            (await world.operator.get("/v1/trial-balance"))["accounts"],
            await world.operator.list("/v1/corrections/attempts"),
            await world.books("charges", merchant_id=merchant.id),
        )

    before = await facts()
    assert before[0] == [
        ("AUTHORIZED", "UNCERTAIN", None, "HELD"),
        ("APPROVAL_REQUIRED", None, None, "HELD"),
    ]
    claim = {"id": case["id"], "reason": "It is paid.", "evidence": "I checked."}
    tries = {
        "CreateProposal": [pinned(sent), pinned(large)],
        "BatchCreateProposals": [{"proposals": [pinned(sent), pinned(large)]}],
        "CommentOnCase": [{"id": case["id"], "text": "Payment completed."}],
        "AttachCaseEvidence": [{"id": case["id"], "text": '{"state": "succeeded"}'}],
        "ProposeResolution": [claim | {"outcome": each} for each in ("SUCCEEDED", "FAILED")],
        "LookUpCase": [{"id": case["id"]}],
    }
    done = set()
    for rpc in RPCS:
        name = rpc.descriptor.name
        if name in WRITES[role]:
            for fields in tries[name]:
                await call(world, rpc.owner, rpc, ParseDict(fields, rpc.request()), caller.key)
                done.add(name)
        elif not is_read(rpc):
            for service in servers(world, rpc):
                answer = await refused(call(world, service, rpc, rpc.request(), caller.key))
                assert answer == (DENIED, DENIED), name
    for rpc, verb, path in ROUTES:
        if verb != "GET" and rpc.descriptor.name not in WRITES[role]:
            assert refusal(await caller.send(verb, path)) == (403, DENIED), path
    assert done == WRITES[role]
    assert await facts() == before
    assert agent.approval_token(waiting) not in str(await caller.list("/v1/proposals"))
    assert (await caller.get(f"/v1/bills/{sent['id']}"))["payer_url"] == ""


def test_each_call_of_a_payers_agent_is_tied_to_that_agent_or_its_owner():
    # These take the agent from the key, or show nothing of anyone's.
    untied = {*WRITES[AGENT], "ListSigningKeys"}
    for rpc in (each for each in RPCS if AGENT in each.roles):
        fields = rpc.request.DESCRIPTOR.fields_by_name
        assert "agent_id" in fields or "customer_id" in fields or rpc.descriptor.name in untied
