"""A payout account's life."""

from collections.abc import Mapping
from datetime import datetime
from typing import Final, Literal, NamedTuple

from sparelane.provider.payment import SettlesTo
from sparelane.rows import Row

State = Literal["PROPOSED", "COOLING_OFF", "ACTIVE", "SUSPENDED", "REPLACED", "CANCELLED"]
Trigger = Literal["approve", "cancel", "activate", "suspend", "resume", "replace"]

# A merchant has at most one account in each of these groups.
COMING: Final[tuple[State, ...]] = ("PROPOSED", "COOLING_OFF")
CURRENT: Final[tuple[State, ...]] = ("ACTIVE", "SUSPENDED")


class Account(Row):
    id: str
    merchant_id: str
    provider: str
    settles_to: SettlesTo
    # The provider's token, or sealed bank details.
    destination: str
    masked: str
    created_at: datetime
    state: State = "PROPOSED"
    requested_by: str = ""
    hands: tuple[str, ...] = ()
    approved_by: str = ""
    usable_at: datetime | None = None
    # The timer for `usable_at`.
    activate_at: datetime | None = None
    suspended_by: str = ""

    @property
    def subject_id(self) -> str:
        return self.id

    @property
    def traceparent(self) -> str:
        return ""


class Move(NamedTuple):
    target: State
    event: str


# An absent pair is refused.
MOVES: Final[Mapping[tuple[State, Trigger], Move]] = {
    ("PROPOSED", "approve"): Move("COOLING_OFF", "payout_account.approved"),
    ("COOLING_OFF", "activate"): Move("ACTIVE", "payout_account.activated"),
    ("ACTIVE", "suspend"): Move("SUSPENDED", "payout_account.suspended"),
    ("SUSPENDED", "resume"): Move("ACTIVE", "payout_account.resumed"),
    **{(state, "cancel"): Move("CANCELLED", "payout_account.cancelled") for state in COMING},
    **{(state, "replace"): Move("REPLACED", "payout_account.replaced") for state in CURRENT},
}
