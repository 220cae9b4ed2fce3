"""Records mandates and changes them. Each version of their terms goes into the history."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, Final

from sparelane.attempts.v1 import mandates_pb2 as pb
from sparelane.bills.v1.customers_pb2 import FindCustomersRequest, FindCustomersResponse
from sparelane.ids import customer_id, new_id
from sparelane.provider.bank_accounts import Vault
from sparelane.provider.profiles import Providers
from sparelane.refusal import Refusal, not_found, unknown_customer
from sparelane.rows import fields_of
from sparelane.runtime import idempotency
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import is_owned
from sparelane.runtime.tables import any_pair
from sparelane.runtime.writes import Command
from sparelane_attempts import mandate_rules as rules
from sparelane_attempts.mandate import Mandate
from sparelane_attempts.mandate_views import event_data, mandate_message
from sparelane_attempts.methods import pin_methods, seal_methods
from sparelane_attempts.store import MANDATES, VERSIONS, Version

Checked = Command[pb.CreateMandateRequest] | Refusal
Result = pb.MandateResults.Result

_VERSIONED: Final = [column.name for column in VERSIONS.c if column.name in MANDATES.c]


async def find_customers(
    client: Client, commands: list[Command[pb.CreateMandateRequest]]
) -> list[Checked]:
    ids = [customer_id(c.request.merchant_id, c.request.customer_reference) for c in commands]
    request = FindCustomersRequest(ids=ids)
    known = set((await client.call(request, FindCustomersResponse, wait_for_ready=True)).ids)
    return [
        command if each in known else unknown_customer(command.request.customer_reference)
        for each, command in zip(ids, commands, strict=True)
    ]


async def create_mandates(
    providers: Providers, vault: Vault, tx: Tx, commands: list[Checked]
) -> list[Result | Refusal]:
    """A rival with the same `external_id` loses at the unique index, and is run again."""
    requests = (each.request for each in commands if not isinstance(each, Refusal))
    names = {(each.external_id, each.merchant_id) for each in requests if each.external_id}
    theirs = any_pair(MANDATES.c.external_id, MANDATES.c.merchant_id, names)
    named = {(m.external_id, m.merchant_id): m for m in await MANDATES.select(tx, theirs)}
    created: list[Mandate] = []

    def create(given: pb.CreateMandateRequest, traceparent: str) -> Result | Refusal:
        if isinstance(request := seal_methods(vault, given), Refusal):
            return request
        digest = _digest(request) if request.external_id else b""
        if known := named.get((request.external_id, request.merchant_id)):
            if known.request_digest == digest:
                return Result(mandate=mandate_message(known), change="UNCHANGED")
            detail = f"Mandate {request.external_id!r} was created with other content. Update it."
            return Refusal("ALREADY_EXISTS", "MANDATE_CONFLICT", detail)
        pinned = _check_consent(tx, request) or pin_methods(providers, request, request.merchant_id)
        if isinstance(pinned, Refusal):
            return pinned
        mandate = rules.create(
            pinned, new_id=new_id("man"), digest=digest, traceparent=traceparent, now=tx.now
        )
        if isinstance(mandate, Refusal):
            return mandate
        named[mandate.external_id, mandate.merchant_id] = mandate
        created.append(mandate)
        tx.emit("mandate.created", event_data(mandate), mandate)
        return Result(mandate=mandate_message(mandate), change="CREATED")

    results = [
        each if isinstance(each, Refusal) else create(each.request, each.traceparent)
        for each in commands
    ]
    await MANDATES.insert(tx, created)
    await _keep_versions(tx, created)
    return results


def _digest(request: pb.CreateMandateRequest) -> bytes:
    content = pb.CreateMandateRequest()
    content.CopyFrom(request)
    # Its state moves on, and it is still the same mandate.
    for name in "idempotency_key", "pending", "suspended", "revoked":
        content.ClearField(name)
    return idempotency.digest(content)


def _check_consent(tx: Tx, request: Any) -> Refusal | None:
    if not hasattr(request, "consent"):
        return None
    # A sandbox's clock may stand in the past, while its users sign with today's date.
    return rules.check_consent(request.consent, latest_now=max(tx.now, datetime.now(UTC)))


def update(
    providers: Providers,
    vault: Vault,
    mandate: Mandate,
    given: pb.UpdateMandateRequest,
    now: datetime,
) -> rules.Decided:
    if isinstance(request := seal_methods(vault, given), Refusal):
        return request
    pinned = pin_methods(providers, request, mandate.merchant_id, mandate.methods)
    return pinned if isinstance(pinned, Refusal) else rules.update(mandate, pinned, now)


async def change_mandates(
    rule: Callable[[Mandate, Any, datetime], rules.Decided], tx: Tx, commands: list[Command[Any]]
) -> list[pb.Mandate | Refusal]:
    """Each request sees its mandate as the time and the requests before it have left it."""
    loaded = await MANDATES.by_id(tx, (command.request.id for command in commands), lock=True)
    mandates, updated = dict(loaded), []

    def apply(changes: list[rules.Change]) -> None:
        for mandate, event in changes:
            if mandate.version != mandates[mandate.id].version:
                updated.append(mandate)
            mandates[mandate.id] = mandate
            tx.emit(event, event_data(mandate), mandate)

    def change(request: Any) -> pb.Mandate | Refusal:
        mandate = mandates.get(request.id)
        if not is_owned(mandate, request.merchant_id):
            return not_found("mandate", request.id)
        apply(rules.catch_up(mandate, now=tx.now))
        decided = _check_consent(tx, request) or rule(mandates[mandate.id], request, tx.now)
        if isinstance(decided, Refusal):
            return decided
        apply(decided)
        return mandate_message(mandates[mandate.id])

    results = [change(command.request) for command in commands]
    await MANDATES.save(tx, mandates, loaded=loaded)
    await _keep_versions(tx, updated)
    return results


async def turn_mandates(tx: Tx, due: list[Mandate]) -> None:
    changes = [change for mandate in due for change in rules.catch_up(mandate, now=tx.now)]
    for mandate, event in changes:
        tx.emit(event, event_data(mandate), mandate)
    await MANDATES.update(tx, {mandate.id: mandate for mandate, _ in changes}.values())


async def _keep_versions(tx: Tx, mandates: Iterable[Mandate]) -> None:
    def version(mandate: Mandate) -> Version:
        fields: dict[str, Any] = fields_of(mandate) | {"created_at": tx.now}
        return Version(mandate_id=mandate.id, **{name: fields[name] for name in _VERSIONED})

    await VERSIONS.insert(tx, list(map(version, mandates)))
