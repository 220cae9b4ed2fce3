"""Changes where a merchant is paid. That takes two people, and time for others to notice."""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from sparelane.core.v1.core_pb2 import Event
from sparelane.ids import new_id
from sparelane.messages import to_message
from sparelane.money import dollars
from sparelane.payouts.v1 import accounts_pb2 as pb
from sparelane.provider.adapter import Adapter, PayingOut
from sparelane.provider.bank_accounts import Vault, details_of
from sparelane.provider.profiles import Providers
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.auth import Caller
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import settings_of
from sparelane.runtime.reads import is_owned, page
from sparelane.runtime.tables import any_of
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command
from sparelane_payouts.account import COMING, CURRENT, MOVES, Account, State, Trigger
from sparelane_payouts.disbursement import Disbursement
from sparelane_payouts.store import ACCOUNTS

Result = pb.PayoutAccount | Refusal


async def by_merchant(
    tx: Tx, merchant_ids: Iterable[str], states: Sequence[State] = CURRENT, *, lock: bool = False
) -> dict[str, Account]:
    theirs = (any_of(ACCOUNTS.c.merchant_id, merchant_ids), any_of(ACCOUNTS.c.state, states))
    return {
        a.merchant_id: a for a in await (ACCOUNTS.lock if lock else ACCOUNTS.select)(tx, *theirs)
    }


def object_to_approver(caller: Caller, hands: Iterable[str]) -> Refusal | None:
    if caller.is_other_than(hands):
        return None
    detail = "Someone other than the person who asked for this has to approve it."
    return Refusal("PERMISSION_DENIED", "SECOND_PERSON_REQUIRED", detail)


def _move(tx: Tx, account: Account, trigger: Trigger, **changes: Any) -> Account:
    target, event = MOVES[account.state, trigger]
    if account.state == "SUSPENDED":
        tx.clear_case("PAYOUT_FAILED", account.id, account)
    after = replace(replace(account, state=target, activate_at=None, suspended_by=""), **changes)
    tx.emit(event, to_message(pb.PayoutAccount, after), after)
    return after


def _account(tx: Tx, merchant_id: str, adapter: Adapter, destination: str, masked: str) -> Account:
    return Account(
        id=new_id("acc"),
        merchant_id=merchant_id,
        provider=adapter.name,
        settles_to=adapter.settles_to,
        destination=destination,
        masked=masked,
        created_at=tx.now,
    )


async def propose(
    providers: Providers,
    vault: Vault,
    tx: Tx,
    commands: list[Command[pb.CreatePayoutAccountRequest]],
) -> list[Result]:
    merchant_ids = {command.request.merchant_id for command in commands}
    await tx.lock(merchant_ids)
    known, coming = await settings_of(tx, merchant_ids), await by_merchant(tx, merchant_ids, COMING)
    made = []

    def create(request: pb.CreatePayoutAccountRequest, caller: Caller) -> Result:
        if request.merchant_id not in known:
            return not_found("merchant", request.merchant_id)
        if rival := coming.get(request.merchant_id):
            detail = f"Account {rival.id} is already on its way. Cancel that first."
            return Refusal("ALREADY_EXISTS", "ACCOUNT_CHANGE_PENDING", detail)
        adapter = providers.choose(request.merchant_id, "payout", request.provider)
        if isinstance(adapter, Refusal):
            return adapter
        form = "token" if request.token else "bank_account"
        if not isinstance(adapter, PayingOut) or form not in adapter.pays_to:
            return invalid([f"{form}: {adapter.name} does not pay to one"])
        destination = masked = request.token
        if not request.token:
            details = details_of(request.bank_account)
            destination, masked = vault.seal(details), details.masked
        account = _account(tx, request.merchant_id, adapter, destination, masked)
        coming[account.merchant_id] = account = replace(
            account, requested_by=caller.person, hands=caller.hands
        )
        made.append(account)
        tx.emit(
            "payout_account.proposed", message := to_message(pb.PayoutAccount, account), account
        )
        return message

    results = [create(command.request, command.caller) for command in commands]
    await ACCOUNTS.insert(tx, made)
    return results


