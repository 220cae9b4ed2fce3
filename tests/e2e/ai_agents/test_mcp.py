import json
import re
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from agents import decision, delegate, investigator
from command_line import SPARELANE, sparelane
from mcp import Client, StdioServerParameters
from world import pick

from sparelane_cli.errors import Failure
from sparelane_cli.mcp.serve import serve_mcp
from sparelane_cli.rest import connect

MANUAL = (Path(__file__).parents[3] / "docs/agents.md").read_text()


@asynccontextmanager
async def connected(caller):
    """As the manual's configuration says."""
    (config,) = re.findall(r'```json\n(\{\n  "mcpServers".*?)```', MANUAL, re.S)
    server = json.loads(config)["mcpServers"]["sparelane"]
    values = {"SPARELANE_URL": caller.world.stack.ready.gateway, "SPARELANE_API_KEY": caller.key}
    program = StdioServerParameters(
        command=SPARELANE[0],
        args=[*SPARELANE[1:], *server["args"]],
        env={name: values[name] for name in server["env"]},
    )
    async with Client(program) as client:
        for tool in (await client.list_tools()).tools:
            assert f"`{tool.name}`" in MANUAL
        yield client


async def use(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def test_one_agent_pays_a_bill_and_another_investigates_its_case(world, merchant):
    agent = await delegate(merchant, "timeout_no_webhook")
    await agent.bill()
    other = await merchant.bill("ok")
    async with connected(agent) as payer, connected(await investigator(world)) as helper:
        (bill,) = (await use(payer, "list_bills"))["data"]
        asked = {"bill_id": bill["id"], "version": 1, "amount_cents": bill["outstanding_cents"]}
        proposal = await use(payer, "propose_payment", **asked)
        assert decision(proposal) == ("AUTHORIZED", "WITHIN_LIMITS")
        await world.advance()
        status = await use(payer, "get_proposal", proposal_id=proposal["id"])
        assert status["execution"] == "UNCERTAIN"
        assert (await use(payer, "get_budget"))["available_cents"] == 40_000
        for bill_id, cause in (other["id"], "There is no bill"), ("../keys", "pattern"):
            refused = await payer.call_tool("get_bill", {"bill_id": bill_id})
            assert refused.is_error
            assert cause in refused.content[0].text

        (incident,) = (await use(helper, "list_incidents"))["data"]
        (case,) = (await use(helper, "list_cases", incident_id=incident["id"]))["data"]
        (story,) = (await use(helper, "get_timeline", reference=case["about_id"]))["timelines"]
        assert {"proposal.authorized", "attempt.unknown"} <= set(pick(story["data"], "type"))
        evidence = await use(helper, "list_evidence", payment_id=case["about_id"])
        assert pick(evidence["data"], "state") == ["no_answer"]
        await use(helper, "attach_evidence", case_id=case["id"], text="The connection dropped.")
        # The agent is wrong, and the provider's word stands.
        wrong = {"reason": "No answer came.", "outcome": "FAILED", "evidence": "The timeout"}
        await use(helper, "propose_resolution", case_id=case["id"], **wrong)
        await world.advance()
        assert (await use(helper, "get_case", case_id=case["id"]))["state"] == "RESOLVED"
        notes = (await use(helper, "list_case_notes", case_id=case["id"]))["data"]
        assert pick(notes, "kind", "agent") == [("EVIDENCE", True), ("PROPOSAL", True)]
        late = await helper.call_tool("request_look_up", {"case_id": case["id"]})
        assert "The case is resolved" in late.content[0].text
        assert (await use(payer, "get_bill", bill_id=bill["id"]))["state"] == "COLLECTED"
    assert await world.charges(bill) == [("succeeded", 10_000)]


async def test_no_persons_key_is_lent_to_an_agent(world):
    ended = await sparelane("mcp", "--data", world.stack.data)
    assert (ended.status, "SPARELANE_API_KEY" in ended.stderr) == (1, True), ended.stderr
    async with connect(world.stack.ready.gateway, world.operator.key) as api:
        with pytest.raises(Failure, match="a person's key"):
            await serve_mcp(api)
