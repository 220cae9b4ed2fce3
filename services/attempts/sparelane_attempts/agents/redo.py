"""After a restore, budgets, revocations, each proposal's limits and used mandates still count."""

import secrets
from typing import Final

from sparelane.attempts.v1 import agents_pb2 as pb
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, from_message, optional_instant
from sparelane.rows import replace
from sparelane.runtime.catalogue import types_of
from sparelane.runtime.consumer import Handlers
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import settings_of
from sparelane_attempts.agents.agent import Agent
from sparelane_attempts.agents.book import budgets
from sparelane_attempts.agents.proposal import CHARGED, MOVES, Proposal

# The other moves follow from the proposal's attempt.
_TRIGGERS: Final = {m.event: why for (_, why), m in MOVES.items() if m.target not in CHARGED}


async def _redo_agents(tx: Tx, events: list[Event]) -> None:
    merchants = await settings_of(tx, (event.merchant_id for event in events))
    async with budgets(tx, (event.subject_id for event in events)) as book:
        for event in events:
            told = data_of(event, pb.Agent)
            # One that was lost comes back for its proposals' sake, and no key opens it.
            agent = book.agents.get(told.id) or from_message(
                Agent,
                told,
                key_digest=secrets.token_bytes(),
                time_zone=merchants[told.merchant_id].time_zone,
                allowed_methods=tuple(told.allowed_methods),
                trusted_keys=(),
                consent_accepted_at=tx.now,
                consent_evidence="Lost in a restore.",
                traceparent=event.traceparent,
            )
            book.agents[told.id] = replace(agent, revoked_at=optional_instant(told, "revoked_at"))


async def _redo_proposals(tx: Tx, events: list[Event]) -> None:
    news = [(event, data_of(event, pb.Proposal)) for event in events]
    theirs = (told.id for _, told in news)
    async with budgets(tx, (told.agent_id for _, told in news), named=theirs) as book:
        for event, told in news:
            if told.id not in book.proposals:
                opened = from_message(
                    Proposal,
                    told,
                    hold="NONE",
                    bill_revision=0,
                    methods=tuple(told.methods),
                    traceparent=event.traceparent,
                )
                book.open(opened)
            book.move(book.proposals[told.id], _TRIGGERS[event.type], told.reason)


HANDLERS: Final[Handlers] = {types_of("agent"): _redo_agents, tuple(_TRIGGERS): _redo_proposals}
