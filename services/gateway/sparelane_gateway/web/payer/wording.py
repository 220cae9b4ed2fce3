"""What a payer is told. A refusal's own detail is for developers, and is never shown."""

from typing import Final

from sparelane.money import dollars
from sparelane.refusal import Refusal

RAILS: Final = {"card": "card", "becs": "bank account", "payto": "PayTo agreement"}

_UNCOVERED: Final = {
    "NO_MANDATE": "You have not set up automatic payments.",
    "ABOVE_MANDATE_LIMIT": "This bill is above the limit that you have authorised.",
    "ABOVE_MONTHLY_LIMIT": "This bill is above the monthly limit that you have authorised.",
    "NO_USABLE_METHOD": "None of your saved payment methods can be used.",
    "MANDATE_REVOKED": "Your automatic payments have been cancelled.",
    "MANDATE_EXPIRED": "Your authority for automatic payments has expired.",
    "MANDATE_SUSPENDED": "Your automatic payments are paused.",
    "MANDATE_PENDING": "Your automatic payments have not started yet.",
}
_REFUSALS: Final = {
    "BILL_CHANGED": "The bill has changed, so nothing was charged. Please check it again.",
    "BILL_PAID": "This bill has been paid, so nothing more was charged.",
    "PAYMENT_IN_PROGRESS": "A payment is already under way, so nothing more was charged.",
    "STALE_VERSION": "Your payment methods have changed meanwhile. Please check them again.",
    "TERMS_CHANGED": "The terms have changed since you saw them. Please check them again.",
    "PROPOSAL_NOT_WAITING": "That proposal has already been decided, or has ended.",
    "TOO_MANY_METHODS": "You have as many payment methods as we can keep. Remove one first.",
    "PROVIDER_UNAVAILABLE": "The payment provider is not answering. Please try again soon.",
    "NO_EMAIL": "We have no email address for you. Please ask the business to add one.",
    "WRONG_CODE": "That code is not right. Check the latest email and try again.",
    "CODE_ENDED": "That code has expired, been used or been tried too often. Ask for a new one.",
    "TOO_MANY_SENDS": "We have sent you as many emails as we can for now. Please try again later.",
    "OVERLOADED": "We are very busy, and nothing was changed or charged. Please try again soon.",
    "MAIL_NOT_SENT": "We could not send the email just now. Please try again in a few minutes.",
}


def method(masked: str) -> str:
    """Of a masked method, such as "card ****4242"."""
    rail, _, digits = masked.partition(" ****")
    return RAILS.get(rail, rail) + (digits and f" ending in {digits}")


def uncovered(reason: str) -> str:
    return _UNCOVERED.get(reason, "No authority from you covers this bill.")


def refusal(refused: Refusal) -> str:
    if refused.code in _UNCOVERED:
        return f"{_UNCOVERED[refused.code]} Nothing was changed or charged."
    if refused.code not in _REFUSALS and refused.status in ("UNAVAILABLE", "INTERNAL"):
        return (
            "We could not tell whether that went through. Check this page again before you retry."
        )
    return _REFUSALS.get(refused.code, "That cannot be done, and nothing was changed or charged.")


def consent(merchant: str, rail: str, *, limit_cents: int, place: str) -> str:
    """Stored with the mandate as it was shown. `place` is empty for a new mandate's only method."""
    return (
        f"I authorise {merchant} to collect my current and future bills, up to"
        f" {dollars(limit_cents)} for each, from the {RAILS[rail]} that I save on the next page"
        f"{place and f', as my {place} payment method'}. I will be emailed before each automatic"
        " payment. If one of my saved methods fails, another may be used. I can cancel this"
        " authority at any time, on my bill's page or by contacting the business."
    )
