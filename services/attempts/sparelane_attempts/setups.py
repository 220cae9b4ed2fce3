"""Merchants' calls about hosted set-ups. One is stored before its provider hears of it."""

from sparelane.attempts.v1 import setups_pb2 as pb
from sparelane.ids import customer_id, new_id
from sparelane.messages import to_message
from sparelane.provider.adapter import HostingSetups
from sparelane.provider.profiles import Providers
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import is_owned, page
from sparelane.runtime.writes import Command
from sparelane_attempts.setup import LIFETIME, Setup, check_terms, object_to_adding
from sparelane_attempts.store import MANDATES, SETUPS


def tell_end(tx: Tx, setup: Setup) -> None:
    data = to_message(pb.Setup, setup, customer_reference="")
    tx.emit(f"setup.{setup.state.lower()}", data, setup)


async def create_setups(
    providers: Providers, tx: Tx, commands: list[Command[pb.CreateSetupRequest] | Refusal]
) -> list[pb.Setup | Refusal]:
    named = (each.request.mandate_id for each in commands if not isinstance(each, Refusal))
    mandates = await MANDATES.by_id(tx, named)

    def create(request: pb.CreateSetupRequest, traceparent: str) -> Setup | Refusal:
        if refusal := check_terms(request, now=tx.now):
            return refusal
        customer = customer_id(request.merchant_id, request.customer_reference)
        max_amount_cents = request.max_amount_cents
        if request.mandate_id:
            mandate = mandates.get(request.mandate_id)
            if mandate is None or mandate.customer_id != customer:
                return not_found("mandate", request.mandate_id)
            if refusal := object_to_adding(mandate, now=tx.now):
                return refusal
            max_amount_cents = mandate.max_amount_cents
        adapter = providers.choose(
            request.merchant_id, request.rail, request.provider, role=HostingSetups
        )
        if isinstance(adapter, Refusal):
            return adapter
        return Setup(
            id=new_id("set"),
            merchant_id=request.merchant_id,
            customer_id=customer,
            customer_reference=request.customer_reference,
            rail=request.rail,
            provider=adapter.name,
            max_amount_cents=max_amount_cents,
            request=request.SerializeToString(),
            mandate_id=request.mandate_id,
            traceparent=traceparent,
            created_at=tx.now,
            expires_at=tx.now + LIFETIME,
            check_at=tx.now + LIFETIME,
        )

    made = [c if isinstance(c, Refusal) else create(c.request, c.traceparent) for c in commands]
    await SETUPS.insert(tx, [each for each in made if isinstance(each, Setup)])
    return [each if isinstance(each, Refusal) else to_message(pb.Setup, each) for each in made]


async def cancel_setups(
    tx: Tx, commands: list[Command[pb.CancelSetupRequest]]
) -> list[pb.Setup | Refusal]:
    loaded = await SETUPS.by_id(tx, (command.request.id for command in commands), lock=True)
    setups = dict(loaded)

    def cancel(request: pb.CancelSetupRequest) -> pb.Setup | Refusal:
        setup = setups.get(request.id)
        if not is_owned(setup, request.merchant_id):
            return not_found("setup", request.id)
        if setup.state == "COMPLETED":
            detail = f"The method is saved. Update or revoke {setup.mandate_id} instead."
            return Refusal("FAILED_PRECONDITION", "SETUP_COMPLETED", detail)
        if setup.state == "OPEN":
            setups[setup.id] = setup = setup.ended("CANCELLED", now=tx.now)
            tell_end(tx, setup)
        return to_message(pb.Setup, setup)

    results = [cancel(command.request) for command in commands]
    await SETUPS.save(tx, setups, loaded=loaded)
    return results


async def list_setups(tx: Tx, request: pb.ListSetupsRequest) -> pb.ListSetupsResponse:
    setups, cursor = await page(tx, SETUPS, request)
    data = [to_message(pb.Setup, each) for each in setups]
    return pb.ListSetupsResponse(data=data, next_cursor=cursor)
