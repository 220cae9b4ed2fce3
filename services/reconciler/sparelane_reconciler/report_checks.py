"""Holds a provider's report to its own totals, to the agreed fees, and to what we have sent."""

from collections.abc import Mapping
from typing import Final

from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.calendar import SYDNEY, Calendar, at_hour
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of
from sparelane.money import dollars
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.payouts.v1.payouts_pb2 import Ending
from sparelane.provider.profiles import Rate
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane_reconciler.policy import REPORT_HOUR
from sparelane_reconciler.store import AWAITED, Awaited, ReportReader

# Providers round in different ways.
_ROUNDING_CENTS: Final = 1
_BANKING_DAYS: Final = 6
_UNREPORTED: Final = "NOT_IN_REPORT"


def check_sweep(tx: Tx, line_id: str, seen: Observation, since: ReportReader) -> None:
    """What the provider says that the sweep is made of, against the lines that it has given."""
    if not seen.HasField("swept"):
        return
    for kind, what, stated, found in (
        ("WRONG_FEE", "fees", seen.swept.fee_cents, since.fee_cents),
        ("SWEEP_DIFFERS", "payments", seen.swept.gross_cents, since.gross_cents),
    ):
        if stated != found:
            detail = (
                f"Sweep {seen.reference!r} counts {dollars(stated)} of {what}, and the"
                f" {since.lines} lines behind it have {dollars(found)}."
            )
            about, cents = Event(subject_id=line_id), stated - found
            tx.raise_case(
                kind, line_id, about, detail, cents, provider=seen.provider, cause="sweep"
            )


async def check_fees(rates: Mapping[tuple[str, str], Rate], tx: Tx, events: list[Event]) -> None:
    """`rates` are by profile and rail."""
    for event in events:
        charge = data_of(event, Attempt)
        if rate := rates.get((charge.provider, charge.rail)):
            agreed = rate.fee_cents(charge.amount_cents)
            if abs(cents := charge.fee_cents - agreed) > _ROUNDING_CENTS:
                detail = f"The fee is {dollars(charge.fee_cents)}, not {dollars(agreed)}."
                provider = charge.provider
                tx.raise_case(
                    "WRONG_FEE", charge.id, event, detail, cents, provider=provider, cause="rate"
                )


async def await_report(tx: Tx, events: list[Event]) -> None:
    """A payout or refund that has arrived is due in the report. The ledger watches the charges."""
    endings = [data_of(event, Ending) for event in events]
    loaded = await AWAITED.by_id(tx, (each.id for each in endings), lock=True)
    awaited = dict(loaded)
    day = Calendar().add_banking_days(tx.now.astimezone(SYDNEY).date(), _BANKING_DAYS)
    for event, ending in zip(events, endings, strict=True):
        if (old := awaited.pop(ending.id, None)) and not old.due_at:
            tx.clear_case(_UNREPORTED, old.id, old)
        if event.type == "payment.arrived" and ending.settles_to == "provider_balance":
            awaited[ending.id] = Awaited(
                id=ending.id,
                kind=ending.kind,
                provider=ending.provider,
                amount_cents=ending.amount_cents,
                merchant_id=event.merchant_id,
                subject_id=event.subject_id,
                traceparent=event.traceparent,
                due_at=at_hour(day, REPORT_HOUR + 3, SYDNEY),
            )
    await AWAITED.save(tx, awaited, loaded=loaded)


async def note_unreported(tx: Tx, due: list[Awaited]) -> None:
    await AWAITED.update(tx, [replace(each, due_at=None) for each in due])
    for each in due:
        detail = f"A {each.kind} of {dollars(each.amount_cents)} is not in the provider's report."
        tx.raise_case(_UNREPORTED, each.id, each, detail, each.amount_cents)
