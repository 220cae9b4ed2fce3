"""Every RPC, read from the protos."""

from collections.abc import Iterator
from typing import Final, NamedTuple

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from sparelane.attempts.v1 import (
    agents_pb2,
    attempts_pb2,
    debit_files_pb2,
    disputes_pb2,
    mandates_pb2,
    payers_pb2,
    setups_pb2,
)
from sparelane.bills.v1 import bills_pb2, customers_pb2, erasures_pb2, payer_access_pb2
from sparelane.core.v1 import core_pb2, recovery_pb2, runtime_pb2
from sparelane.gateway.v1 import gateway_pb2, keys_pb2
from sparelane.ledger.v1 import ledger_pb2, period_books_pb2
from sparelane.notifier.v1 import notifier_pb2, webhooks_pb2
from sparelane.payouts.v1 import accounts_pb2, credit_files_pb2, payouts_pb2
from sparelane.reconciler.v1 import (
    cases_pb2,
    measures_pb2,
    periods_pb2,
    reconciler_pb2,
    statements_pb2,
)

# The owner of the calls that every process serves.
EVERYONE: Final = "core"

_FILES: Final = (
    runtime_pb2,
    recovery_pb2,
    gateway_pb2,
    keys_pb2,
    customers_pb2,
    erasures_pb2,
    bills_pb2,
    payer_access_pb2,
    mandates_pb2,
    setups_pb2,
    payers_pb2,
    attempts_pb2,
    agents_pb2,
    disputes_pb2,
    debit_files_pb2,
    ledger_pb2,
    period_books_pb2,
    payouts_pb2,
    accounts_pb2,
    credit_files_pb2,
    reconciler_pb2,
    cases_pb2,
    statements_pb2,
    periods_pb2,
    measures_pb2,
    notifier_pb2,
    webhooks_pb2,
)


class Rpc(NamedTuple):
    descriptor: MethodDescriptor
    owner: str
    path: str
    request: type[Message]
    response: type[Message]
    roles: frozenset[int]
    callers: frozenset[str]
    scope: int
    is_write: bool


def _read() -> Iterator[Rpc]:
    for file in _FILES:
        for service in file.DESCRIPTOR.services_by_name.values():
            for method in service.methods:
                options = method.GetOptions().Extensions
                is_write = "idempotency_key" in method.input_type.fields_by_name
                usual_scope = core_pb2.BILLING if is_write else core_pb2.READ
                callers = frozenset(options[core_pb2.callers])
                yield Rpc(
                    descriptor=method,
                    owner=service.full_name.split(".")[1],
                    path=f"/{service.full_name}/{method.name}",
                    request=GetMessageClass(method.input_type),
                    response=GetMessageClass(method.output_type),
                    roles=frozenset(
                        [*options[core_pb2.roles], *(core_pb2.SERVICE for _ in callers)]
                    ),
                    callers=callers,
                    scope=options[core_pb2.scope] or usual_scope,
                    is_write=is_write,
                )


RPCS: Final = tuple(_read())
# The services that store what callers give them.
KEEPERS: Final = sorted({rpc.owner for rpc in RPCS if rpc.is_write} - {EVERYONE})


def find(request: type[Message], owner: str | None = None) -> Rpc:
    """A request's type names its RPC. `owner` chooses where several services take that type."""
    (rpc,) = (
        r for r in RPCS if r.request is request and (not owner or r.owner in (owner, EVERYONE))
    )
    return rpc


def batch_field(request: type[Message]) -> str | None:
    """The field that holds the items of a Batch… request."""
    if not request.DESCRIPTOR.name.startswith("Batch"):
        return None
    (items,) = (field.name for field in request.DESCRIPTOR.fields if field.is_repeated)
    return str(items)
