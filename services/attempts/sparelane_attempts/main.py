from functools import partial
from typing import Any, Final

from sparelane.attempts.v1 import attempts_pb2
from sparelane.attempts.v1 import mandates_pb2 as pb
from sparelane.provider.connect import connect_provider
from sparelane.provider.serve import serve_payments
from sparelane.runtime.audit import check_guards
from sparelane.runtime.merchants import follow_gateway
from sparelane.runtime.service import Service
from sparelane_attempts import leases, mandate_views, mandates, policies, resolve, views
from sparelane_attempts import mandate_rules as rules
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.store import BLOCKED, DECISIONS, MANDATES, POLICIES, VERSIONS

_VERBS: Final[list[tuple[Any, Any, Any]]] = [
    (pb.UpdateMandateRequest, pb.BatchUpdateMandatesRequest, rules.update),
    (pb.ActivateMandateRequest, pb.BatchActivateMandatesRequest, rules.activate),
    (pb.SuspendMandateRequest, pb.BatchSuspendMandatesRequest, rules.suspend),
    (pb.ResumeMandateRequest, pb.BatchResumeMandatesRequest, rules.resume),
    (pb.RevokeMandateRequest, pb.BatchRevokeMandatesRequest, rules.revoke),
]


def build(service: Service) -> None:
    service.history += [DECISIONS, BLOCKED, VERSIONS, POLICIES]
    service.audits.append(partial(check_guards, ["consent_is_kept", "consent_is_fixed"]))

    service.write(
        pb.CreateMandateRequest,
        mandates.create_mandates,
        batch=pb.BatchCreateMandatesRequest,
        result=mandates.Result,
        prepare=partial(mandates.find_customers, service.client),
    )
    for request, batch, rule in _VERBS:
        service.write(request, partial(mandates.change_mandates, rule), batch=batch)
    service.read(pb.GetMandateRequest, mandate_views.get_mandate)
    service.read(pb.ListMandatesRequest, mandate_views.list_mandates)
    service.read(pb.ListMandateVersionsRequest, mandate_views.list_versions)
    service.read(pb.CheckMandatesRequest, mandate_views.check_mandates)
    service.timer(MANDATES, "turn_at", mandates.turn_mandates)

    follow_gateway(service, policies.keep_versions)
    service.read(attempts_pb2.ListRetryPoliciesRequest, policies.list_policies)

    adapter = connect_provider(service)
    serve_payments(service, CHARGES, adapter)
    service.consume(
        "bills", {("lease.issued", "lease.recalled"): partial(leases.take_leases, adapter.name)}
    )
    service.write(attempts_pb2.ResolveAttemptRequest, resolve.resolve_attempts)
    service.read_of_bill(attempts_pb2.ListAttemptsRequest, views.list_attempts)
    service.read_of_bill(attempts_pb2.ListDecisionsRequest, views.list_decisions)
