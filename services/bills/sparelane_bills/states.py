"""A bill's life: every move, the event that tells of it, and what follows from it."""

from collections.abc import Iterable, Mapping
from typing import Final, Literal, NamedTuple, get_args

State = Literal[
    "DRAFT",
    "RECEIVED",
    "VALIDATED",
    "SCHEDULED",
    "COLLECTING",
    "PARTIALLY_COLLECTED",
    "COLLECTED",
    "FAILED",
    "CANCELLED",
    "EXCEPTION",
]
Effect = Literal["issue_lease", "recall_lease", "raise_cancel_case", "clear_cancel_case"]
NoticeKind = Literal[
    "UPCOMING",
    "CHANGED",
    "NO_MANDATE",
    "ACTION_NEEDED",
    "COLLECTION_FAILED",
    "PAYMENT_REVERSED",
    "RECEIPT",
    "REFUND",
]
Trigger = Literal[
    # News, which leaves the state alone. The bill then comes to rest where its facts put it.
    "amend",
    "describe",
    "pay_elsewhere",
    "unpay_elsewhere",
    "set_plan",
    "ask_cancel",
    "ask_hold",
    "ask_release",
    "ask_retry",
    "recount",
    "refund",
    "unrefund",
    # Coming to rest.
    "hold",
    "recheck",
    "collect_part",
    "collect",
    "give_up",
    "ask_payer",
    "reverse",
    "cancel",
    "cancel_in_flight",
    "took_money",
    # The mandate check and the calendar.
    "cover",
    "uncover",
    "schedule",
    "schedule_rest",
    "miss_window",
    "fall_due",
    "pay_now",
    "retry",
    "retry_rest",
]


class Move(NamedTuple):
    target: State
    event: str
    effects: tuple[Effect, ...] = ()
    notice: NoticeKind | None = None


# PARTIALLY_COLLECTED is SCHEDULED, for a bill that has had some of its money.
PLANNED: Final[tuple[State, ...]] = ("SCHEDULED", "PARTIALLY_COLLECTED")
WAITING: Final[tuple[State, ...]] = ("RECEIVED", "VALIDATED", *PLANNED)
_ALL: Final[tuple[State, ...]] = get_args(State)
_PAYABLE: Final[tuple[State, ...]] = (*WAITING, "FAILED", "EXCEPTION")

_Moves = dict[tuple[State, Trigger], Move]


def _go(states: Iterable[State], trigger: Trigger, move: Move) -> _Moves:
    return {(state, trigger): move for state in states}


def _news(trigger: Trigger, event: str, *effects: Effect) -> _Moves:
    return {(state, trigger): Move(state, event, effects) for state in _ALL}


# A later row overrides an earlier one. An absent pair is a bug.
# fmt: off
MOVES: Final[Mapping[tuple[State, Trigger], Move]] = {
    **_go(WAITING, "cover", Move("VALIDATED", "bill.validated")),
    **_go(WAITING, "uncover", Move("RECEIVED", "bill.uncovered", notice="NO_MANDATE")),
    ("VALIDATED", "schedule"): Move("SCHEDULED", "bill.scheduled"),
    ("VALIDATED", "schedule_rest"): Move("PARTIALLY_COLLECTED", "bill.scheduled"),
    ("VALIDATED", "miss_window"): Move("VALIDATED", "bill.overdue"),
    **_go(PLANNED, "fall_due", Move("COLLECTING", "bill.collecting", ("issue_lease",))),
    **_go(_PAYABLE, "pay_now", Move("COLLECTING", "bill.collecting", ("issue_lease",))),

    ("COLLECTING", "retry"): Move("SCHEDULED", "bill.rescheduled"),
    ("COLLECTING", "retry_rest"): Move("PARTIALLY_COLLECTED", "bill.rescheduled"),
    **_go(["COLLECTING", "EXCEPTION"], "collect_part",
          Move("PARTIALLY_COLLECTED", "bill.partially_collected", notice="RECEIPT")),
    **_go(_ALL, "collect", Move("COLLECTED", "bill.collected", notice="RECEIPT")),
    **_go(_ALL, "recheck", Move("RECEIVED", "bill.reopened")),
    **_go(_ALL, "hold", Move("DRAFT", "bill.held")),

    # Only the merchant's decision, or the payer's own payment, leads on from these.
    **_go(_ALL, "give_up", Move("FAILED", "bill.failed", notice="COLLECTION_FAILED")),
    **_go(_ALL, "ask_payer", Move("FAILED", "bill.failed", notice="ACTION_NEEDED")),
    **_go(_ALL, "reverse", Move("EXCEPTION", "bill.reversed", notice="PAYMENT_REVERSED")),

    **_go(_ALL, "cancel", Move("CANCELLED", "bill.cancelled")),
    # The money may already be moving.
    ("COLLECTING", "cancel_in_flight"):
        Move("EXCEPTION", "bill.cancel_in_flight", ("raise_cancel_case",)),
    # `attempts` holds the money for the payer, under a case of its own.
    **_go(_ALL, "took_money", Move("EXCEPTION", "bill.collected_after_cancel")),

    **_news("amend", "bill.amended", "recall_lease"),
    **_news("describe", "bill.amended"),
    **_news("pay_elsewhere", "bill.paid_elsewhere", "recall_lease"),
    **_news("unpay_elsewhere", "bill.external_payment_reversed", "recall_lease"),
    **_news("set_plan", "bill.plan_set", "recall_lease"),
    **_news("ask_cancel", "bill.cancel_requested", "recall_lease"),
    **_news("ask_hold", "bill.hold_requested", "recall_lease"),
    **_news("ask_release", "bill.released"),
    **_news("ask_retry", "bill.retry_requested"),
    # Money has moved after its lease ended.
    **_news("recount", "bill.recounted", "recall_lease"),
    # A refund never makes a bill owe again.
    **{(state, "refund"): Move(state, "bill.refunded", notice="REFUND") for state in _ALL},
    **_news("unrefund", "bill.refund_returned"),
}
# fmt: on
