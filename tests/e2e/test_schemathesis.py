"""schemathesis against the gateway's own schema: no 5xx, and no answer outside the schema."""

import asyncio
from collections import Counter
from pprint import pformat
from random import Random
from urllib.parse import quote

import pytest
import requests
import schemathesis
from calls import servers
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode, checks
from walker import furnish, single

from buf.validate import validate_pb2
from sparelane.core.v1.core_pb2 import AGENT, MERCHANT, OPERATOR
from sparelane.json_shapes import TIMESTAMP
from sparelane.messages import is_date
from sparelane.runtime.contracts import KEEPERS, RPCS, batch_field

CHECKS = [
    checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
# These would run the stack on for centuries, take its provider down, or never end.
LEFT_OUT = ("AdvanceClock", "SetFaults", "ReadEvents")


@pytest.fixture(scope="module")
async def estate(module_world):
    async with furnish(module_world, 1) as (estate,):
        yield estate


def real(estate, rpc):
    """What an operator's calls name, beyond what a merchant can list."""
    attempt_id = estate.objects["attempt"]["id"]
    named = {"merchant_id": estate.merchant.id, "payment_id": attempt_id, "period": "2027-01"}
    texts = (f.name for f in single(rpc).request.DESCRIPTOR.fields if f.type == f.TYPE_STRING)
    return {name: named[name] for name in texts if name in named}


def key_for(estate, rpc):
    operator = estate.merchant.world.operator
    keys = {MERCHANT: estate.merchant.key, OPERATOR: operator.key, AGENT: estate.agent_key}
    return next((keys[role] for role in keys if role in rpc.roles), None)


def aim(case, estate, rpc, *, at_real_objects):
    """Made-up ids would all be 404. And no made-up URL may be called: webhooks go to our server."""
    named = estate.names(rpc) | real(estate, rpc)
    items = case.body.get(batch_field(rpc.request)) if isinstance(case.body, dict) else None
    for part in (
        case.path_parameters,
        case.query,
        case.body,
        *(items if isinstance(items, list) else ()),
    ):
        if isinstance(part, dict) and at_real_objects:
            part.update({name: named[name] for name in named.keys() & part.keys()})
    if "webhook" in case.path and case.method == "POST":
        if not isinstance(case.body, dict):
            case.body = []
        elif isinstance(url := case.body.get("url"), str):
            case.body["url"] = f"{estate.webhook_url}/{quote(url, safe='', errors='replace')}"


def run(estate, examples, owners):
    """Gives each operation's failure, and how often each status was answered."""
    world, failures, statuses = estate.merchant.world, {}, Counter()
    rpcs = {(r.descriptor.containing_service.name, r.descriptor.name): r for r in RPCS}
    with requests.Session() as session:
        session.trust_env = False
        url = world.stack.ready.gateway
        schema = schemathesis.openapi.from_dict(session.get(f"{url}/openapi.json").json())

        def try_out(operation, rpc, key):
            cases = [operation.as_strategy(mode) for mode in GenerationMode]

            @settings(
                max_examples=examples,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            @given(cases[0] | cases[1])
            def check(case):
                aim(case, estate, rpc, at_real_objects=statuses.total() % 4 != 3)
                headers = {"Authorization": f"Bearer {key}"}
                response = case.call(url, session, headers, allow_redirects=False)
                statuses[response.status_code] += 1
                case.validate_response(response, checks=CHECKS)

            check()

        for operation in (each.ok() for each in schema.get_all_operations()):
            rpc = rpcs[operation.tags[0], operation.definition.raw["summary"]]
            try:
                if rpc.owner in owners and rpc.descriptor.name not in LEFT_OUT:
                    try_out(operation, rpc, key_for(estate, rpc))
            except (Exception, BaseExceptionGroup) as failure:
                failures[operation.label] = getattr(failure, "message", repr(failure))
    return failures, statuses


SLOW = [pytest.param(40, [owner], marks=pytest.mark.slow, id=owner) for owner in KEEPERS]


@pytest.mark.parametrize(("examples", "owners"), [pytest.param(2, KEEPERS, id="quick"), *SLOW])
async def test_no_request_gets_a_5xx_or_an_answer_outside_the_schema(
    world, estate, examples, owners
):
    failures, statuses = await asyncio.to_thread(run, estate, examples, owners)
    await world.advance()

    assert not failures, "\n\n".join(f"{label}: {why}" for label, why in failures.items())
    # It got past the checks at the door, and it was also stopped by them.
    assert min(statuses[200], statuses[422]) > statuses.total() / 10, statuses


def extremes(field):
    """The ends of what the wire can carry, and of what the field's rules allow."""
    rules = field.GetOptions().Extensions[validate_pb2.field]
    if field.is_repeated or field.name in ("url", "merchant_id"):
        return []
    if field.message_type:
        if field.message_type.full_name == TIMESTAMP:
            return ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]
        inner = field.message_type.fields
        return [{each.name: value} for each in inner for value in extremes(each)]
    if is_date(field):
        return ["2000-01-01", "2099-12-31"]
    if field.type == field.TYPE_STRING:
        # Random, so that PostgreSQL cannot compress it to fit an index.
        length = min(rules.string.max_len or 20_000, 20_000)
        return ["".join(map(chr, Random(1).choices(range(0x20000, 0x2A000), k=length)))]
    if field.type in (field.TYPE_INT32, field.TYPE_INT64):
        bits, own = (31, rules.int32) if field.type == field.TYPE_INT32 else (63, rules.int64)
        return [-(2**bits), own.lte or 2**bits - 1]
    return [99] if field.enum_type else []


async def test_no_field_at_its_extreme_causes_a_fault(world, estate):
    """Random examples seldom get a whole request right and one field of it so far out."""
    faults = {}
    for rpc in RPCS:
        key = key_for(estate, rpc)
        if not key or single(rpc) is not rpc or rpc.descriptor.name in LEFT_OUT:
            continue
        for field in rpc.request.DESCRIPTOR.fields:
            for value in extremes(field):
                fields = estate.request(rpc) | real(estate, rpc)
                if isinstance(value, dict):
                    value = fields.get(field.name, {}) | value
                fields[field.name] = value
                answer = await estate.wires.by_grpc(rpc, fields, key, servers(world, rpc)[0])
                if answer.code in ("INTERNAL", "SERVICE_UNAVAILABLE"):
                    faults[rpc.descriptor.name, field.name] = str(value)[:60]
    await world.advance(days=1)

    assert not faults, pformat(faults)
    cases = await world.operator.list("/v1/cases", state="OPEN")
    assert not [case for case in cases if case["kind"] in ("PARKED_EVENT", "TIMER_FAILING")]
