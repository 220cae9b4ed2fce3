"""Agents that one transaction has locked, and their proposals, which the same locks guard."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import datetime

from sparelane.bills.v1.bills_pb2 import Notice
from sparelane.ids import related_id
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.sql import Statement
from sparelane_attempts.agents import proposal as rules
from sparelane_attempts.agents.agent import Agent
from sparelane_attempts.agents.proposal import MOVES, Proposal, Trigger
from sparelane_attempts.agents.store import AGENTS, BY_ID, HISTORY, PROPOSALS, ProposalChange
from sparelane_attempts.agents.wording import proposal_message
from sparelane_attempts.attempt import Attempt


class Book:
    def __init__(self, tx: Tx, agents: Iterable[Agent], proposals: Iterable[Proposal]) -> None:
        self.tx = tx
        self.agents = {agent.id: agent for agent in agents}
        self.proposals = {proposal.id: proposal for proposal in proposals}
        self.changes: list[ProposalChange] = []

    def open(self, proposal: Proposal) -> None:
        self.proposals[proposal.id] = proposal
        self._record("proposal.created", proposal)

    def move(self, proposal: Proposal, trigger: Trigger, reason: str, inputs: str = "") -> Proposal:
        moved = rules.move(proposal, trigger, reason, now=self.tx.now)
        self._keep(MOVES[proposal.stage, trigger].event, moved, inputs)
        if trigger == "ask_payer":
            self.tx.emit("notice.issued", self._notice(moved), moved)
        return moved

    def object_to_charge(self, proposal_id: str, *, at: datetime) -> str:
        """Empty if the payer's authority stands, or the charge is no agent's."""
        if not proposal_id:
            return ""
        proposal = self.proposals.get(proposal_id)
        if not proposal or proposal.stage == "APPROVAL_REQUIRED":
            # It may have been charged before the restore, so no answer to its lease is safe.
            raise AssertionError(f"a restore has lost the authorisation of {proposal_id}")
        return rules.object_to_charge(self.agents[proposal.agent_id], proposal, at=at)

    def follow(self, attempt: Attempt) -> None:
        before = self.proposals[attempt.proposal_id]
        trigger, reason, cents = rules.outcome_of(attempt)
        target, _, event = MOVES[before.stage, trigger]
        sent_at = attempt.submitted_at or attempt.created_at
        dated = replace(
            before,
            attempt_id=attempt.id,
            spent_since=self.agents[before.agent_id].period_of(sent_at),
            accepted=attempt.status in ("PENDING", "SUCCEEDED"),
        )
        if (target, cents) != (before.stage, before.counted_cents):
            moved = rules.move(dated, trigger, reason, now=self.tx.now)
            self._keep(event, replace(moved, counted_cents=cents))
        elif dated != before:
            self._count(dated)

    def _keep(self, event: str, proposal: Proposal, inputs: str = "") -> None:
        self._count(proposal)
        self._record(event, proposal, inputs)
        self.tx.emit(event, proposal_message(proposal), proposal)

    def _count(self, proposal: Proposal) -> None:
        agent = self.agents[proposal.agent_id].as_of(self.tx.now)
        agent = rules.count(agent, self.proposals[proposal.id], -1)
        self.agents[agent.id] = rules.count(agent, proposal, 1)
        self.proposals[proposal.id] = proposal

    def _record(self, event: str, proposal: Proposal, inputs: str = "") -> None:
        self.changes.append(
            ProposalChange(
                proposal_id=proposal.id,
                revision=proposal.revision,
                merchant_id=proposal.merchant_id,
                agent_id=proposal.agent_id,
                type=event,
                authorization_state=proposal.authorization,
                hold=proposal.hold,
                counted_cents=proposal.counted_cents,
                reason=proposal.reason,
                inputs=inputs,
                changed_at=self.tx.now,
            )
        )

    def _notice(self, proposal: Proposal) -> Notice:
        return Notice(
            id=related_id("ntc", proposal.id),
            kind=Notice.APPROVAL_NEEDED,
            bill_id=proposal.bill_id,
            customer_id=self.agents[proposal.agent_id].customer_id,
            amount_cents=proposal.amount_cents,
            currency=proposal.currency,
            reason=proposal.reason,
        )


@asynccontextmanager
async def budgets(
    tx: Tx, agent_ids: Iterable[str], which: Statement = BY_ID, named: Iterable[str] = ()
) -> AsyncIterator[Book]:
    """Loads those of the agents' proposals that `which` picks. Lock any attempts first."""
    agents = await AGENTS.by_id(tx, agent_ids, lock=True)
    found = await PROPOSALS.fetch(tx, which, values=set(named)) if agents else []
    book = Book(tx, agents.values(), (each for each in found if each.agent_id in agents))
    loaded = dict(book.proposals)
    yield book
    await AGENTS.save(tx, book.agents, loaded=agents)
    await PROPOSALS.save(tx, book.proposals, loaded=loaded)
    await HISTORY.insert(tx, book.changes)


@asynccontextmanager
async def budgets_of(tx: Tx, proposal_ids: Iterable[str]) -> AsyncIterator[Book]:
    """With no proposal, it costs no statement."""
    known = await PROPOSALS.by_id(tx, filter(None, proposal_ids))
    agent_ids = (proposal.agent_id for proposal in known.values())
    async with budgets(tx, agent_ids, BY_ID, known) as book:
        yield book
