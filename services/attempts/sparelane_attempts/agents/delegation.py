"""Records what a payer lets an agent do, and takes that back. Only a key's digest is kept."""

import secrets
from datetime import datetime, timedelta
from typing import Any, Final, cast

from sparelane.attempts.v1 import agents_pb2 as pb
from sparelane.attempts.v1.mandates_pb2 import Consent
from sparelane.core.v1.runtime_pb2 import ErasePayersRequest, ErasureHold
from sparelane.ids import AGENT_KEY_PREFIX, customer_id, new_id
from sparelane.messages import from_message, instant, optional_instant, to_message
from sparelane.money import CURRENCY
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime import auth
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import await_merchants, settings_of
from sparelane.runtime.reads import get, is_owned, page
from sparelane.runtime.service import Service
from sparelane.runtime.tables import any_of
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command
from sparelane_attempts.agents.agent import Agent, Period, TrustedKey
from sparelane_attempts.agents.ap2.chain import is_on_curve
from sparelane_attempts.agents.book import budgets
from sparelane_attempts.agents.store import AGENTS, UNCHARGED_OF_AGENTS
from sparelane_attempts.mandates import check_consent, find_customers

_USUAL_LIFE: Final = timedelta(days=365)


async def find_owners(
    service: Service, gateway: Consumer, commands: list[Command[Any]]
) -> list[Command[Any] | Refusal]:
    await await_merchants(service.database, gateway, commands)
    return await find_customers(service.client, commands)


async def create_agents(
    tx: Tx, commands: list[Command[pb.CreateAgentRequest] | Refusal]
) -> list[pb.Agent | Refusal]:
    known = (each for each in commands if not isinstance(each, Refusal))
    merchants = await settings_of(tx, (each.request.merchant_id for each in known))
    made = []

    def create(command: Command[pb.CreateAgentRequest]) -> pb.Agent | Refusal:
        key = AGENT_KEY_PREFIX + secrets.token_urlsafe(32)
        agent = _agent(command, key, merchants[command.request.merchant_id].time_zone, now=tx.now)
        if agent.expires_at <= tx.now:
            return invalid([f"expires_at: must be after {tx.now.isoformat()}"])
        if not all(map(is_on_curve, agent.trusted_keys)):
            return invalid(["trusted_keys, trusted_issuers: each key must be a point on P-256"])
        if refusal := check_consent(tx, command.request):
            return refusal
        made.append(agent)
        _tell(tx, "agent.created", agent)
        return _view(agent, tx.now, api_key=key)

    results = [each if isinstance(each, Refusal) else create(each) for each in commands]
    await AGENTS.insert(tx, made)
    return results


def _agent(
    command: Command[pb.CreateAgentRequest], key: str, time_zone: str, *, now: datetime
) -> Agent:
    asked = command.request
    given = {field.name: value for field, value in asked.ListFields()}
    own = (TrustedKey(x=key.x, y=key.y) for key in asked.trusted_keys)
    issuers = (from_message(TrustedKey, i, x=i.key.x, y=i.key.y) for i in asked.trusted_issuers)
    return Agent(
        id=new_id("agt"),
        merchant_id=asked.merchant_id,
        customer_id=customer_id(asked.merchant_id, asked.customer_reference),
        customer_reference=asked.customer_reference,
        name=asked.name,
        key_digest=auth.key_digest(key),
        budget_cents=asked.budget_cents,
        currency=CURRENCY,
        period=cast(Period, pb.Agent.Period.Name(asked.period or pb.Agent.TOTAL)),
        time_zone=time_zone,
        max_amount_cents=given.get("max_amount_cents"),
        approval_above_cents=given.get("approval_above_cents"),
        allowed_methods=tuple(asked.allowed_methods),
        trusted_keys=(*own, *issuers),
        consent_accepted_at=instant(asked.consent.accepted_at),
        consent_evidence=asked.consent.evidence,
        traceparent=command.traceparent,
        created_at=now,
        expires_at=optional_instant(asked, "expires_at") or now + _USUAL_LIFE,
    )


async def revoke_agents(
    tx: Tx, commands: list[Command[pb.RevokeAgentRequest]]
) -> list[pb.Agent | Refusal]:
    """A charge that is queued is stopped by the dispatcher's last check."""

    def revoke(request: pb.RevokeAgentRequest) -> pb.Agent | Refusal:
        if not is_owned(agent := book.agents.get(request.id), request.merchant_id):
            return not_found("agent", request.id)
        if not agent.revoked_at:
            book.agents[agent.id] = replace(agent, revoked_at=tx.now)
            for proposal in [p for p in book.proposals.values() if p.agent_id == agent.id]:
                book.move(proposal, "void", "AGENT_REVOKED")
            _tell(tx, "agent.revoked", book.agents[agent.id])
        return _view(book.agents[agent.id], tx.now)

    ids = [each.request.id for each in commands]
    async with budgets(tx, ids, UNCHARGED_OF_AGENTS, ids) as book:
        return [revoke(each.request) for each in commands]


async def erase_agents(tx: Tx, request: ErasePayersRequest) -> list[ErasureHold]:
    """What the payer consented to stays."""
    ids = [
        a.id for a in await AGENTS.select(tx, any_of(AGENTS.c.customer_id, request.customer_ids))
    ]
    revocations = (pb.RevokeAgentRequest(id=agent_id) for agent_id in ids)
    await revoke_agents(tx, [Command(each, "", auth.SPARELANE) for each in revocations])
    revoked = (await AGENTS.by_id(tx, ids)).values()
    await AGENTS.update(tx, [replace(each, customer_reference="", name="") for each in revoked])
    return []


async def get_agent(tx: Tx, request: pb.GetAgentRequest) -> pb.Agent:
    return _view(await get(tx, AGENTS, "agent", request.agent_id, request.merchant_id), tx.now)


async def list_agents(tx: Tx, request: pb.ListAgentsRequest) -> pb.ListAgentsResponse:
    agents, cursor = await page(tx, AGENTS, request)
    return pb.ListAgentsResponse(data=[_view(each, tx.now) for each in agents], next_cursor=cursor)


async def authenticate(tx: Tx, request: pb.AuthenticateAgentRequest) -> pb.Agent:
    for agent in await AGENTS.select(tx, AGENTS.c.key_digest == request.key_digest):
        return _impersonal(agent, tx.now)
    return pb.Agent()


def _tell(tx: Tx, event: str, agent: Agent) -> None:
    tx.emit(event, _impersonal(agent, tx.now), agent)


def _impersonal(agent: Agent, now: datetime) -> pb.Agent:
    return _view(agent, now, name="", customer_reference="", consent=None, trusted_issuers=())


def _view(agent: Agent, now: datetime, **given: object) -> pb.Agent:
    keys = {k: to_message(pb.PublicKey, k, kty="EC", crv="P-256") for k in agent.trusted_keys}
    usual = {
        "state": agent.state_at(now),
        "trusted_keys": [jwk for key, jwk in keys.items() if not key.vct],
        "trusted_issuers": [to_message(pb.TrustedIssuer, k, key=keys[k]) for k in keys if k.vct],
        "consent": Consent(accepted_at=agent.consent_accepted_at, evidence=agent.consent_evidence),
    }
    return to_message(pb.Agent, agent.as_of(now), **usual | given)
