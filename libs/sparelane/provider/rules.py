"""Reads the table of evidence rules, which is `rules.csv`."""

import csv
from collections.abc import Iterable, Mapping
from importlib.resources import files
from itertools import product
from typing import Final, Literal, NamedTuple, get_args

import msgspec

from sparelane.provider.payment import Status

Said = Literal[
    "pending",
    "succeeded",
    "declined",
    "revivable",  # Declined, but the provider could still complete it.
    "cancelled",  # For good: the key can no longer move money.
    "returned",
    "bounced",  # In a report: its money is back, whether or not it had succeeded.
    "disputed",  # It succeeded, and this is news of a dispute about it.
    "deducted",  # The provider has taken a refund's money from us, and may yet fail to deliver it.
    "fee",  # The provider has charged or credited a fee for it.
    "prepared",  # It has a reference, and can now be sent.
    "not_found",
    "rejected",  # This request was invalid, and did nothing.
    "unavailable",  # This request was turned away, and did nothing.
    "no_answer",
    "unrecognised",
]
SAID: Final[tuple[Said, ...]] = get_args(Said)
# These cells hold several words.
_LISTS: Final = ("state", "observation", "becomes")


class Rule(NamedTuple):
    state: tuple[Status, ...]
    observation: tuple[Said, ...]
    action: Literal["apply", "noted", "duplicate", "stale", "verify", "conflict"]
    # The statuses that the payment passes through.
    becomes: tuple[Status, ...] = ()
    # Whether a webhook that says so is believed, or only causes a look-up.
    webhook: Literal["enough", "look up"] = "enough"
    case: str = ""
    # What the services then do. Tests hold them to it.
    bill: Literal["", "collected", "retried or failed", "reopened"] = ""
    books: Literal["", "captured", "reversed", "captured and reversed"] = ""
    budget: Literal["", "released", "taken again"] = ""
    reservation: Literal["", "spent", "released", "restored", "spent and restored"] = ""


def read_rules(lines: Iterable[str]) -> dict[tuple[Status, str], Rule]:
    """Raises ValueError, with its line, for a word that is not known or a pair given twice."""
    rules: dict[tuple[Status, str], Rule] = {}
    table = csv.DictReader(lines, restval="")
    if table.fieldnames != list(Rule._fields):
        raise ValueError(f"line 1: the columns must be {', '.join(Rule._fields)}")
    for row in table:
        cells = [cell.split() if name in _LISTS else cell for name, cell in row.items()]
        try:
            rule = msgspec.convert(cells, Rule)
        except msgspec.ValidationError as error:
            raise ValueError(f"line {table.line_num}: {error}") from None
        for pair in product(rule.state, rule.observation):
            if pair in rules:
                raise ValueError(f"line {table.line_num}: {' and '.join(pair)} has a rule already")
            rules[pair] = rule
    return rules


# A spreadsheet saves it with a byte order mark.
RULES: Final[Mapping[tuple[Status, str], Rule]] = read_rules(
    files(__package__).joinpath("rules.csv").read_text("utf-8-sig").splitlines()
)
# For a pair that the table lacks.
STALE: Final = Rule((), (), "stale")
