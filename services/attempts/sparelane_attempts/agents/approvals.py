"""The payer's decision on a proposal, by a link that no agent can get."""

from sparelane.attempts.v1 import agents_pb2 as pb
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import any_of
from sparelane.runtime.writes import Command
from sparelane_attempts.agents.agent import Agent
from sparelane_attempts.agents.book import Book, budgets_of
from sparelane_attempts.agents.links import Links
from sparelane_attempts.agents.proposal import Proposal
from sparelane_attempts.agents.store import AGENTS, IS_WAITING, PROPOSALS
from sparelane_attempts.agents.views import with_attempts
from sparelane_attempts.agents.wording import proposal_message
from sparelane_attempts.attempt import Attempt


class Approvals:
    def __init__(self, links: Links) -> None:
        self._links = links

    async def find(self, tx: Tx, request: pb.FindApprovalsRequest) -> pb.FindApprovalsResponse:
        of_bills = any_of(PROPOSALS.c.bill_id, request.bill_ids)
        waiting = await PROPOSALS.select(tx, IS_WAITING, of_bills)
        agents = await AGENTS.by_id(tx, (proposal.agent_id for proposal in waiting))
        approvals = [self._view(proposal, agents[proposal.agent_id]) for proposal in waiting]
        return pb.FindApprovalsResponse(approvals=approvals)

    async def get(self, tx: Tx, request: pb.GetPayerProposalRequest) -> pb.Approval:
        found = await PROPOSALS.by_id(tx, [self._links.named_by(request.token)])
        for proposal, attempt in await with_attempts(tx, list(found.values())):
            (agent,) = (await AGENTS.by_id(tx, [proposal.agent_id])).values()
            return self._view(proposal, agent, attempt)
        raise _no_such_link(request.token)

    async def decide(
        self, tx: Tx, commands: list[Command[pb.DecideProposalRequest]]
    ) -> list[pb.Approval | Refusal]:
        async with budgets_of(
            tx, (self._links.named_by(c.request.token) for c in commands)
        ) as book:
            return [self._decide(book, command.request) for command in commands]

    def _decide(self, book: Book, request: pb.DecideProposalRequest) -> pb.Approval | Refusal:
        if not (proposal := book.proposals.get(self._links.named_by(request.token))):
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

    def _view(
        self, proposal: Proposal, agent: Agent, attempt: Attempt | None = None
    ) -> pb.Approval:
        token, shown = self._links.token(proposal.id), proposal_message(proposal, attempt)
        return pb.Approval(token=token, proposal=shown, agent_name=agent.name)


def _no_such_link(token: str) -> Refusal:
    return not_found("proposal", token.partition(".")[0])
