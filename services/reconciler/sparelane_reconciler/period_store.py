"""The tables of periods, and an open period's report as the reconciler's records give it now."""

from datetime import datetime
from typing import Final

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import distinct_on

from sparelane.messages import timestamp, to_message
from sparelane.money import CURRENCY
from sparelane.periods import ends_at, starts_at
from sparelane.reconciler.v1 import periods_pb2 as pb
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table, any_of
from sparelane_reconciler import period_rules as rules
from sparelane_reconciler.bank.store import ACCOUNTS
from sparelane_reconciler.spells import SPELLS
from sparelane_reconciler.unreconciled import read_unreconciled


class Period(Row):
    period: str
    # A serialised PeriodReport. It gains the ledger's part together with its digest.
    report: bytes
    digest: str = ""
    # The timer that finishes a close which was cut short.
    finish_at: datetime | None = None


class Line(Row):
    period: str
    payment_id: str
    # A serialised UncertainPayment.
    line: bytes


class Decision(Row):
    id: int = 0
    period: str
    payment_id: str
    treatment: str
    reason: str
    person: str
    created_at: datetime


PERIODS: Final = Table("periods", Period, key=["period"])
LINES: Final = Table("period_lines", Line, key=["period", "payment_id"])
TREATMENTS: Final = Table("treatments", Decision, serial=True)


async def read_uncertain(
    tx: Tx, period: str, *, after: str = "", limit: int | None = None
) -> list[pb.UncertainPayment]:
    """In the order of their ids. It reads no spell that was over by the period's end."""
    c, end = SPELLS.c, ends_at(period)
    still = c.ended_at.is_(None) & (c.created_at < end)
    then = (c.ended_at >= end) & (c.began_at < end)
    query = sa.select(SPELLS.sql).where(still | then, c.payment_id > after).limit(limit)
    spells = await SPELLS.fetch(
        tx, query.ext(distinct_on(c.payment_id)).order_by(c.payment_id, c.id)
    )
    theirs = any_of(TREATMENTS.c.payment_id, (spell.payment_id for spell in spells))
    decided = await TREATMENTS.select(tx, TREATMENTS.c.period == period, theirs)
    latest = {decision.payment_id: decision for decision in decided}

    lines = []
    for spell in spells:
        was = spell.began_at < end
        age = (min(end, tx.now) if was else tx.now) - spell.began_at
        effect = rules.possible_effect(
            kind=spell.kind, status=spell.status, settles_to=spell.settles_to
        )
        line = to_message(
            pb.UncertainPayment,
            spell,
            uncertain_since_at=timestamp(spell.began_at),
            age_seconds=max(int(age.total_seconds()), 0),
            state_at_end=spell.state if was else "NOT_UNCERTAIN",
            **effect._asdict(),
        )
        if decision := latest.get(spell.payment_id):
            line.treatment = getattr(pb, decision.treatment)
            line.treatment_reason, line.treated_by = decision.reason, decision.person
            line.treated_at.CopyFrom(timestamp(decision.created_at))
        lines.append(line)
    return lines


async def draft_report(tx: Tx, period: str, lines: list[pb.UncertainPayment]) -> pb.PeriodReport:
    """All but the ledger's part."""
    end = ends_at(period)
    return pb.PeriodReport(
        period=period,
        state=pb.PeriodReport.OPEN,
        starts_at=starts_at(period),
        ends_at=end,
        currency=CURRENCY,
        uncertain_payments=len(lines),
        untreated_payments=sum(not line.treatment for line in lines),
        exposures=rules.exposures(lines),
        unreconciled=await read_unreconciled(tx, end),
        statements=[
            to_message(pb.PeriodReport.Reach, each, account=each.id)
            for each in await ACCOUNTS.select(tx)
        ],
    )


async def read_turn(tx: Tx, first_entry_at: datetime | None) -> tuple[str, str]:
    """The last period that was closed, if any, and the one whose turn it is."""
    last = await tx.db.scalar(sa.select(sa.func.max(PERIODS.c.period))) or ""
    first_spell_at = await tx.db.scalar(sa.select(sa.func.min(SPELLS.c.created_at)))
    first_at = min(filter(None, (first_entry_at, first_spell_at, tx.now)))
    return last, rules.next_to_close(last_closed=last, first_active_at=first_at)


async def digest_of(tx: Tx, period: str, report: bytes) -> str:
    lines = await LINES.select(tx, LINES.c.period == period)
    return rules.digest(report, (each.line for each in lines))
