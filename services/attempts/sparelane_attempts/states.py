"""How each status of a charge is shown, and what follows when an attempt reaches it.

Which status follows which is the evidence table, in `sparelane.provider.rules`.
"""

from collections.abc import Mapping
from typing import Final, NamedTuple

from sparelane.provider.payment import REFUSED, Status
from sparelane_attempts.attempt import Attempt


class Arrival(NamedTuple):
    state: str
    execution: str
    outcome: str | None
    event: str
    # The answer to the lease or, if that has ended, the correction.
    answer: str | None = None


# fmt: off
ARRIVALS: Final[Mapping[Status, Arrival]] = {
    #                        state        execution     outcome     event
    "CREATED":      Arrival("CREATED",   "AUTHORIZED", None,       "attempt.queued"),
    "SUBMITTED":    Arrival("SUBMITTED", "SUBMITTED",  None,       "attempt.submitted"),
    "UNKNOWN":      Arrival("UNKNOWN",   "UNCERTAIN",  None,       "attempt.unknown"),
    "PENDING":      Arrival("PENDING",   "ACCEPTED",   None,       "attempt.pending"),
    "SUCCEEDED":    Arrival("SUCCEEDED", "ACCEPTED",   None,       "attempt.succeeded",
                            answer="COLLECTED"),
    "DECLINED":     Arrival("DECLINED",  "REJECTED",   None,       "attempt.declined",
                            answer="DECLINED"),
    "FAILED":       Arrival("FAILED",    "REJECTED",   None,       "attempt.failed",
                            answer="FAILED"),
    "RETURNED":     Arrival("SUCCEEDED", "ACCEPTED",   "RETURNED", "attempt.returned",
                            answer="REVERSED"),
}
# fmt: on


def shown(attempt: Attempt) -> Arrival:
    arrival = ARRIVALS[attempt.status]
    if attempt.status in REFUSED and attempt.accepted:
        return arrival._replace(execution="ACCEPTED", outcome="FAILED")
    if attempt.status == "SUCCEEDED" and attempt.disputed_cents:
        return arrival._replace(outcome="REVERSED")
    if attempt.status == "SUCCEEDED" and attempt.settled_at:
        return arrival._replace(outcome="SETTLED")
    return arrival
