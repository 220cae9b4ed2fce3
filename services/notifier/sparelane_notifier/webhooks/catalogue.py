"""The services' events that merchants see. The rest are free to change."""

from collections.abc import Iterable, Mapping
from typing import Final, NamedTuple

from google.protobuf.message import Message
from pydantic.alias_generators import to_snake

from sparelane.attempts.v1.agents_pb2 import Agent, Proposal
from sparelane.attempts.v1.attempts_pb2 import Attempt
from sparelane.attempts.v1.disputes_pb2 import Dispute
from sparelane.attempts.v1.mandates_pb2 import Mandate
from sparelane.attempts.v1.setups_pb2 import Setup
from sparelane.bills.v1.bills_pb2 import Bill
from sparelane.bills.v1.erasures_pb2 import Erasure
from sparelane.payouts.v1.accounts_pb2 import PayoutAccount
from sparelane.payouts.v1.payouts_pb2 import Payout, Refund
from sparelane.reconciler.v1.cases_pb2 import Case
from sparelane.refusal import Refusal

EVERYTHING: Final = "*"


class Source(NamedTuple):
    producer: str
    data: type[Message]


def _family(producer: str, data: type[Message], *names: str) -> dict[str, Source]:
    family = to_snake(data.DESCRIPTOR.name)
    return {f"{family}.{name}": Source(producer, data) for name in names}


# fmt: off
CATALOGUE: Final[Mapping[str, Source]] = {
    **_family("bills", Bill, "scheduled", "rescheduled", "uncovered", "overdue",
              "partially_collected", "collected", "failed", "cancelled", "reversed"),
    **_family("bills", Erasure, "completed"),
    **_family("attempts", Mandate, "created", "activated", "suspended", "resumed", "revoked",
              "expired", "method_suspended", "method_resumed", "method_cancelled"),
    **_family("attempts", Setup, "completed", "failed", "expired", "cancelled"),
    **_family("attempts", Attempt, "declined"),
    **_family("attempts", Agent, "created", "revoked"),
    **_family("attempts", Proposal, "waiting", "authorized", "voided", "failed", "settled",
              "reversed"),
    **_family("attempts", Dispute, "opened", "deadline_near", "answer_refused",
              "evidence_submitted", "won", "lost", "accepted", "reinstated"),
    **_family("payouts", Payout, "needs_approval", "completed", "failed", "returned"),
    **_family("payouts", Refund, "waiting", "succeeded", "failed", "returned"),
    **_family("payouts", PayoutAccount, "proposed", "approved", "activated", "suspended",
              "cancelled"),
    **_family("reconciler", Case, "opened", "escalated", "resolved"),
}
# fmt: on


def _filters_for(event_type: str) -> tuple[str, ...]:
    return event_type, f"{event_type.partition('.')[0]}.*", EVERYTHING


_MATCHED: Final = {
    name: frozenset(each for each in CATALOGUE if name in _filters_for(each))
    for event_type in CATALOGUE
    for name in _filters_for(event_type)
}


def types_matching(filters: Iterable[str]) -> set[str]:
    return {event_type for name in filters for event_type in _MATCHED.get(name, ())}


def check_filters(field: str, filters: Iterable[str]) -> Refusal | None:
    for name in filters:
        if name not in _MATCHED:
            detail = f"{field}: {name[:60]!r} is not one of {', '.join(sorted(_MATCHED))}."
            return Refusal("INVALID_ARGUMENT", "UNKNOWN_EVENT_TYPE", detail)
    return None
