"""Drafts payouts. A draft is stored first, as its id is the key under which the ledger reserves."""

from collections.abc import Collection
from typing import Any

from sparelane.calendar import SYDNEY
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane.ids import new_id
from sparelane.money import CURRENCY
from sparelane.refusal import Refusal, not_found
from sparelane.runtime import telemetry
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import settings_of
from sparelane.runtime.tables import any_of
from sparelane_payouts import accounts
from sparelane_payouts.account import Account
from sparelane_payouts.disbursement import Disbursement
from sparelane_payouts.store import DISBURSEMENTS, IS_UNFUNDED, with_doubted_payouts
from sparelane_payouts.timetable import is_paused
from sparelane_payouts.views import payout_message


class Drafter:
    def __init__(
        self,
        tx: Tx,
        settings: dict[str, MerchantSettings],
        current: dict[str, Account],
        unfunded: list[Disbursement],
        doubted: set[str],
    ) -> None:
        self.settings = settings
        self.made: list[Disbursement] = []
        self._tx = tx
        self._accounts = current
        self._doubted = doubted
        self._drafting = {each.merchant_id for each in unfunded if each.kind == "payout"}
        self._refunding = {each.merchant_id for each in unfunded if each.waits_for == "NO_FUNDS"}

    def draft(self, merchant_id: str, available_cents: int, **given: Any) -> Disbursement | Refusal:
        if merchant_id not in self.settings:
            return not_found("merchant", merchant_id)
        if objection := self._object(merchant_id, available_cents, given.get("minimum_cents", 0)):
            return Refusal("FAILED_PRECONDITION", *objection)
        account, payout_id, now = self._accounts[merchant_id], new_id("po"), self._tx.now
        draft = Disbursement(
            id=payout_id,
            kind="payout",
            merchant_id=merchant_id,
            subject_id=payout_id,
            external_id="",
            payer_id="",
            provider=account.provider,
            settles_to=account.settles_to,
            rail="becs",
            destination=account.destination,
            account_id=account.id,
            amount_cents=0,
            currency=CURRENCY,
            traceparent=telemetry.new_trace("payout"),
            created_at=now,
            banking_date=now.astimezone(SYDNEY).date(),
            reserve_at=now,
            **given,
        )
        self._drafting.add(merchant_id)
        self.made.append(draft)
        self._tx.emit("payout.drafted", payout_message(draft), draft)
        return draft

    def _object(self, merchant_id: str, cents: int, minimum_cents: int) -> tuple[str, str] | None:
        if is_paused(self.settings[merchant_id]):
            return "PAYOUTS_PAUSED", "Payouts are paused."
        if (account := self._accounts.get(merchant_id)) is None:
            return "NO_PAYOUT_ACCOUNT", "Money is waiting, and there is no account to pay it into."
        if account.state == "SUSPENDED":
            return "ACCOUNT_SUSPENDED", "A payout did not arrive. Replace or resume the account."
        if merchant_id in self._doubted:
            return "PAYOUT_IN_DOUBT", "A payout that failed may have paid this money after all."
        if merchant_id in self._refunding:
            return "REFUND_WAITING", "A refund is waiting for funds, and goes first."
        if merchant_id in self._drafting:
            return "PAYOUT_IN_PROGRESS", "Another payout is taking all that is available."
        if cents < max(minimum_cents, 1):
            return "NOTHING_AVAILABLE", "There is nothing to pay out."
        return None

    async def save(self) -> None:
        await DISBURSEMENTS.insert(self._tx, self.made)


async def drafter_for(tx: Tx, merchant_ids: Collection[str]) -> Drafter:
    """A rival's draft for the same merchant loses at a unique index, and is run again."""
    theirs = any_of(DISBURSEMENTS.c.merchant_id, merchant_ids)
    return Drafter(
        tx,
        await settings_of(tx, merchant_ids),
        await accounts.by_merchant(tx, merchant_ids),
        await DISBURSEMENTS.select(tx, theirs, IS_UNFUNDED),
        await with_doubted_payouts(tx, merchant_ids),
    )
