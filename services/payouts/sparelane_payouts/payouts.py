"""What people ask of payouts: one now, an approval, a cancellation or a decision."""

from collections.abc import Callable, Sequence
from typing import Any

from sparelane.payouts.v1 import payouts_pb2 as pb
from sparelane.provider.desk import Desk
from sparelane.provider.profiles import Providers
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.auth import Caller
from sparelane.runtime.consumer import Consumer
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import is_owned
from sparelane.runtime.writes import Command
from sparelane_payouts.accounts import object_to_approver
from sparelane_payouts.disbursement import Disbursement
from sparelane_payouts.drafts import drafter_for
from sparelane_payouts.sending import SENDING
from sparelane_payouts.store import PAYEES
from sparelane_payouts.views import payout_message

Result = pb.Payout | Refusal
Verb = Callable[[Desk[Disbursement], Disbursement, Caller], Refusal | None]


def _shown(results: Sequence[Disbursement | Refusal]) -> list[Result]:
    return [each if isinstance(each, Refusal) else payout_message(each) for each in results]


async def catch_up(sources: Sequence[Consumer], commands: list[Command[Any]]) -> list[Command[Any]]:
    """So that a balance or a setting that the caller has just seen counts here too."""
    for consumer in sources:
        await consumer.try_to_catch_up()
    return commands


async def create_payouts(tx: Tx, commands: list[Command[pb.CreatePayoutRequest]]) -> list[Result]:
    merchant_ids = [command.request.merchant_id for command in commands]
    available = {
        key: p.available_cents for key, p in (await PAYEES.by_id(tx, merchant_ids)).items()
    }
    drafter = await drafter_for(tx, merchant_ids)
    results = [
        drafter.draft(
            key, available.get(key, 0), requested_by=each.caller.person, hands=each.caller.hands
        )
        for key, each in zip(merchant_ids, commands, strict=True)
    ]
    await drafter.save()
    return _shown(results)


async def change_payouts(verb: Verb, tx: Tx, commands: Sequence[Command[Any]]) -> list[Result]:
    def change(request: Any, caller: Caller) -> Disbursement | Refusal:
        payout = desk.payments.get(request.id)
        if not is_owned(payout, request.merchant_id) or payout.kind != "payout":
            return not_found("payout", request.id)
        return verb(desk, payout, caller) or desk.payments[payout.id]

    async with SENDING.desk(tx, (command.request.id for command in commands)) as desk:
        return _shown([change(command.request, command.caller) for command in commands])


def approve(
    providers: Providers, desk: Desk[Disbursement], payout: Disbursement, caller: Caller
) -> Refusal | None:
    if payout.reason != "NEEDS_APPROVAL":
        detail = "The payout is not waiting for approval."
        return Refusal("FAILED_PRECONDITION", "PAYOUT_NOT_AWAITING_APPROVAL", detail)
    if not payout.hands:
        # Nobody asked for a scheduled payout, so its first approver is the first person.
        desk.put(replace(payout, requested_by=caller.person, hands=caller.hands))
        return None
    if refusal := object_to_approver(caller, payout.hands):
        return refusal
    desk.put(payout := replace(payout, waits_for="", approved_by=caller.person))
    desk.send(payout, providers.by_name.get(payout.provider))
    desk.tx.emit("payout.approved", payout_message(payout), payout)
    desk.tx.clear_case("PAYOUT_NEEDS_APPROVAL", payout.id, payout)
    return None


def cancel(desk: Desk[Disbursement], payout: Disbursement, caller: Caller) -> Refusal | None:
    if payout.state != "RESERVED":
        detail = f"Only a RESERVED payout can be cancelled, and this one is {payout.state}."
        return Refusal("FAILED_PRECONDITION", "PAYOUT_NOT_CANCELLABLE", detail)
    desk.withdraw(payout, "CANCELLED")
    return None
