from functools import partial
from typing import Any, Final

from sparelane.attempts.v1 import attempts_pb2, disputes_pb2, setups_pb2
from sparelane.attempts.v1 import mandates_pb2 as pb
from sparelane.payments.v1.payments_pb2 import ObserveMethodsRequest
from sparelane.provider.aba.serve import serve_bank_files
from sparelane.provider.bank_accounts import Vault
from sparelane.provider.pauses import serve_pauses
from sparelane.provider.profiles import Providers, connect_providers
from sparelane.provider.resolve import serve_corrections
from sparelane.provider.serve import serve_payments
from sparelane.runtime import contracts
from sparelane.runtime.audit import check_guards
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import follow_gateway
from sparelane.runtime.restore import RESTORED
from sparelane.runtime.service import Service
from sparelane_attempts import (
    charges,
    disputes,
    erasure,
    forgotten,
    leases,
    mandate_views,
    mandates,
    method_news,
    payers,
    policies,
    provider_views,
    redo,
    setup_checks,
    setups,
    store,
    views,
)
from sparelane_attempts import mandate_rules as rules
from sparelane_attempts.agents.serve import serve_agents
from sparelane_attempts.dispute_records import Records
from sparelane_attempts.store import (
    BLOCKED,
    DECISIONS,
    DISPUTES,
    MANDATES,
    NEWS,
    POLICIES,
    SETUPS,
    VERSIONS,
)
from sparelane_attempts.tokens import Tokens

_VERBS: Final[list[tuple[Any, Any, Any]]] = [
    (pb.ActivateMandateRequest, pb.BatchActivateMandatesRequest, rules.activate),
    (pb.SuspendMandateRequest, pb.BatchSuspendMandatesRequest, rules.suspend),
    (pb.ResumeMandateRequest, pb.BatchResumeMandatesRequest, rules.resume),
    (pb.RevokeMandateRequest, pb.BatchRevokeMandatesRequest, rules.revoke),
]


def build(service: Service) -> None:
    providers, vault = connect_providers(service), Vault(service)
    tokens = Tokens(providers, sandbox=service.settings.sandbox)
    service.history += [DECISIONS, BLOCKED, VERSIONS, POLICIES, NEWS]
    guards = ["consent_is_kept", "consent_is_fixed", "agents_consent_is_fixed"]
    service.audits.append(partial(check_guards, guards))
    service.erasers += [erasure.erase_mandates, erasure.erase_evidence, erasure.erase_aged_consent]

    service.write(
        pb.CreateMandateRequest,
        partial(mandates.create_mandates, providers, vault, tokens),
        batch=pb.BatchCreateMandatesRequest,
        result=mandates.Result,
        prepare=partial(mandates.find_customers, service.client),
    )
    update = (
        pb.UpdateMandateRequest,
        pb.BatchUpdateMandatesRequest,
        partial(mandates.update, providers, vault),
    )
    for request, batch, rule in update, *_VERBS:
        service.write(request, partial(mandates.change_mandates, rule, tokens), batch=batch)
    service.read(pb.GetMandateRequest, mandate_views.get_mandate)
    service.read(pb.ListMandatesRequest, mandate_views.list_mandates)
    service.read(pb.ListMandateVersionsRequest, mandate_views.list_versions)
    service.read(pb.CheckMandatesRequest, partial(_check_mandates, service, providers))
    service.timer(MANDATES, "turn_at", mandates.turn_mandates)

    approvals = serve_agents(service, follow_gateway(service, policies.keep_versions))
    payers.serve_payers(service, providers, approvals)
    service.read(attempts_pb2.ListRetryPoliciesRequest, policies.list_policies)

    serve_payments(service, charges.CHARGES, providers, store.count_mandates)
    serve_bank_files(service, charges.CHARGES, providers, "debit")
    # Before the leases, which may follow the news of a restore in the same batch.
    service.consume("bills", {(RESTORED,): forgotten.note_restores})
    service.consume(
        "bills", {("lease.issued", "lease.recalled"): partial(leases.take_leases, providers)}
    )
    serve_corrections(service, charges.CHARGES, {"charge": attempts_pb2.ResolveAttemptRequest})
    service.consume("ledger", {("collection.set_aside",): charges.note_set_aside})
    service.read(attempts_pb2.FindChargesRequest, partial(views.find_charges, vault))
    service.read_of_bill(attempts_pb2.ListAttemptsRequest, views.list_attempts)
    service.read_of_bill(attempts_pb2.ListDecisionsRequest, views.list_decisions)
    _serve_disputes(service, providers)
    _serve_setups(service, providers, tokens)
    serve_pauses(service)
    service.redo = redo.plan(providers)


async def _check_mandates(
    service: Service, providers: Providers, tx: Tx, request: pb.CheckMandatesRequest
) -> pb.CheckMandatesResponse:
    # Whoever has submitted these bills waits for the answer.
    service.database.courtesy.note_call(len(request.bills))
    return await mandate_views.check_mandates(providers, tx, request)


def _serve_setups(service: Service, providers: Providers, tokens: Tokens) -> None:
    checker = setup_checks.Checker(service, providers, tokens)
    service.write(
        setups_pb2.CreateSetupRequest,
        partial(setups.create_setups, providers),
        prepare=partial(mandates.find_customers, service.client),
    )
    create = contracts.find(setups_pb2.CreateSetupRequest)
    service.handlers[create] = partial(checker.then_open, service.handlers[create])
    service.write(setups_pb2.CancelSetupRequest, setups.cancel_setups)
    service.answer(setups_pb2.GetSetupRequest, checker.get)
    service.read(setups_pb2.ListSetupsRequest, setups.list_setups)
    service.timer(
        SETUPS,
        "check_at",
        partial(setup_checks.store_timed_checks, tokens),
        prepare=checker.ask_about,
    )
    service.read(ObserveMethodsRequest, method_news.observe_methods)
    service.answer(
        setups_pb2.ListProvidersRequest, partial(provider_views.list_providers, providers)
    )
    service.read(setups_pb2.GetBacklogsRequest, partial(provider_views.get_backlogs, providers))


def _serve_disputes(service: Service, providers: Providers) -> None:
    records = Records(service.database, service.client)
    service.read(disputes_pb2.GetDisputeRequest, disputes.get_dispute)
    service.read(disputes_pb2.ListDisputesRequest, disputes.list_disputes)
    service.answer(disputes_pb2.GetDisputeEvidenceRequest, records.get_evidence)
    submit = partial(disputes.store_answers, "submit")
    service.write(disputes_pb2.SubmitDisputeEvidenceRequest, submit, prepare=records.prepare)
    service.write(disputes_pb2.AcceptDisputeRequest, disputes.accept)
    ask = partial(disputes.ask_provider, providers, service.database)
    service.timer(DISPUTES, "ask_at", disputes.store_replies, prepare=ask)
    service.timer(DISPUTES, "remind_at", disputes.remind)
