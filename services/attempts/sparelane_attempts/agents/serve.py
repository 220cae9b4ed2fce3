"""Which handler serves what, for agents."""

from functools import partial

from sparelane.attempts.v1 import agents_pb2 as pb
from sparelane.runtime.audit import check_guards
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Environment
from sparelane_attempts.agents import audit, delegation, endings, proposing
from sparelane_attempts.agents.ap2.checkout import get_checkout
from sparelane_attempts.agents.ap2.signer import Signer
from sparelane_attempts.agents.approvals import Approvals
from sparelane_attempts.agents.links import Links
from sparelane_attempts.agents.store import HISTORY, PROPOSALS
from sparelane_attempts.agents.views import Views, list_changes


class AgentSettings(Environment):
    public_url: str


def serve_agents(service: Service, gateway: Consumer) -> Approvals:
    signer = Signer(service.secret("AP2 signatures"))
    links = Links(AgentSettings().public_url, service.secret("approval links"))
    views, approvals = Views(signer, links), Approvals(links)
    service.history.append(HISTORY)
    guards = partial(check_guards, ["delegation_is_kept", "delegation_is_fixed"])
    service.audits += [audit.check_budgets, guards]

    find_owners = partial(delegation.find_owners, service, gateway)
    service.write(pb.CreateAgentRequest, delegation.create_agents, prepare=find_owners)
    service.write(pb.RevokeAgentRequest, delegation.revoke_agents)
    service.erasers.append(delegation.erase_agents)
    service.read(pb.GetAgentRequest, delegation.get_agent)
    service.read(pb.ListAgentsRequest, delegation.list_agents)
    service.read(pb.AuthenticateAgentRequest, delegation.authenticate)

    service.write(
        pb.CreateProposalRequest,
        partial(proposing.propose, views),
        batch=pb.BatchCreateProposalsRequest,
        prepare=partial(proposing.prepare, service.database, service.client, signer),
    )
    service.read(pb.GetProposalRequest, views.get_proposal)
    service.read(pb.ListProposalsRequest, views.list_proposals)
    service.read(pb.ListProposalChangesRequest, list_changes)
    service.answer(pb.GetCheckoutRequest, partial(get_checkout, service, signer))
    service.answer(pb.ListSigningKeysRequest, signer.list_keys)

    service.read(pb.FindApprovalsRequest, approvals.find)
    service.read(pb.GetPayerProposalRequest, approvals.get)
    service.write(pb.DecideProposalRequest, approvals.decide)

    service.timer(PROPOSALS, "expires_at", endings.expire, prepare=endings.name_due)
    service.consume(
        "bills",
        {
            endings.BILL_CHANGES: endings.note_bill_changes,
            ("lease.refused",): endings.note_refusals,
        },
    )
    return approvals
