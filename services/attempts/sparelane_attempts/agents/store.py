"""The tables of agents and proposals."""

from datetime import datetime
from typing import Final

from sparelane.rows import Row
from sparelane.runtime.sql import Statement, among
from sparelane.runtime.tables import Table, constant
from sparelane_attempts.agents.agent import Agent
from sparelane_attempts.agents.proposal import Hold, Proposal


class ProposalChange(Row):
    proposal_id: str
    revision: int
    merchant_id: str
    agent_id: str
    type: str
    authorization_state: str
    hold: Hold
    counted_cents: int
    reason: str
    inputs: str
    changed_at: datetime


AGENTS: Final = Table("agents", Agent)
PROPOSALS: Final = Table("proposals", Proposal)
HISTORY: Final = Table("proposal_history", ProposalChange, key=["proposal_id", "revision"])

HAS_HELD: Final = PROPOSALS.c.hold != constant("NONE")
IS_UNCHARGED: Final = PROPOSALS.c.expires_at.is_not(None)
IS_WAITING: Final = IS_UNCHARGED & (PROPOSALS.c.stage == constant("APPROVAL_REQUIRED"))

BY_ID: Final = Statement(PROPOSALS.query(among(PROPOSALS.c.id)))
HELD_FOR_BILLS: Final = Statement(PROPOSALS.query(HAS_HELD, among(PROPOSALS.c.bill_id)))
WAITING_FOR_BILLS: Final = Statement(PROPOSALS.query(IS_WAITING, among(PROPOSALS.c.bill_id)))
UNCHARGED_OF_AGENTS: Final = Statement(PROPOSALS.query(IS_UNCHARGED, among(PROPOSALS.c.agent_id)))
