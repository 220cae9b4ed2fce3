"""Adds up a file as it is read, and keeps what its control totals disagree with."""

from collections import defaultdict
from typing import Final

from sparelane.statements.currencies import show_amount
from sparelane.statements.model import Disagreement, Format, Line, Summary, Total

DISAGREEMENTS_KEPT: Final = 100


class Checks:
    def __init__(self) -> None:
        self.made = self.failed = 0
        self.disagreements: list[Disagreement] = []

    def fail(self, line_number: int, message: str) -> None:
        self.made += 1
        self.failed += 1
        if len(self.disagreements) < DISAGREEMENTS_KEPT:
            self.disagreements.append(Disagreement(line_number, message))

    def count(self, line_number: int, what: str, *, stated: int, found: int) -> None:
        if stated == found:
            self.made += 1
        else:
            self.fail(line_number, f"{what} is {stated:,}, and the lines give {found:,}")

    def amount(
        self, line_number: int, what: str, currency: str | None, *, stated: int, found: int
    ) -> None:
        if stated == found:
            self.made += 1
        else:
            said, sum_ = show_amount(stated, currency), show_amount(found, currency)
            self.fail(line_number, f"{what} is {said}, and the lines give {sum_}")

    def include(self, other: "Checks") -> None:
        self.made += other.made
        self.failed += other.failed
        self.disagreements = (self.disagreements + other.disagreements)[:DISAGREEMENTS_KEPT]


class Tally(Checks):
    def __init__(self, format: Format) -> None:
        super().__init__()
        # A reader corrects this once it knows the dialect.
        self.format = format
        self.entries = self.unbooked = 0
        self.account_currencies: set[str | None] = set()
        self._sums: defaultdict[str | None, list[int]] = defaultdict(lambda: [0, 0])

    def add(self, line: Line) -> None:
        self.entries += 1
        self._sums[line.currency][line.amount_minor < 0] += abs(line.amount_minor)

    def summary(self) -> Summary:
        totals = tuple(Total(currency, *sums) for currency, sums in self._sums.items())
        currencies = set(self._sums) or self.account_currencies
        return Summary(
            format=self.format,
            entries=self.entries,
            unbooked=self.unbooked,
            credits_minor=sum(total.credits_minor for total in totals),
            debits_minor=sum(total.debits_minor for total in totals),
            currency=next(iter(currencies)) if len(currencies) == 1 else None,
            totals=totals,
            control_totals_agree=not self.failed if self.made else None,
            disagreement_count=self.failed,
            disagreements=tuple(self.disagreements),
        )
