"""Each kind of case: who owns it, how long it may stay open, and how it closes."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Final, Literal, NamedTuple

from sparelane.calendar import DAY

HOUR: Final = timedelta(hours=1)


class Kind(NamedTuple):
    owner: Literal["reconciler", "operator", "security", "merchant"]
    max_age: timedelta
    meaning: str
    # When it closes by itself, if it can.
    closes: str = ""
    # Whether a person may resolve it. Not where that would hide a condition that still stands.
    by_hand: bool = False
    # Kinds with one cause share an incident. If empty, the kind is its own cause.
    cause: str = ""
    # Its payment is looked up daily, until the sources agree.
    looks_up: bool = False
    # Its service raises it again and again while it stands, so this much quiet ends it.
    lapses_after: timedelta | None = None


_AGREED: Final = "A source at least as strong agrees with our record."

# fmt: off
KINDS: Final[Mapping[str, Kind]] = {
    "UNKNOWN_OUTCOME": Kind(
        "reconciler", DAY, "The provider may have moved the money.",
        "Evidence or a correction settles it.", cause="no_answer"),
    "DOUBTED_OUTCOME": Kind(
        "reconciler", DAY,
        "A webhook contradicts a finished payment, or an operator has written off one that may"
        " be live.", "A look-up settles it, or the write-off comes to stand."),
    "CANCEL_IN_FLIGHT": Kind(
        "reconciler", 7 * DAY, "A bill was cancelled or paid elsewhere under a lease.",
        "The lease is answered."),

    "PENDING_TOO_LONG": Kind(
        "operator", 2 * DAY, "No result six banking days after acceptance.",
        "The result comes, or a correction gives one.", cause="no_answer"),
    "PROVIDER_DOWN": Kind(
        "operator", DAY, "A provider has taken no payment for an hour.", "It takes one.",
        cause="no_answer"),
    "REPORT_UNREAD": Kind(
        "operator", DAY, "A provider's report has been unreadable for a day.", "It is read.",
        cause="no_answer"),
    "RUN_TOO_LARGE": Kind(
        "operator", DAY, "A provider's rate limit would make planned charges late.",
        "They fit, or the deadline has passed."),
    "PROVIDER_MISSING": Kind(
        "operator", HOUR, "A profile that is still needed has been removed.",
        "It is back, or nothing needs it at the next start."),
    "SETTLEMENT_DELAYED": Kind(
        "operator", 3 * DAY, "A charge is overdue in the provider's report.", "It settles."),
    "MISMATCH": Kind(
        "operator", 2 * DAY,
        "Evidence gives another amount, currency, destination, payer, provider or reference.",
        _AGREED, by_hand=True, looks_up=True),
    "CONFLICTING_EVIDENCE": Kind(
        "operator", 2 * DAY, "The provider contradicted a success, a reversal or a won dispute.",
        _AGREED, by_hand=True, looks_up=True),
    "LATE_SUCCESS": Kind(
        "operator", 7 * DAY, "The provider moved money after it was certified that it had not.",
        "It has settled, and any excess is refunded or kept.", by_hand=True),
    "CORRECTION_NEEDS_APPROVAL": Kind(
        "operator", DAY, "A correction is above the threshold.",
        "It is approved, cancelled or void."),
    "CORRECTION_CONTRADICTED": Kind(
        "operator", DAY, "The provider has contradicted a correction, whose case is open again.",
        by_hand=True),
    "UNMATCHED_EVENT": Kind(
        "operator", 3 * DAY, "A webhook fits no payment.", "A payment gains its reference.",
        by_hand=True),
    "UNMATCHED_MONEY": Kind(
        "operator", 3 * DAY, "A report line fits no payment. Its money is in suspense.",
        "A payment gains its reference, a later line undoes it, or it is explained."),
    "NOT_IN_REPORT": Kind(
        "operator", 3 * DAY, "A payout or refund has arrived, and is overdue in the report.",
        "It is reported, or comes back.", by_hand=True),
    "WRONG_FEE": Kind(
        "operator", 7 * DAY,
        "A fee is not the profile's rate, or a sweep deducts other fees than its lines have.",
        by_hand=True),
    "SWEEP_DIFFERS": Kind(
        "operator", 3 * DAY, "A sweep counts other payments than the report's lines.",
        by_hand=True),
    "UNMATCHED_BANK_LINE": Kind(
        "operator", 3 * DAY,
        "A [statement's](statements.md) line is unknown, a duplicate, or of a wrong amount. What"
        " is left over is in suspense.", "It is matched or explained."),
    "MATCH_SUGGESTED": Kind(
        "operator", 3 * DAY, "A statement's line fits an expected movement by amount alone.",
        "It is matched or explained."),
    "NOT_AT_BANK": Kind(
        "operator", 2 * DAY, "The statements lack a movement that was due at the bank.",
        "A line shows it.", by_hand=True),
    "UNMATCHED_PAYOUT_ITEM": Kind(
        "operator", 3 * DAY, "An item of a provider's own payout fits no payment.", by_hand=True),
    "PAYOUT_BOUNCED": Kind(
        "operator", 2 * DAY, "The bank has sent a provider's own payout back to it.",
        "The provider pays it again."),
    "BANK_FILE_NOT_ISSUED": Kind(
        "operator", DAY, "A payment has missed two cut-offs for a [bank file](bank-files.md).",
        "It is in a file, or withdrawn."),
    "BANK_FILE_NOT_LODGED": Kind(
        "operator", DAY, "A bank file is past its processing date, and not recorded as lodged.",
        "It is lodged or cancelled."),
    "BANK_FILE_UNCONFIRMED": Kind(
        "operator", 2 * DAY, "A bank file is unconfirmed three banking days after processing.",
        "It is confirmed or refused."),
    "CANCELLED_FILE_LODGED": Kind(
        "operator", 4 * HOUR, "A cancelled bank file has reached the bank, or another repeats it.",
        "The file is confirmed, refused or cancelled."),
    "UNMATCHED_RETURN": Kind(
        "operator", 3 * DAY, "A bank's return fits no line of any file.", by_hand=True),
    "FUNDING_SHORTFALL": Kind(
        "operator", DAY, "Debts and write-offs exceed the platform's own funding.",
        "Funding covers them."),
    "DEBIT_USER_INVALID": Kind(
        "operator", DAY, "A BECS return says that our Direct Entry user id is not valid.",
        by_hand=True),
    "PAYOUT_NOT_SENT": Kind(
        "operator", 2 * DAY, "The provider would not take a payout.", "A later one arrives.",
        by_hand=True),
    "PARKED_EVENT": Kind(
        "operator", 4 * HOUR, "A service cannot apply an event.",
        "It is [replayed or discarded](recovery.md#parked-events), or a later start applies it."),
    "DISCARDED_EVENT": Kind(
        "operator", 3 * DAY, "A service has gone on without a parked event.", by_hand=True),
    "SENDING_PAUSED": Kind(
        "operator", DAY, "Charging or payouts are [paused](recovery.md#pausing).",
        "They are resumed."),
    "DATABASE_RESTORED": Kind(
        "operator", DAY, "A service has gone on from a [backup](recovery.md#restoring).",
        by_hand=True),
    "LOST_REQUEST": Kind(
        "operator", DAY, "A restore has lost a request that was acknowledged.", by_hand=True),
    "TIMER_FAILING": Kind(
        "operator", 4 * HOUR, "A service cannot act on a row that is due, and tries it hourly.",
        "It has not failed for two hours.", lapses_after=2 * HOUR),

    "REUSED_REFERENCE": Kind(
        "security", 4 * HOUR, "Evidence gives the reference of another payment.", by_hand=True),
    "WRONG_TENANT": Kind(
        "security", 4 * HOUR, "Evidence names another merchant.", by_hand=True),

    "EXCESS_HELD": Kind(
        "merchant", 7 * DAY, "More was taken than is owed.",
        "It is [refunded or kept](refunds.md#money-that-was-not-owed)."),
    "PAYMENT_RETURNED": Kind(
        "merchant", 14 * DAY, "The payer's bank took a debit back. The bill is in EXCEPTION.",
        "The bill is retried, planned, paid or cancelled.", by_hand=True),
    "DISPUTE": Kind(
        "merchant", 90 * DAY, "The payer disputes a charge.",
        "It is lost, or a win's money is back."),
    "MERCHANT_DEBT": Kind(
        "merchant", 14 * DAY, "The available balance is negative.", "It is paid off."),
    "REFUND_UNFUNDED": Kind(
        "merchant", 7 * DAY, "A refund waits for funds.", "It is funded or cancelled."),
    "REFUND_FAILED": Kind(
        "merchant", 7 * DAY, "A refund failed or came back.", "Another is asked for.",
        by_hand=True),
    "REPAID_TWICE": Kind(
        "merchant", 30 * DAY, "The payer's bank took back money that had been refunded.",
        "The dispute is won, or the refund comes back."),
    "PAYOUT_FAILED": Kind(
        "merchant", 3 * DAY, "A payout did not arrive, and its account is suspended.",
        "That is replaced or resumed."),
    "PAYOUT_NEEDS_APPROVAL": Kind(
        "merchant", 3 * DAY, "A payout is above the threshold.", "It is approved or withdrawn."),
    "NO_PAYOUT_ACCOUNT": Kind(
        "merchant", 7 * DAY, "Money is available, and there is nowhere to pay it.",
        "An account is active."),
}
# fmt: on

# For a kind from a newer release of another service.
_OTHER: Final = Kind("operator", 3 * DAY, "", by_hand=True)


def kind_of(name: str) -> Kind:
    return KINDS.get(name, _OTHER)
