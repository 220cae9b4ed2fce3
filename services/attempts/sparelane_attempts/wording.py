"""Decisions and attempts in plain words, for the merchant. Payers are told less."""

from collections.abc import Mapping
from typing import Final

from sparelane_attempts.attempt import Attempt

# Each reason, as the clause that follows "because".
BECAUSE: Final[Mapping[str, str]] = {
    "PRIMARY_METHOD": "the bill's turn had come, and this is the mandate's first method",
    "BACKUP_METHOD": "the method before it could not be used, and the mandate allows a backup",
    "RETRY": "the retry policy allows another try, once its wait after a failed one is over",
    "PAY_NOW": "payment was asked for at once",
    "PAY_NOW_FAILED": "a payment that is asked for at once is tried only once",
    "RETRIES_SPENT": "every usable method has had all the tries that the policy allows",
    "NOT_RETRYABLE": "the bank's return code allows no further try",
    "WINDOW_CLOSED": "the next try would fall after the last day for collecting this bill",
    "AUTHENTICATION_REQUIRED": "the payer's bank wants the payer to confirm the payment",
    "CARD_NETWORK_LIMIT": "the card is at the card networks' limit on declined tries",
    "CARD_NETWORK_ADVICE": "the card's issuer has asked for a pause after a decline",
    "NO_USABLE_METHOD": "no method of the mandate may be charged any more",
    "METHOD_BLOCKED": "the method was declined for good while this charge was queued",
    "METHOD_STOPPED": "the provider suspended or cancelled the method while this charge was queued",
    "MANDATE_PENDING": "the mandate has not begun",
    "MANDATE_SUSPENDED": "the mandate is suspended",
    "MANDATE_EXPIRED": "the mandate has expired",
    "MANDATE_REVOKED": "the mandate has been revoked",
    "MANDATE_CHANGED": "the mandate's terms changed while this charge was queued",
    "ABOVE_MANDATE_LIMIT": "the amount is more than the mandate allows for one payment",
    "ABOVE_MONTHLY_LIMIT": "it would take this month's charges above what the mandate allows",
    "BEFORE_MANDATE_WINDOW": "the mandate allows no charge so long before the due date",
    "OUTSIDE_MANDATE_WINDOW": "the mandate allows no charge so long after the due date",
    "MONTH_ENDED": "the month whose ceiling it counted against ended while it was queued",
    "FILE_CANCELLED": "the bank file that held it was cancelled",
    "PAUSED": "the operator had paused charging",
    "LEASE_EXPIRED": "the time for collecting this bill ran out before it could be sent",
    "CHARGED_BEFORE_RESTORE": "it was charged under an id that a restore has lost",
    "EARLIER_ATTEMPT_UNRESOLVED": "an earlier charge for this bill may still take money",
    "EARLIER_PAYMENT_REVERSED": "an earlier payment was taken back, so the merchant has to decide",
    "AGENT_REVOKED": "the agent has been revoked",
    "AGENT_EXPIRED": "the agent has expired",
    "PROPOSAL_EXPIRED": "the time for the agent's proposal ran out",
    "TOTAL_CHANGED": "the amount already collected has changed",
    "RECALLED": "the bill was changed or cancelled",
}

_ACTIONS: Final[Mapping[str, str]] = {
    "CHARGE": "A charge was made because {}.",
    "RETRY": "Another charge is to follow: {}.",
    "WAIT": "The charge was put off because {}.",
    "STOP": "No charge follows because {}.",
}

# By status, or by the kind of decline.
_OUTCOMES: Final[Mapping[str, str]] = {
    "CREATED": "It is queued for the provider.",
    "SUBMITTED": "It has been sent, and the answer is awaited.",
    "UNKNOWN": "The provider's answer was lost. Nothing else is tried until the outcome is known.",
    "PENDING": "The provider has accepted it, and its result is awaited.",
    "AUTHENTICATING": "The payer has yet to confirm it with their bank.",
    "BY_FILE": "It goes to the bank in a file, and its result is awaited.",
    "SUCCEEDED": "It succeeded.",
    "FAILED": "It failed, and took nothing ({}).",
    "RETURNED": "It succeeded, and the payer's bank later took it back ({}).",
    "DISPUTED": "It succeeded, and a dispute has taken money back.",
    "soft": "It was declined ({}).",
    "final": "It was declined ({}), and is not to be tried again. The method is not blocked.",
    "hard": "It was declined for good ({}), so this method is never charged again.",
    "authentication": "It was declined, as the payer's bank wants the payer to confirm it.",
}


def explain_decision(action: str, reason: str) -> str:
    return _ACTIONS[action].format(BECAUSE[reason])


def explain_attempt(attempt: Attempt) -> str:
    if attempt.status == "FAILED" and attempt.code in BECAUSE:
        return f"It was not sent because {BECAUSE[attempt.code]}."
    outcome: str = attempt.status
    if attempt.status == "DECLINED":
        outcome = attempt.decline or "soft"
    elif attempt.disputed_cents:
        outcome = "DISPUTED"
    elif attempt.authenticate_url:
        outcome = "AUTHENTICATING"
    elif attempt.by_file and attempt.status == "PENDING":
        outcome = "BY_FILE"
    result = _OUTCOMES[outcome].format(attempt.code.replace("_", " "))
    return f"This charge was made because {BECAUSE[attempt.purpose]}. {result}"
