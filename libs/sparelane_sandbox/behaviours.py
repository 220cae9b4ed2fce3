"""What each token does to a charge, and each control to a payout or a refund."""

import re
from collections.abc import Mapping
from typing import Final, Literal, NamedTuple

from sparelane_sandbox.records import Payment, Status

# Stands for the code that the rail uses.
HARD_DECLINE: Final = "hard_decline"
DECLINES_ONCE: Final = "insufficient_funds_once"
# What `authentication_required` does while the payer is present. No token names it.
AWAITS_PAYER: Final = "awaits_payer"
# Why a refund is refused. Each is its behaviour and its code.
NOT_REFUNDABLE: Final = "charge_not_refundable"
TOO_LARGE: Final = "amount_too_large"
# A token such as `visa_51` is declined with that code of the network's.
_CODED: Final = re.compile(r"(visa|mastercard)_[0-9A-Z]{2}|becs_[1-9]")
_BECS_RETURNS: Final = {
    "1": "invalid_bsb",
    "2": "payment_stopped",
    "3": "account_closed",
    "4": "payer_deceased",
    "5": "no_account",
    "6": "refer_to_customer",
    "7": "retired_code",
    "8": "invalid_user_id",
    "9": "technically_invalid",
}
_RETURN_CODES: Final = {"insufficient_funds": "6"} | {code: n for n, code in _BECS_RETURNS.items()}


class Turn(NamedTuple):
    # The last two leave the payment's status alone.
    status: Literal[Status, "disputed", "fee"]
    code: str = ""


class Behaviour(NamedTuple):
    # None stays pending.
    result: Turn | None = Turn("succeeded")
    # What follows the result, and how many days later. None leaves that to the controls.
    afterwards: Turn | None = None
    afterwards_days: int | None = None
    disputed_percent: int = 100
    answer: Literal["given", "after_webhook", "dropped", "lost", "never"] = "given"
    webhooks: Literal["prompt", "late", "none", "shuffled", "contradicted", "nameless"] = "prompt"
    misreports: Literal["nothing", "amount", "reference"] = "nothing"


_DISPUTED: Final = Turn("disputed", "fraudulent")

TOKENS: Final[Mapping[str, Behaviour]] = {
    "ok": Behaviour(),
    "hard_decline": Behaviour(Turn("declined", HARD_DECLINE)),
    "insufficient_funds": Behaviour(Turn("declined", "insufficient_funds")),
    DECLINES_ONCE: Behaviour(Turn("declined", "insufficient_funds")),
    "authentication_required": Behaviour(Turn("declined", "authentication_required")),
    "invalid_token": Behaviour(Turn("declined", "invalid_token")),
    "timeout_then_success": Behaviour(answer="dropped", webhooks="late"),
    "timeout_no_webhook": Behaviour(answer="dropped", webhooks="none"),
    "timeout_not_received": Behaviour(answer="lost"),
    "unknown_forever": Behaviour(None, answer="never"),
    "webhook_first": Behaviour(answer="after_webhook"),
    "shuffled_webhooks": Behaviour(webhooks="shuffled"),
    "stale_failure": Behaviour(webhooks="contradicted"),
    "late_success": Behaviour(Turn("declined", HARD_DECLINE), Turn("succeeded"), afterwards_days=2),
    "wrong_amount": Behaviour(misreports="amount"),
    "reused_reference": Behaviour(misreports="reference"),
    "late_return": Behaviour(afterwards=Turn("returned", "payer_claim")),
    "late_stop": Behaviour(afterwards=Turn("returned", "payment_stopped")),
    "dispute": Behaviour(afterwards=_DISPUTED),
    "dispute_part": Behaviour(afterwards=_DISPUTED, disputed_percent=50),
    "dispute_more": Behaviour(afterwards=_DISPUTED, disputed_percent=110),
    "late_fee": Behaviour(afterwards=Turn("fee")),
}

PAYOUTS: Final[Mapping[str, Behaviour]] = {
    "ok": Behaviour(),
    "fail": Behaviour(Turn("declined", "account_closed")),
    "return": Behaviour(afterwards=Turn("returned", "account_closed"), afterwards_days=2),
    "drop_answer": Behaviour(answer="dropped"),
    "unknown_forever": TOKENS["unknown_forever"],
}

REFUNDS: Final[Mapping[str, Behaviour]] = {
    **PAYOUTS,
    "return": PAYOUTS["return"]._replace(afterwards_days=5),
    "unknown_reference": Behaviour(answer="dropped", webhooks="nameless"),
    NOT_REFUNDABLE: Behaviour(Turn("declined", NOT_REFUNDABLE), webhooks="none"),
    TOO_LARGE: Behaviour(Turn("declined", TOO_LARGE), webhooks="none"),
}


def token_name(token: str) -> str:
    name = token.partition(":")[0]
    return name if name in TOKENS or _CODED.fullmatch(name) else "invalid_token"


def charge_behaviour(name: str) -> Behaviour:
    if name == AWAITS_PAYER:
        return Behaviour(Turn("declined", "authentication_timed_out"))
    if name in TOKENS:
        return TOKENS[name]
    network, _, code = name.partition("_")
    return Behaviour(Turn("declined", _BECS_RETURNS[code] if network == "becs" else "do_not_honor"))


def behaviour_of(payment: Payment) -> Behaviour:
    name = payment.behaviour
    if payment.kind == "charge":
        return charge_behaviour(name)
    return (PAYOUTS if payment.kind == "payout" else REFUNDS)[name]


def native_codes(payment: Payment) -> dict[str, str]:
    """What the bank or the card network said of a decline or a return."""
    if not payment.code:
        return {}
    if payment.rail == "becs":
        return {"return_code": _RETURN_CODES.get(payment.code, "")}
    match payment.behaviour.split("_"):
        case ["visa", code]:
            return {"network": "visa", "network_code": code}
        case ["mastercard", code]:
            return {"network": "mastercard", "network_code": "05", "advice_code": code}
        case _:
            return {}
