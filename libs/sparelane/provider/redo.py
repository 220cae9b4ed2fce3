"""What every owner of payments does to bring a restored database forward."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Final, NamedTuple

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import Event
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider import pauses
from sparelane.provider.aba import redo as bank_files
from sparelane.provider.adapter import ByFile
from sparelane.provider.desk import Owner
from sparelane.provider.observe import Heard, observe
from sparelane.provider.payment import ABANDONED, RESTORED, P
from sparelane.provider.profiles import Providers
from sparelane.provider.store import CALLS
from sparelane.rows import replace
from sparelane.runtime.catalogue import types_of
from sparelane.runtime.consumer import Handlers
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Condition, any_of, constant
from sparelane.runtime.timers import BATCH_SIZE_MAX

# Those that `handlers` and `retell` bring back.
CALLS_REDONE: Final = (
    "IssueBankFile",
    "LodgeBankFile",
    "ConfirmBankFile",
    "CancelBankFile",
)


class Told(NamedTuple):
    """What one of the owner's events says of a payment."""

    event: Event
    payment_id: str
    # As an observation has it. `prepared` for a payment that has no outcome.
    state: str
    reference: str
    was_sent: bool
    code: str = ""
    decline: str = ""
    return_code: str = ""
    settled: bool = False
    fee_cents: int = 0
    eligible_at: datetime | None = None


def handlers(owner: Owner[P]) -> Handlers:
    return {
        types_of("pause"): pauses.redo,
        types_of("bank_file"): bank_files.redo_files,
        types_of("bank_lines"): partial(bank_files.redo_lines, owner),
    }


async def retell(owner: Owner[P], providers: Providers, tx: Tx, news: Sequence[Told]) -> None:
    """Each outcome goes through the rules, and into the chain, as evidence from the log."""
    async with owner.desk(tx, (told.event.subject_id for told in news)) as desk:
        for told in news:
            if not (payment := desk.payments[told.payment_id]).submitted_at and told.was_sent:
                desk.put(_sent(payment, providers, at=tx.now))
    said = (told for told in news if told.state != "prepared" or told.reference)
    await observe(tx, owner, [Heard(_observation(told)) for told in said])


def _sent(payment: P, providers: Providers, *, at: datetime) -> P:
    by_file = isinstance(providers.by_name.get(payment.provider), ByFile)
    return replace(payment, submitted_at=at, by_file=by_file)


def _observation(told: Told) -> Observation:
    return Observation(
        payment_id=told.payment_id,
        state=told.state,
        source="statement" if told.settled else "restored_log",
        event_id=RESTORED if told.settled else "",
        note=f"{told.event.type}, event {told.event.sequence}, which a restore had lost.",
        reference=told.reference,
        code=told.code,
        decline=told.decline,
        return_code=told.return_code,
        fee_cents=told.fee_cents,
        eligible_at=told.eligible_at,
    )


async def forget_calls(owner: Owner[P], providers: Providers, tx: Tx) -> None:
    """Any of them may have been made. Look-ups find out, and lead to those that are still due."""
    await tx.db.execute(sa.delete(CALLS.sql))
    await bank_files.finish(owner, providers, tx)
    c = owner.table.c
    unresolved = any_of(c.status, ("UNKNOWN", "PENDING")) | (c.doubt != constant(""))
    found = await owner.table.select(tx, unresolved)
    async with owner.desk(tx, (payment.subject_id for payment in found)) as desk:
        for payment in found:
            desk.request(payment, "look_up")


async def presume_sent(owner: Owner[P], providers: Providers, may_go: Condition, tx: Tx) -> None:
    """Whatever was free to be sent is uncertain, until the provider has been asked about it."""
    c = owner.table.c
    live = c.status.in_([constant("CREATED"), constant("SUBMITTED")])
    while found := await owner.table.fetch(
        tx, owner.table.query(live, may_go).limit(BATCH_SIZE_MAX)
    ):
        ids = [payment.id for payment in found]
        await tx.db.execute(sa.delete(CALLS.sql).where(any_of(CALLS.c.payment_id, ids)))
        async with owner.desk(tx, (payment.subject_id for payment in found)) as desk:
            for payment in found:
                if payment.status == "CREATED":
                    # The earliest that it can have gone, as the provider's key ages from then.
                    sent = _sent(payment, providers, at=payment.submitted_at or payment.created_at)
                    desk.move(replace(sent, status="SUBMITTED"))
                desk.request(payment, "look_up")
        lost = partial(Observation, state="no_answer", source="provider_query", code=ABANDONED)
        await observe(tx, owner, [Heard(lost(payment_id=each)) for each in ids])
