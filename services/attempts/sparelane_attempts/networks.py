"""The card networks' and the banks' rules for what follows a decline. No merchant can change them.

They come from acquirers' summaries of the rulebooks. A change here needs a new EDITION.
"""

from collections.abc import Mapping
from datetime import timedelta
from typing import Final, Literal, NamedTuple

from sparelane.provider.payment import Payment

# Part of every policy's version.
EDITION: Final = 1

# For one card, across all bills and merchants: the stricter of Visa's and Mastercard's limits.
CARD_DECLINES_PER_DAY: Final = 10
CARD_DECLINES_PER_30_DAYS: Final = 15
CARD_DECLINES_MAX: Final[Mapping[timedelta, int]] = {
    timedelta(days=1): CARD_DECLINES_PER_DAY,
    timedelta(days=30): CARD_DECLINES_PER_30_DAYS,
}


class Advice(NamedTuple):
    # hard: never that method again. final: not again for this charge, though the method is sound.
    decline: Literal["hard", "final", "soft", "authentication"]
    # Until the card may be charged again, for any bill.
    wait: timedelta | None = None
    case: str = ""


_NEVER: Final = Advice("hard")
_VISA_CATEGORY_1: Final = ("04", "07", "12", "14", "15", "41", "43", "46", "57", "R0", "R1", "R3")

# By response code. The other categories may be tried again, within the limits above.
VISA: Final[Mapping[str, Advice]] = {
    **dict.fromkeys(_VISA_CATEGORY_1, _NEVER),
    "1A": Advice("authentication"),
}

# By merchant advice code.
MASTERCARD: Final[Mapping[str, Advice]] = {
    "01": _NEVER,  # The card has newer details.
    "02": Advice("soft", timedelta(hours=72)),
    "03": _NEVER,
    "21": _NEVER,  # The payer has cancelled the recurring payment.
    "24": Advice("soft", timedelta(hours=1)),
    "25": Advice("soft", timedelta(hours=24)),
    "26": Advice("soft", timedelta(days=2)),
    "27": Advice("soft", timedelta(days=4)),
    "28": Advice("soft", timedelta(days=6)),
    "29": Advice("soft", timedelta(days=8)),
    "30": Advice("soft", timedelta(days=10)),
}

# By return code. 7 is retired, and like any unknown code it is final.
BECS: Final[Mapping[str, Advice]] = {
    "1": _NEVER,  # The BSB is not valid.
    "2": _NEVER,  # The payer has stopped the payment.
    "3": _NEVER,  # The account is closed.
    "4": _NEVER,  # The payer has died.
    "5": _NEVER,  # There is no such account.
    "6": Advice("soft"),  # Refer to customer, mostly for lack of funds.
    "8": Advice("final", case="DEBIT_USER_INVALID"),  # Our own user id is not valid.
    "9": _NEVER,  # The account takes no debits.
}

# The card's number is sound, and a renewed card has the same one.
_STALE_DETAILS: Final = (
    "expired_card",
    "incorrect_cvc",
    "invalid_cvc",
    "invalid_token",
    "new_account_information_available",
)


def may_be_saved_again(payment: Payment) -> bool:
    """Whether a hard decline is about the saved details, and not about the card itself."""
    if payment.network == "visa" and payment.network_code in _VISA_CATEGORY_1:
        return False
    return payment.code in _STALE_DETAILS or payment.advice_code in ("01", "confirm_card_data")


def advise(payment: Payment) -> Advice | None:
    """None if the codes add nothing to the provider's own word, which is `payment.decline`."""
    if payment.rail == "becs" and payment.return_code:
        return BECS.get(payment.return_code.lstrip("0"), Advice("final"))
    advice = None
    if payment.network == "visa":
        advice = VISA.get(payment.network_code)
    elif payment.network == "mastercard":
        advice = MASTERCARD.get(payment.advice_code)
    # A network's code never softens the provider's word, or goes around the payer.
    if advice and payment.decline == "authentication":
        return advice._replace(decline="authentication")
    if advice and payment.decline == "hard" and advice.decline == "soft":
        return advice._replace(decline="hard")
    return advice
