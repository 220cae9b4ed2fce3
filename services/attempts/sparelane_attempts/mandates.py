"""Records mandates and changes them. Each version of their terms goes into the history."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from sparelane.attempts.v1 import mandates_pb2 as pb
from sparelane.bills.v1.customers_pb2 import FindCustomersRequest, FindCustomersResponse
from sparelane.ids import customer_id, new_id
from sparelane.provider.bank_accounts import Vault
from sparelane.provider.profiles import Providers
from sparelane.refusal import Refusal, not_found, unknown_customer
from sparelane.runtime import idempotency
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import is_owned
from sparelane.runtime.tables import any_pair
from sparelane.runtime.writes import Command
from sparelane_attempts import mandate_rules as rules
from sparelane_attempts.mandate import Mandate
from sparelane_attempts.mandate_drafts import changing
from sparelane_attempts.mandate_views import event_data, mandate_message
from sparelane_attempts.methods import pin_methods, seal_methods
from sparelane_attempts.store import MANDATES
from sparelane_attempts.tokens import Tokens

Checked = Command[pb.CreateMandateRequest] | Refusal
Result = pb.MandateResults.Result


async def find_customers(
    client: Client, commands: list[Command[Any]]
) -> list[Command[Any] | Refusal]:
    ids = [customer_id(c.request.merchant_id, c.request.customer_reference) for c in commands]
    request = FindCustomersRequest(ids=ids)
    known = set((await client.call(request, FindCustomersResponse, wait_for_ready=True)).ids)
    return [
        command if each in known else unknown_customer(command.request.customer_reference)
        for each, command in zip(ids, commands, strict=True)
    ]


async def create_mandates(
    providers: Providers, vault: Vault, tokens: Tokens, tx: Tx, commands: list[Checked]
) -> list[Result | Refusal]:
    """A rival with the same `external_id` loses at the unique index, and is run again."""
    requests = [each.request for each in commands if not isinstance(each, Refusal)]
    names = {(each.external_id, each.merchant_id) for each in requests if each.external_id}
    theirs = any_pair(MANDATES.c.external_id, MANDATES.c.merchant_id, names)
    named = {(m.external_id, m.merchant_id): m for m in await MANDATES.select(tx, theirs)}

    def create(given: pb.CreateMandateRequest, traceparent: str) -> Result | Refusal:
        if isinstance(request := seal_methods(vault, given), Refusal):
            return request
        digest = _digest(request) if request.external_id else b""
        if known := named.get((request.external_id, request.merchant_id)):
            if known.request_digest == digest:
                return Result(mandate=mandate_message(known), change="UNCHANGED")
            detail = f"Mandate {request.external_id!r} was created with other content. Update it."
            return Refusal("ALREADY_EXISTS", "MANDATE_CONFLICT", detail)
        pinned = check_consent(tx, request) or pin_methods(providers, request, request.merchant_id)
        if isinstance(pinned, Refusal):
            return pinned
        mandate = rules.create(
            pinned, new_id=new_id("man"), digest=digest, traceparent=traceparent, now=tx.now
        )
        if isinstance(mandate, Refusal):
            return mandate
        if isinstance(decided := claims.admit([rules.Change(mandate, "mandate.created")]), Refusal):
            return decided
        drafts.apply(decided)
        named[mandate.external_id, mandate.merchant_id] = mandate = drafts.mandates[mandate.id]
        return Result(mandate=mandate_message(mandate), change="CREATED")

    references = [*_tokens(requests), *(each.provider_reference for each in requests)]
    async with (
        changing(tx, (), references) as drafts,
        tokens.claims(tx, _tokens(requests)) as claims,
    ):
        return [
            each if isinstance(each, Refusal) else create(each.request, each.new_trace("mandate"))
            for each in commands
        ]


def _tokens(requests: Iterable[Any]) -> list[str]:
    return [method.token for each in requests for method in getattr(each, "methods", ())]


def _digest(request: pb.CreateMandateRequest) -> bytes:
    content = pb.CreateMandateRequest()
    content.CopyFrom(request)
    # Its state moves on, and it is still the same mandate.
    for name in "idempotency_key", "pending", "suspended", "revoked":
        content.ClearField(name)
    return idempotency.digest(content)


def check_consent(tx: Tx, request: Any) -> Refusal | None:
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
    rule: Callable[[Mandate, Any, datetime], rules.Decided],
    tokens: Tokens,
    tx: Tx,
    commands: list[Command[Any]],
) -> list[pb.Mandate | Refusal]:
    """Each request sees its mandate as the time and the requests before it have left it."""
    requests = [command.request for command in commands]

    def change(request: Any) -> pb.Mandate | Refusal:
        mandate = drafts.mandates.get(request.id)
        if not is_owned(mandate, request.merchant_id):
            return not_found("mandate", request.id)
        drafts.apply(rules.catch_up(mandate, now=tx.now))
        mandate = drafts.mandates[mandate.id]
        decided = check_consent(tx, request) or claims.admit(
            rule(mandate, request, tx.now), mandate
        )
        if isinstance(decided, Refusal):
            return decided
        drafts.apply(decided)
        return mandate_message(drafts.mandates[mandate.id])

    async with (
        changing(tx, (each.id for each in requests), _tokens(requests)) as drafts,
        tokens.claims(tx, _tokens(requests)) as claims,
    ):
        return list(map(change, requests))


async def turn_mandates(tx: Tx, due: list[Mandate]) -> None:
    changes = [change for mandate in due for change in rules.catch_up(mandate, now=tx.now)]
    for mandate, event in changes:
        tx.emit(event, event_data(mandate), mandate)
    await MANDATES.update(tx, {mandate.id: mandate for mandate, _ in changes}.values())