async def change(trigger: Trigger, tx: Tx, commands: Sequence[Command[Any]]) -> list[Result]:
    loaded = await ACCOUNTS.by_id(tx, (command.request.id for command in commands), lock=True)
    settings = await settings_of(tx, (account.merchant_id for account in loaded.values()))
    accounts = dict(loaded)

    def apply(request: Any, caller: Caller) -> Result:
        account, changes = accounts.get(request.id), {}
        if not is_owned(account, request.merchant_id):
            return not_found("payout_account", request.id)
        if (account.state, trigger) not in MOVES:
            detail = f"The account is {account.state}."
            return Refusal("FAILED_PRECONDITION", f"ACCOUNT_{account.state}", detail)
        if trigger == "approve":
            if refusal := object_to_approver(caller, account.hands):
                return refusal
            at = tx.now + timedelta(hours=settings[account.merchant_id].terms.cooling_off_hours)
            changes = {"approved_by": caller.person, "usable_at": at, "activate_at": at}
        accounts[account.id] = account = _move(tx, account, trigger, **changes)
        return to_message(pb.PayoutAccount, account)

    results = [apply(command.request, command.caller) for command in commands]
    await ACCOUNTS.save(tx, accounts, loaded=loaded)
    return results


async def activate(tx: Tx, due: list[Account]) -> None:
    old = await by_merchant(tx, (account.merchant_id for account in due), lock=True)
    await ACCOUNTS.update(tx, [_move(tx, account, "replace") for account in old.values()])
    await ACCOUNTS.update(tx, [_move(tx, account, "activate") for account in due])
    for account in due:
        tx.clear_case("NO_PAYOUT_ACCOUNT", account.merchant_id, account)


async def suspend(tx: Tx, bounced: Sequence[Disbursement]) -> None:
    """Paying a closed account every day would cost a fee each time, and get nowhere."""
    loaded = await ACCOUNTS.by_id(tx, (payout.account_id for payout in bounced), lock=True)
    accounts = dict(loaded)
    for payout in bounced:
        if (account := accounts[payout.account_id]).state == "ACTIVE":
            accounts[account.id] = _move(tx, account, "suspend", suspended_by=payout.id)
            detail = (
                f"{dollars(payout.amount_cents)} did not arrive ({payout.code}). Payouts wait until"
                " the account is replaced or resumed."
            )
            tx.raise_case("PAYOUT_FAILED", account.id, payout, detail, payout.amount_cents)
    await ACCOUNTS.save(tx, accounts, loaded=loaded)


async def open_sandbox_accounts(providers: Providers, tx: Tx, events: list[Event]) -> None:
    """In the sandbox a new merchant can be paid at once."""
    accounts = []
    for event in (each for each in events if each.type == "merchant.created"):
        adapter = providers.choose(event.merchant_id, "payout")
        if isinstance(adapter, PayingOut) and "token" in adapter.pays_to:
            account = _account(tx, event.merchant_id, adapter, "ok", "ok")
            accounts.append(replace(account, state="ACTIVE", usable_at=tx.now))
    await ACCOUNTS.insert(tx, accounts)


async def list_accounts(
    tx: Tx, request: pb.ListPayoutAccountsRequest
) -> pb.ListPayoutAccountsResponse:
    accounts, cursor = await page(tx, ACCOUNTS, request)
    data = [to_message(pb.PayoutAccount, each) for each in accounts]
    return pb.ListPayoutAccountsResponse(data=data, next_cursor=cursor)


async def count_accounts(tx: Tx, provider: str) -> int:
    """Those that may yet be paid through the profile."""
    c = ACCOUNTS.c
    return len(await ACCOUNTS.select(tx, c.provider == provider, any_of(c.state, COMING + CURRENT)))
