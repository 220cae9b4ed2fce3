"""A payment: one instruction to a provider to move money, in or out."""

import hashlib
from datetime import datetime
from typing import Final, Generic, Literal, NamedTuple, TypeVar

from sparelane.rows import Row

Kind = Literal["charge", "payout", "refund"]
# Where a provider's money is: in the platform's balance there, in the platform's bank account, or
# with the merchant, whom the provider pays itself.
SettlesTo = Literal["provider_balance", "bank", "merchant"]
Action = Literal["prepare", "send", "look_up", "cancel"]
Status = Literal[
    "CREATED",
    "SUBMITTED",
    "UNKNOWN",
    "PENDING",
    "SUCCEEDED",
    "DECLINED",
    "FAILED",
    "RETURNED",
]

# It may yet move money.
LIVE: Final[tuple[Status, ...]] = ("CREATED", "SUBMITTED", "UNKNOWN", "PENDING")
# It is certified to have moved none.
REFUSED: Final[tuple[Status, ...]] = ("DECLINED", "FAILED")
# In evidence, the code of a call that was lost with one of our own processes.
ABANDONED: Final = "abandoned"
# A token that is a bank account's details, encrypted, and one that is only the digest of such.
SEALED: Final = "sealed:"
_DIGESTED: Final = "sealed-digest:"
# In evidence, the event id of a report's line that is known only from the log, after a restore.
RESTORED: Final = "restored"
# Begins the stand-in for a token or an account that a restore has lost. Nothing is sent to one.
LOST: Final = "lost in a restore/"


class Payment(Row):
    """Each owner extends this with fields of its own."""

    # Also the provider's idempotency key, on the first send and on any other.
    id: str
    kind: Kind
    merchant_id: str
    # Payments with one subject are for the same money, and are locked together.
    subject_id: str
    # The bill's. Both are empty for a payout.
    external_id: str
    payer_id: str
    # The profile that it goes through.
    provider: str
    settles_to: SettlesTo
    rail: str
    # The provider's token for the card or account.
    destination: str
    amount_cents: int
    currency: str
    traceparent: str
    created_at: datetime
    # Of a refund: the provider's reference for the charge.
    charge_reference: str = ""
    # The payer is at the page, and can authenticate.
    payer_present: bool = False
    # It goes by bank file, where PENDING includes the wait for a file to be issued.
    by_file: bool = False
    status: Status = "CREATED"
    provider_reference: str = ""
    # The cause of a decline, failure or reversal.
    code: str = ""
    # Of a decline: hard, soft or authentication. The owner may know better from the codes below.
    decline: str = ""
    # What the card network or the bank said of a decline or a return.
    network: str = ""
    network_code: str = ""
    advice_code: str = ""
    return_code: str = ""
    # Where the payer has to authenticate, while that is awaited.
    authenticate_url: str = ""
    # What speaks against a finished status, until a look-up settles it.
    doubt: str = ""
    # When an operator decided that it had failed.
    written_off_at: datetime | None = None
    # The owner no longer wants it.
    recalled: bool = False
    submitted_at: datetime | None = None
    # These come from the provider's report.
    settled_at: datetime | None = None
    fee_cents: int = 0
    eligible_at: datetime | None = None
    # The hash of its latest evidence that was not a mere repeat. The chain cannot end before that.
    anchor: bytes = b""
    # The kinds of case that its evidence can close, each with what raised it.
    marks: tuple[tuple[str, str], ...] = ()

    @property
    def is_counted(self) -> bool:
        """Whether all the money that it moved is accounted for."""
        return self.settled_at is not None or self.status == "RETURNED"

    @property
    def can_wait(self) -> bool:
        """Whether a pause may hold it. It must not come as a surprise when the pause ends."""
        return True

    def has_lapsed(self, now: datetime) -> bool:
        """Whether the owner's authority to make it has run out."""
        return False


P = TypeVar("P", bound=Payment)


class Move(NamedTuple, Generic[P]):
    """A change of status or, where the status is the same, a settlement."""

    before: P
    after: P


def method_digest(*, rail: str, token: str) -> str:
    """Tells cards and accounts apart without showing their tokens."""
    if token.startswith(_DIGESTED):
        return token.removeprefix(_DIGESTED)
    return hashlib.sha256(f"{rail}\n{token}".encode()).hexdigest()[:24]


def without_account(*, rail: str, token: str) -> str:
    """What history, and an erasure, keep of a token: the same digest, and no details to open."""
    return _DIGESTED + method_digest(rail=rail, token=token) if token.startswith(SEALED) else token


def unresolved(payment: Payment) -> str:
    """Why the provider has to be asked again. Empty if it need not be."""
    if payment.status == "PENDING" and payment.by_file:
        # Its queue or its file opens the case, one for all the payments that wait.
        return ""
    if payment.status == "PENDING" and payment.recalled:
        # The time in which it can be cancelled is short, and one request to may be lost.
        return "RECALLED"
    if payment.status == "PENDING" and payment.authenticate_url:
        return "AWAITS_PAYER"
    if payment.status in ("UNKNOWN", "PENDING"):
        return payment.status
    return "DOUBTED" if payment.doubt else ""
