from functools import partial

from sparelane.attempts.v1 import attempts_pb2, mandates_pb2
from sparelane.provider.connect import connect_provider
from sparelane.provider.serve import serve_payments
from sparelane.runtime.audit import check_guards
from sparelane.runtime.service import Service
from sparelane_attempts import leases, mandates, resolve, views
from sparelane_attempts.charges import CHARGES
from sparelane_attempts.store import BLOCKED, DECISIONS, MANDATES


def build(service: Service) -> None:
    service.history += [DECISIONS, BLOCKED]
    service.audits.append(partial(check_guards, ["consent_is_kept", "consent_is_fixed"]))

    service.write(
        mandates_pb2.CreateMandateRequest,
        mandates.create_mandates,
        batch=mandates_pb2.BatchCreateMandatesRequest,
        prepare=partial(mandates.find_customers, service.client),
    )
    service.write(
        mandates_pb2.RevokeMandateRequest,
        mandates.revoke_mandates,
        batch=mandates_pb2.BatchRevokeMandatesRequest,
    )
    service.read(mandates_pb2.GetMandateRequest, mandates.get_mandate)
    service.read(mandates_pb2.ListMandatesRequest, mandates.list_mandates)
    service.read(mandates_pb2.CheckMandatesRequest, mandates.check_mandates)
    service.timer(MANDATES, "revoke_at", mandates.complete_revocations)

    adapter = connect_provider(service)
    serve_payments(service, CHARGES, adapter)
    service.consume(
        "bills", {("lease.issued", "lease.recalled"): partial(leases.take_leases, adapter.name)}
    )
    service.write(attempts_pb2.ResolveAttemptRequest, resolve.resolve_attempts)
    service.read_of_bill(attempts_pb2.ListAttemptsRequest, views.list_attempts)
    service.read_of_bill(attempts_pb2.ListDecisionsRequest, views.list_decisions)
