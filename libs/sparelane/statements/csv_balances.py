"""Follows an account's running balance, in whichever order the rows come."""

from datetime import date

from sparelane.statements.model import End
from sparelane.statements.tally import Checks


class Balances:
    """Tries both orders at once, since a file of one day's rows shows its order in no other way."""

    def __init__(self, currency: str | None) -> None:
        self._currency = currency
        self._oldest_first, self._newest_first = Checks(), Checks()
        self._net = 0
        # The balance before the file's first row and after it, as the last stated one implies.
        self._implied: tuple[int, int] | None = None
        self._dates_rising = 0
        self._day: date | None = None
        self.start()

    def start(self) -> None:
        """Begins a run of this account's rows."""
        self._net_at_start = self._net
        self._first: tuple[int, int] | None = None
        self._latest: date | None = None

    def add(self, line_number: int, day: date | None, amount: int, balance: int | None) -> None:
        if day:
            if self._day:
                self._dates_rising += (day > self._day) - (day < self._day)
            self._day, self._latest = day, max(day, self._latest or day)
        before, self._net = self._net, self._net + amount
        if balance is None:
            return
        if self._implied:
            opening, closing = self._implied
            for checks, found in (
                (self._oldest_first, opening + self._net),
                (self._newest_first, closing - before),
            ):
                checks.amount(
                    line_number, "the balance", self._currency, stated=balance, found=found
                )
        self._implied = (balance - self._net, balance + before)
        self._first = self._first or self._implied

    @property
    def checks(self) -> Checks:
        """Of the order that fits better. The dates settle a tie."""
        lead = self._newest_first.failed - self._oldest_first.failed or self._dates_rising
        return self._oldest_first if lead >= 0 else self._newest_first

    def end(self, line_number: int) -> End:
        if not (self._first and self._implied):
            return End(line_number=line_number, as_of=self._latest)
        if self.checks is self._oldest_first:
            opening, closing = self._first[0] + self._net_at_start, self._implied[0] + self._net
        else:
            opening, closing = self._implied[1] - self._net, self._first[1] - self._net_at_start
        return End(
            line_number=line_number,
            opening_minor=opening,
            closing_minor=closing,
            as_of=self._latest,
        )
