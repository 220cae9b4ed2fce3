"""Who may call what, for every RPC and route in the contracts, about objects that exist."""

import json
import re
from pprint import pformat

import pytest
from agents import investigator
from calls import MAY
from walker import MERCHANTS_RPCS, furnish, listed_kind, needed_fields, single

from sparelane.core.v1.core_pb2 import (
    AGENT,
    INVESTIGATOR,
    MERCHANT,
    OPERATOR,
    PROPOSE,
    READ,
)
from sparelane.runtime.contracts import RPCS
from sparelane_cli.stack.keys import load_keys

NOT_TRIED = ("UNAUTHENTICATED", "PERMISSION_DENIED", "INVALID_FIELD", "INTERNAL")


@pytest.fixture(scope="module")
async def estates(table_world):
    async with furnish(table_world, 2) as estates:
        yield estates


async def people(world, merchant):
    """A key of each role, for the merchant and for an operator, with what it stands for."""
    keys = {}
    for role, scopes in MAY.items():
        terms = {"name": "Laptop", "person": role, "role": role}
        for kind, whose in (MERCHANT, {"merchant_id": merchant.id}), (OPERATOR, {"operator": True}):
            keys[(await world.operator.post("/v1/keys", **terms, **whose))["secret"]] = kind, scopes
    return keys


async def test_no_call_is_open_to_no_key_or_to_too_weak_a_role(table_world, estates):
    owner, faults = estates[0], {}
    keys = await people(table_world, owner.merchant)
    keys[owner.agent_key] = AGENT, {READ, PROPOSE}
    keys[(await investigator(table_world)).key] = INVESTIGATOR, {READ, PROPOSE}
    # No call is declared for it, but for those that any service may make.
    service_key = load_keys(table_world.stack.data).service_key("sandbox")
    await table_world.advance()
    before = await owner.survey()

    for rpc in RPCS:
        expected = dict.fromkeys(["", owner.merchant.key[:-1]], "UNAUTHENTICATED")
        for key, (kind, scopes) in keys.items():
            if kind not in rpc.roles or rpc.scope not in scopes:
                expected[key] = "PERMISSION_DENIED"
        if not {"*", "sandbox"} & set(rpc.callers):
            expected[service_key] = "PERMISSION_DENIED"
        fields = {"merchant_id": owner.merchant.id} if takes_merchant(rpc) else {}
        fields = owner.request(rpc, **fields)
        for way, send in owner.wires.of(rpc).items():
            for key, code in expected.items():
                if (answer := await send(fields, key)).code not in (code, "SERVICE_NOT_ALLOWED"):
                    faults[way, str(keys.get(key))] = answer

    assert not faults, pformat(faults)
    assert await owner.survey() == before


def takes_merchant(rpc):
    return "merchant_id" in single(rpc).request.DESCRIPTOR.fields_by_name


def on_own_path(way, estate):
    return {"merchant_id": estate.merchant.id} if "{merchant_id}" in way else {}


def shown(answer, estate, *, but=""):
    return {mark for mark in estate.marks if mark in answer.text} - {but}


async def test_another_merchants_objects_are_like_none_at_all(table_world, estates):
    """Each request is the stranger's own, but for the one field that names the owner's object."""
    (owner, stranger), faults = estates, {}
    before = await owner.survey()

    for rpc in MERCHANTS_RPCS:
        names = owner.names(rpc) | (
            {"merchant_id": owner.merchant.id} if takes_merchant(rpc) else {}
        )
        for way, send in owner.wires.of(rpc).items():
            for field, real in names.items():
                absent = real[:-4] + "0000" if field.endswith("id") else "nobody"
                answer, of_nothing = [
                    await send(
                        stranger.request(rpc, **on_own_path(way, stranger) | {field: value}),
                        stranger.merchant.key,
                    )
                    for value in (real, absent)
                ]
                is_needed = field in {"merchant_id", *needed_fields(single(rpc))}
                is_accepted = is_needed and not answer.code and rpc.is_write
                if answer.code != of_nothing.code or shown(answer, owner, but=real) or is_accepted:
                    faults[way, field] = answer, of_nothing.code
    await table_world.advance()

    assert not faults, pformat(faults)
    assert await owner.survey() == before


async def test_a_new_merchant_sees_no_object_and_no_money(table_world, estates):
    merchant, faults = await table_world.merchant(), {}
    await table_world.advance()

    for rpc in (rpc for rpc in MERCHANTS_RPCS if not rpc.is_write):
        for way, send in estates[0].wires.of(rpc).items():
            own = {"merchant_id": merchant.id} if "{merchant_id}" in way else {}
            answer = await send(estates[0].request(rpc, **own), merchant.key)
            # Settings hold amounts that are nobody's money.
            cents = "Settings" not in rpc.path and re.search(r'_cents": ?-?[1-9]', answer.text)
            if cents or any(shown(answer, estate) for estate in estates):
                faults[way] = answer

    assert not faults, pformat(faults)


async def test_the_same_requests_reach_their_objects_for_the_owner(estates):
    """Or the tests above could not fail. It comes last, as it uses the objects up."""
    owner, missed = estates[0], {}

    def ends_its_object(rpc):
        return rpc.is_write, rpc.descriptor.name.startswith("Delete")

    for rpc in sorted(MERCHANTS_RPCS, key=ends_its_object):
        for way, send in owner.wires.of(rpc).items():
            fields = owner.request(rpc, **on_own_path(way, owner))
            answer = await send(fields, owner.merchant.key)
            is_empty = listed_kind(rpc) and not (
                answer.code or shown(answer, owner) or rows(answer)
            )
            if is_empty or answer.code in NOT_TRIED or re.search("NOT_FOUND|UNKNOWN", answer.code):
                missed[way] = fields, answer
            elif rpc.descriptor.name.startswith("Delete"):
                break

    assert not missed, f"tests/walker.py gives these no request or object:\n{pformat(missed)}"


def rows(answer):
    return json.loads(answer.text)["data"] if answer.text.startswith("{") else answer.text


def test_no_merchant_may_give_evidence_move_money_or_read_a_log():
    closed = {
        "Observe",
        "ResolveAttempt",
        "Reserve",
        "ReadEvents",
        "ErasePayers",
        "CreateMerchant",
        "AdvanceClock",
    }

    assert closed <= {rpc.descriptor.name for rpc in RPCS}
    assert closed.isdisjoint(rpc.descriptor.name for rpc in MERCHANTS_RPCS)
