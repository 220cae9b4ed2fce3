"""What each token does to a charge, and each control to a payout."""

from collections.abc import Mapping
from typing import Final, Literal, NamedTuple

from sparelane_sandbox.records import Payment, Status

# Stands for the code that the rail uses.
HARD_DECLINE: Final = "hard_decline"
DECLINES_ONCE: Final = "insufficient_funds_once"


class Turn(NamedTuple):
    status: Status
    code: str = ""


class Behaviour(NamedTuple):
    # None stays pending.
    result: Turn | None = Turn("succeeded")
    # What follows the result, and how many days later.
    afterwards: Turn | None = None
    afterwards_days: int = 0
    answer: Literal["given", "after_webhook", "dropped", "lost", "never"] = "given"
    webhooks: Literal["prompt", "late", "none", "shuffled", "contradicted"] = "prompt"
    misreports: Literal["nothing", "amount", "reference"] = "nothing"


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
    "late_return": Behaviour(afterwards=Turn("returned", "payer_claim"), afterwards_days=20),
    "dispute": Behaviour(afterwards=Turn("charged_back", "fraudulent"), afterwards_days=20),
}

PAYOUTS: Final[Mapping[str, Behaviour]] = {
    "ok": Behaviour(),
    "fail": Behaviour(Turn("declined", HARD_DECLINE)),
    "return": Behaviour(afterwards=Turn("returned", "account_closed"), afterwards_days=2),
    "drop_answer": Behaviour(answer="dropped"),
}


def token_name(token: str) -> str:
    name = token.partition(":")[0]
    return name if name in TOKENS else "invalid_token"


def behaviour_of(payment: Payment) -> Behaviour:
    return (TOKENS if payment.kind == "charge" else PAYOUTS)[payment.behaviour]
