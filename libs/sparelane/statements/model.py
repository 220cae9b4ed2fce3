"""What a statement file yields, whatever its format. Amounts are signed minor units."""

from datetime import date
from typing import Final, Literal

from msgspec import Struct

Format = Literal["camt.053", "camt.054", "bai2", "nai", "aba", "de-returns", "bank-csv"]
Kind = Literal["statement", "notification", "instructions", "returns"]

# Only a statement or a notification shows that money moved, and a notification's entries come
# again in the statement. Direct Entry asks for money to move, or says what came back.
KINDS: Final[dict[Format, Kind]] = {
    "camt.053": "statement",
    "camt.054": "notification",
    "bai2": "statement",
    "nai": "statement",
    "aba": "instructions",
    "de-returns": "returns",
    "bank-csv": "statement",
}


class StatementError(ValueError):
    """The file cannot be read. Whatever it has yielded so far must be discarded."""

    def __init__(self, reason: str, line_number: int | None = None) -> None:
        super().__init__(f"line {line_number}: {reason}" if line_number else reason)
        self.reason, self.line_number = reason, line_number


class Start(Struct, frozen=True, kw_only=True):
    """Opens one account's statement, or one Direct Entry batch."""

    format: Format
    line_number: int
    # Empty where the file names none, as many CSV exports do.
    account: str = ""
    currency: str | None = None
    statement_id: str = ""


class Transaction(Struct, frozen=True, kw_only=True):
    """One payment within a camt entry. It may be in another currency, or state no amount."""

    amount_minor: int | None
    currency: str | None
    bank_reference: str = ""
    reference: str = ""
    text: str = ""
    return_code: str = ""


class Line(Struct, frozen=True, kw_only=True):
    """One booked entry. A credit to the account is positive."""

    line_number: int
    account: str
    booking_date: date
    amount_minor: int
    # As the file states it. Without one, the amount has two decimals.
    currency: str | None
    value_date: date | None = None
    # The bank's own. Banks do not promise that it is unique.
    bank_reference: str = ""
    # The sender's: an end-to-end id, a customer reference or a lodgement reference.
    reference: str = ""
    text: str = ""
    type_code: str = ""
    return_code: str = ""
    balance_minor: int | None = None
    # The sign already gives the way that the money went.
    is_reversal: bool = False
    # A camt entry's details. The line repeats the references of an only one.
    transactions: tuple[Transaction, ...] = ()


class End(Struct, frozen=True, kw_only=True):
    """Closes the last `Start`. A newest-first file shows its opening balance only here."""

    line_number: int
    opening_minor: int | None = None
    closing_minor: int | None = None
    # The day of the closing balance.
    as_of: date | None = None


class Disagreement(Struct, frozen=True):
    line_number: int
    message: str


class Total(Struct, frozen=True):
    currency: str | None
    credits_minor: int
    debits_minor: int


class Summary(Struct, frozen=True, kw_only=True):
    """The last item of a file that was read to its end."""

    format: Format
    entries: int
    # Pending, information-only and other entries that are not booked money. None is yielded.
    unbooked: int
    # Positive sums. With several currencies, only `totals` has a meaning.
    credits_minor: int
    debits_minor: int
    currency: str | None
    totals: tuple[Total, ...]
    # None where the file has nothing to check.
    control_totals_agree: bool | None
    disagreement_count: int
    # The first hundred.
    disagreements: tuple[Disagreement, ...]

    @property
    def kind(self) -> Kind:
        return KINDS[self.format]


Item = Start | Line | End | Summary
