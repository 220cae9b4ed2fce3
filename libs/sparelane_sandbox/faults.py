"""Faults that the controls plant in the provider's report and in the bank's statement."""

from collections.abc import Mapping
from typing import Final, TypeVar

from sparelane.rows import replace
from sparelane.statements.writing import BankEntry
from sparelane_sandbox.records import Controls, Fault, Line, Payment

T = TypeVar("T")

ERROR_CENTS: Final = 100


def _plant(fault: Fault | None, true: T, *, wrong: T, stranger: T) -> tuple[T, ...]:
    outcomes: Mapping[Fault | None, tuple[T, ...]] = {
        "missing": (),
        "extra": (true, stranger),
        "wrong_amount": (wrong,),
        "duplicate": (true, true),
    }
    return outcomes.get(fault, (true,))


def overcharge_cents(charge: Payment, controls: Controls) -> int:
    return ERROR_CENTS * (controls.report_faults.get(str(charge.amount_cents)) == "wrong_fee")


def as_reported(line: Line, controls: Controls) -> tuple[Line, ...]:
    if not (fault := controls.report_faults.get(str(line.amount_cents))):
        return (line,)
    net_cents = line.net_cents + (ERROR_CENTS if line.kind == "charge" else -ERROR_CENTS)
    return _plant(
        fault,
        line,
        wrong=replace(line, amount_cents=line.amount_cents + ERROR_CENTS, net_cents=net_cents),
        stranger=replace(line, id=f"{line.id}x", payment_id=""),
    )


def as_stated(entry: BankEntry, controls: Controls) -> tuple[BankEntry, ...]:
    return _plant(
        controls.statement_faults.get(entry.day),
        entry,
        wrong=replace(entry, amount_cents=entry.amount_cents + ERROR_CENTS),
        stranger=replace(entry, amount_cents=ERROR_CENTS, reference="", text="DEPOSIT"),
    )
