"""What the demo bills, and whom: a merchant's own file, or else a made-up month."""

import random
from datetime import date
from pathlib import Path
from typing import Final, NamedTuple

from sparelane.files.bills import bill_form
from sparelane.files.records import Body, Record, read_file
from sparelane_cli.errors import Failure
from sparelane_cli.importing.report import tell
from sparelane_cli.rehearsal import Payer

# A water company's bills, which fall due on each weekday of three weeks.
_MARCH: Final = [date(2027, 3, day) for day in range(5, 27)]
DUE_DATES: Final = tuple(day for day in _MARCH if day.weekday() < 5)
_STREETS: Final = ("Wattle Street", "Banksia Road", "Waratah Avenue", "Jarrah Lane", "Karri Drive")
# How many customers have each list of methods.
CAST: Final = (
    (170, [("card", "ok")]),
    (60, [("becs", "ok")]),
    (40, [("payto", "ok")]),
    (9, [("card", "hard_decline"), ("card", "ok")]),
    (6, [("card", "insufficient_funds"), ("payto", "ok")]),
    (8, [("card", "insufficient_funds_once")]),
    (3, [("card", "hard_decline")]),
    (4, [("card", "timeout_no_webhook")]),
)


class Script(NamedTuple):
    payers: list[Payer]
    # Those that are in no file.
    bills: list[Body]
    first_due: date
    last_due: date


def made_up_month() -> Script:
    """The same every time."""
    chance = random.Random(1)
    cast = [methods for number, methods in CAST for _ in range(number)]
    payers, bills = [], []
    for number, methods in enumerate(cast, start=1):
        own = [(rail, f"{token}:{number}") for rail, token in methods]
        address = f"{number // len(_STREETS) + 1} {_STREETS[number % len(_STREETS)]}"
        payers.append(Payer(f"A-{number}", 50_000, own, address))
        bills.append(
            {
                "external_id": f"INV-{number}",
                "customer_reference": payers[-1].reference,
                "amount_cents": chance.randint(4_000, 40_000),
                "due_date": DUE_DATES[number % len(DUE_DATES)],
                "description": "Water",
            }
        )
    return Script(payers, bills, min(DUE_DATES), max(DUE_DATES))


def from_file(path: Path) -> Script:
    """Each customer gets a card that works, up to the largest of their rows."""
    ceilings: dict[str, int] = {}
    due_dates: set[date] = set()
    for line in read_file(path, bill_form()):
        if isinstance(line, Record):
            customer = line.body["customer_reference"]
            ceilings[customer] = max(ceilings.get(customer, 0), line.body["amount_cents"])
            due_dates.add(line.body["due_date"])
    if not ceilings:
        for line in read_file(path, bill_form()):
            if not isinstance(line, Record):
                tell(line)
        raise Failure(f"No row of {path} could be used.")
    payers = [
        Payer(customer, cents, [("card", f"ok:{number}")])
        for number, (customer, cents) in enumerate(ceilings.items(), start=1)
    ]
    return Script(payers, [], min(due_dates), max(due_dates))
