"""The payer's decision on a proposal, by a link that only the payer is sent."""

import hmac

from sparelane.attempts.v1 import agents_pb2 as pb
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import any_of
from sparelane.runtime.writes import Command
from sparelane_attempts.agents.agent import Agent
from sparelane_attempts.agents.book import Book, budgets_of
from sparelane_attempts.agents.proposal import Proposal
from sparelane_attempts.agents.store import AGENTS, IS_WAITING, PROPOSALS
from sparelane_attempts.agents.wording import proposal_message


class Approvals:
    def __init__(self, link_secret: bytes) -> None:
        self._link_secret = link_secret

    async def find(self, tx: Tx, request: pb.FindApprovalsRequest) -> pb.FindApprovalsResponse:
        of_bills = any_of(PROPOSALS.c.bill_id, request.bill_ids)
        waiting = await PROPOSALS.select(tx, IS_WAITING, of_bills)
        agents = await AGENTS.by_id(tx, (proposal.agent_id for proposal in waiting))
        approvals = [self._view(proposal, agents[proposal.agent_id]) for proposal in waiting]
        return pb.FindApprovalsResponse(approvals=approvals)

    async def get(self, tx: Tx, request: pb.GetPayerProposalRequest) -> pb.Approval:
        for proposal in (await PROPOSALS.by_id(tx, [self._named_by(request.token)])).values():
            (agent,) = (await AGENTS.by_id(tx, [proposal.agent_id])).values()
            return self._view(proposal, agent)
        raise _no_such_link(request.token)

    async def decide(
        self, tx: Tx, commands: list[Command[pb.DecideProposalRequest]]
    ) -> list[pb.Approval | Refusal]:
        async with budgets_of(tx, (self._named_by(c.request.token) for c in commands)) as book:
            return [self._decide(book, command.request) for command in commands]

    def _decide(self, book: Book, request: pb.DecideProposalRequest) -> pb.Approval | Refusal:
        if not (proposal := book.proposals.get(self._named_by(request.token))):
            return _no_such_link(request.token)
        in_time = proposal.expires_at and book.tx.now < proposal.expires_at
        if proposal.stage != "APPROVAL_REQUIRED" or not in_time:
            detail = "This proposal has been decided, or has ended."
            return Refusal("FAILED_PRECONDITION", "PROPOSAL_NOT_WAITING", detail)
        if request.approve:
            proposal = book.move(proposal, "authorize", "APPROVED_BY_PAYER")
        else:
            proposal = book.move(proposal, "void", "REFUSED_BY_PAYER")
        return self._view(proposal, book.agents[proposal.agent_id])

    def _view(self, proposal: Proposal, agent: Agent) -> pb.Approval:
        shown = proposal_message(proposal)
        return pb.Approval(token=self._token(proposal.id), proposal=shown, agent_name=agent.name)

    def _token(self, proposal_id: str) -> str:
        signature = hmac.digest(self._link_secret, proposal_id.encode(), "sha256")
        return f"{proposal_id}.{signature[:16].hex()}"

    def _named_by(self, token: str) -> str:
        proposal_id = token.partition(".")[0]
        is_ours = hmac.compare_digest(token.encode(), self._token(proposal_id).encode())
        return proposal_id if is_ours else ""


def _no_such_link(token: str) -> Refusal:
    return not_found("proposal", token.partition(".")[0])
