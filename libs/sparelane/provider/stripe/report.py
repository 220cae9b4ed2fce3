"""Balance transactions as the settlement report, oldest first.

Stripe books a bank debit, a refund or a transfer when it begins. Such a line is told only once its
outcome is known. The reader stops at it until its funds are due, then passes it and remembers it.
"""

from datetime import timedelta
from typing import TYPE_CHECKING, Final

import msgspec
from msgspec.structs import replace

from sparelane.money import CURRENCY
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.adapter import Report
from sparelane.provider.stripe.client import PAGE_SIZE, Client, Fault, digest_of, read
from sparelane.provider.stripe.meanings import UNDONE, about, as_dispute, of_refund
from sparelane.provider.stripe.objects import (
    BalanceTransaction,
    Charge,
    Dispute,
    Money,
    Object,
    Page,
    Refund,
    Transfer,
    time_of,
)
from sparelane.provider.stripe.outgoing import Now, Payouts

if TYPE_CHECKING:
    from stripe.params import BalanceTransactionListParams

# A line that is being written may yet appear behind a newer one.
_LAG: Final = timedelta(minutes=5)
_CHARGES: Final = {"pending": "pending", "succeeded": "succeeded", "failed": "bounced"}


class _Cursor(msgspec.Struct, frozen=True, omit_defaults=True):
    # The newest line that has been passed.
    after: str = ""
    # Stripe lists the newest first, so the first reading has to page back to the oldest.
    back_to: str = ""
    # Lines that were passed while pending: those seen today, and those to be read again first.
    waiting: tuple[str, ...] = ()
    to_check: tuple[str, ...] = ()


class Reader:
    def __init__(self, client: Client, payouts: Payouts, now: Now) -> None:
        self._client = client
        self._payouts = payouts
        self._now = now

    async def read(self, text: str) -> Report:
        cursor = msgspec.json.decode(text or "{}", type=_Cursor)
        if cursor.to_check:
            return await self._check_again(cursor)
        page = await self._list(cursor)
        if page.has_more and not cursor.after:
            return _report([], replace(cursor, back_to=page.data[-1].id), is_last=False)

        lines, waiting, after = [], list(cursor.waiting), cursor.after
        now, is_last = await self._now(), not (page.has_more or cursor.back_to)
        for entry in reversed(page.data):
            seen = None if time_of(entry.created) > now - _LAG else await self.translate(entry)
            if seen is None or (seen.state == "pending" and time_of(entry.available_on) > now):
                is_last = True
                break
            if seen.state == "pending":
                waiting.append(entry.id)
            else:
                lines.append(seen)
            after = entry.id
        if is_last:
            return _report(lines, _Cursor(after, to_check=tuple(waiting)), is_last=True)
        return _report(lines, _Cursor(after, waiting=tuple(waiting)), is_last=False)

    async def _list(self, cursor: _Cursor) -> Page[BalanceTransaction]:
        params: BalanceTransactionListParams = {
            "limit": PAGE_SIZE,
            "currency": CURRENCY.lower(),
            "expand": ["data.source"],
        }
        if cursor.after:
            params["ending_before"] = cursor.after
        elif cursor.back_to:
            params["starting_after"] = cursor.back_to
        request = self._client.v1.balance_transactions.list_async(params)
        return await read(Page[BalanceTransaction], request)

    async def _check_again(self, cursor: _Cursor) -> Report:
        lines, waiting = [], list(cursor.waiting)
        for line_id in cursor.to_check[:PAGE_SIZE]:
            entries = self._client.v1.balance_transactions
            request = entries.retrieve_async(line_id, {"expand": ["source"]})
            seen = await self.translate(await read(BalanceTransaction, request))
            if seen.state == "pending":
                waiting.append(line_id)
            else:
                lines.append(seen)
        cursor = replace(cursor, waiting=tuple(waiting), to_check=cursor.to_check[PAGE_SIZE:])
        return _report(lines, cursor, is_last=False)

    async def translate(self, entry: BalanceTransaction) -> Observation:
        try:
            seen = await self._meaning(entry)
        except msgspec.ValidationError:
            seen = None
        if seen is None:
            seen = Observation(state="unrecognised", code=entry.type, reference=entry.id)
        seen.source, seen.event_id, seen.currency = "statement", entry.id, entry.currency.upper()
        seen.fee_cents, seen.net_cents = entry.fee, entry.net
        # Of what never changes, so that a line which is read twice is known for the same.
        seen.digest = digest_of([entry.id, entry.type, entry.amount, entry.fee])
        seen.effective_at.FromSeconds(entry.created)
        seen.eligible_at.FromSeconds(entry.available_on)
        return seen

    async def _meaning(self, entry: BalanceTransaction) -> Observation | None:
        source, cents = entry.source, abs(entry.amount)
        match msgspec.json.decode(source, type=Object).object, entry.type:
            case "charge" | "refund" | "transfer" as what, _ if not cents:
                return _of_fee(what, source, entry.type)
            case "charge", "charge" | "payment" | "payment_failure_refund" | "payment_reversal":
                seen = _of_charge(msgspec.json.decode(source, type=Charge), entry.type)
            case "refund", "refund" | "payment_refund" | "refund_failure":
                seen = of_refund(msgspec.json.decode(source, type=Refund))
            case "transfer", "transfer":
                transfer = msgspec.json.decode(source, type=Transfer)
                if not transfer.payment_id:
                    return None
                try:
                    seen = await self._payouts.follow(transfer)
                except Fault:
                    # One connected account that cannot be read must not hold up the report.
                    return Observation(state="pending")
            case "transfer" | "transfer_reversal", "transfer_refund":
                reversal = msgspec.json.decode(source, type=Money)
                seen = about("payout", reversal, "bounced", "transfer_reversed")
                seen.reference = "" if reversal.payment_id else reversal.id
            case "payout", "payout" | "payout_failure" | "payout_cancel":
                sweep = msgspec.json.decode(source, type=Money)
                seen = Observation(kind="sweep", code=entry.type, reference=sweep.id)
            case "dispute", _:
                return _of_dispute(msgspec.json.decode(source, type=Dispute), entry.amount)
            case _:
                return None
        # Both the line that began it and the line that undid it.
        if seen.state in UNDONE:
            seen.state = "bounced"
        elif seen.state == "not_found":
            seen.state = "pending"
        seen.amount_cents = cents
        return seen


def _of_charge(charge: Charge, line_type: str) -> Observation:
    state = _CHARGES.get(charge.status, "unrecognised")
    if line_type in ("payment_failure_refund", "payment_reversal"):
        state = "bounced"
    seen = about("charge", charge, state, charge.failure_code or line_type)
    seen.reference = charge.payment_intent or charge.id
    return seen


def _of_fee(what: str, source: msgspec.Raw, line_type: str) -> Observation:
    thing = msgspec.json.decode(source, type=Object)
    return Observation(
        kind="payout" if what == "transfer" else what,
        state="fee",
        code=line_type,
        payment_id=thing.payment_id,
        reference="" if thing.payment_id else thing.id,
    )


def _of_dispute(dispute: Dispute, cents: int) -> Observation:
    seen = Observation(
        kind="charge",
        state="unrecognised" if cents else "fee",
        code=dispute.reason,
        reference=dispute.payment_intent or dispute.id,
    )
    return (
        as_dispute(seen, dispute, "opened" if cents < 0 else "won", abs(cents)) if cents else seen
    )


def _report(lines: list[Observation], cursor: _Cursor, *, is_last: bool) -> Report:
    return Report(lines, msgspec.json.encode(cursor).decode(), is_last)
