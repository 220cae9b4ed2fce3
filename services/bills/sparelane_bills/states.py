"""A bill's life: every move, the event that tells of it, and what follows from it."""

from collections.abc import Iterable, Mapping
from typing import Final, Literal, NamedTuple

State = Literal[
    "RECEIVED",
    "VALIDATED",
    "SCHEDULED",
    "COLLECTING",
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
]
Trigger = Literal[
    # The merchant.
    "amend",
    "cancel",
    "cancel_in_flight",
    # The mandate check.
    "cover",
    "uncover",
    "recheck",
    # The calendar.
    "schedule",
    "miss_due_date",
    "fall_due",
    # The answer to a lease, or money that moved after it.
    "collect",
    "retry",
    "give_up",
    "ask_payer",
    "reverse",
    "recount",
    "took_nothing",
    "took_money",
]


class Move(NamedTuple):
    target: State
    event: str
    effects: tuple[Effect, ...] = ()
    notice: NoticeKind | None = None


# Waiting for a first or further charge.
WAITING: Final[tuple[State, ...]] = ("RECEIVED", "VALIDATED", "SCHEDULED")
_UNPAID: Final[tuple[State, ...]] = (*WAITING, "COLLECTING", "FAILED", "EXCEPTION")
_NOT_CANCELLED: Final[tuple[State, ...]] = (*_UNPAID, "COLLECTED")

_Moves = dict[tuple[State, Trigger], Move]


def _go(states: Iterable[State], trigger: Trigger, move: Move) -> _Moves:
    return {(state, trigger): move for state in states}


def _stay(states: Iterable[State], trigger: Trigger, event: str, *effects: Effect) -> _Moves:
    return {(state, trigger): Move(state, event, effects) for state in states}


# A later row overrides an earlier one. An absent pair is a bug.
# fmt: off
MOVES: Final[Mapping[tuple[State, Trigger], Move]] = {
    **_go(WAITING, "cover", Move("VALIDATED", "bill.validated")),
    **_go(WAITING, "uncover", Move("RECEIVED", "bill.uncovered", notice="NO_MANDATE")),
    ("VALIDATED", "schedule"): Move("SCHEDULED", "bill.scheduled"),
    ("VALIDATED", "miss_due_date"): Move("VALIDATED", "bill.overdue"),
    ("SCHEDULED", "fall_due"): Move("COLLECTING", "bill.collecting", ("issue_lease",)),

    **_go(_UNPAID, "collect", Move("COLLECTED", "bill.collected", notice="RECEIPT")),
    ("COLLECTING", "retry"): Move("SCHEDULED", "bill.rescheduled"),
    ("COLLECTING", "ask_payer"): Move("FAILED", "bill.failed", notice="ACTION_NEEDED"),
    **_go(["SCHEDULED", "COLLECTING"], "give_up",
          Move("FAILED", "bill.failed", notice="COLLECTION_FAILED")),
    **_go(["COLLECTING", "COLLECTED"], "recheck", Move("RECEIVED", "bill.reopened")),

    # Money that moves after a lease has ended. No charge follows a reversal by itself.
    **_go(_NOT_CANCELLED, "reverse",
          Move("EXCEPTION", "bill.reversed", notice="PAYMENT_REVERSED")),
    **_stay(_NOT_CANCELLED, "recount", "bill.recounted"),
    ("COLLECTING", "recount"): Move("COLLECTING", "bill.recounted", ("recall_lease",)),

    # A new version does not revive a bill that has failed or been reversed.
    **_stay(_NOT_CANCELLED, "amend", "bill.amended", "recall_lease"),
    **_go(WAITING, "amend", Move("RECEIVED", "bill.amended", ("recall_lease",))),

    **_go([*WAITING, "FAILED", "EXCEPTION"], "cancel",
          Move("CANCELLED", "bill.cancelled", ("recall_lease",))),
    # The money may already be moving.
    ("COLLECTING", "cancel_in_flight"):
        Move("EXCEPTION", "bill.cancel_requested", ("recall_lease", "raise_cancel_case")),
    ("EXCEPTION", "took_nothing"): Move("CANCELLED", "bill.cancelled", ("clear_cancel_case",)),
    # `attempts` holds the money for the payer, under a case of its own.
    **_go(["EXCEPTION", "CANCELLED"], "took_money",
          Move("EXCEPTION", "bill.collected_after_cancel", ("clear_cancel_case",))),
}
# fmt: on
