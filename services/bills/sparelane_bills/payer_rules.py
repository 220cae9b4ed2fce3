"""How long a payer's link, code and proof last, and how often they can be asked for or guessed."""

import hmac
from datetime import UTC, datetime, timedelta
from typing import Final

from sparelane.refusal import Refusal
from sparelane.rows import Row, replace

# A bill's link stays the same for its first 60 days. After that, each day has a new one.
_FIRST_LINK_DAYS: Final = 90
_LATER_LINK_DAYS: Final = 30
_DAY_SECONDS: Final = 86_400

CODE_LIFE: Final = timedelta(minutes=10)
PROOF_LIFE: Final = timedelta(minutes=30)
# With ten codes a day, someone who holds a link has 1 chance in 33,000 a day, and sets off ten
# mails to the payer.
GUESSES_MAX: Final = 3
_SENDS_MAX: Final = {timedelta(hours=1): 5, timedelta(days=1): 10}


class Signer:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def link(self, bill_id: str, *, created_at: datetime, now: datetime) -> str:
        day = max(_day(created_at) + _FIRST_LINK_DAYS, _day(now) + _LATER_LINK_DAYS)
        return f"{bill_id}.{day}.{self._sign('link', bill_id, str(day))}"

    def read_link(self, link: str) -> tuple[str, datetime] | None:
        """The bill's id and the link's expiry, if the link is ours."""
        bill_id, _, rest = link.partition(".")
        day, _, signature = rest.partition(".")
        if not self._signed(signature, "link", bill_id, day):
            return None
        return bill_id, datetime.fromtimestamp((int(day) + 1) * _DAY_SECONDS, UTC)

    def code_digest(self, code: str, *, customer_id: str, email: str) -> str:
        """Keyed, as a million codes are quickly tried. A change of address voids the code."""
        return self._sign("code", customer_id, email, code)

    def proof(self, *, customer_id: str, email: str, expires_at: datetime) -> str:
        second = str(int(expires_at.timestamp()))
        return f"{second}.{self._sign('proof', customer_id, email, second)}"

    def is_proof(self, proof: str, *, customer_id: str, email: str, now: datetime) -> bool:
        second, _, signature = proof.partition(".")
        ours = self._signed(signature, "proof", customer_id, email, second)
        return ours and now.timestamp() < int(second)

    def _sign(self, *parts: str) -> str:
        return hmac.digest(self._secret, "\0".join(parts).encode(), "sha256")[:16].hex()

    def _signed(self, signature: str, *parts: str) -> bool:
        return hmac.compare_digest(signature.encode(), self._sign(*parts).encode())


def _day(time: datetime) -> int:
    return int(time.timestamp()) // _DAY_SECONDS


class Gate(Row):
    """A customer's, so that more bills or links give no more guesses."""

    id: str
    code_digest: str = ""
    # Of the address that the code went to.
    email_digest: str = ""
    code_expires_at: datetime | None = None
    guesses_left: int = 0
    # Counted apart, so that an expired link cannot use up the codes.
    codes_sent_at: tuple[datetime, ...] = ()
    links_sent_at: tuple[datetime, ...] = ()

    def awaits_code(self, *, now: datetime) -> bool:
        return bool(self.guesses_left and self.code_expires_at and now < self.code_expires_at)


def count_send(sent_at: tuple[datetime, ...], *, now: datetime) -> tuple[datetime, ...]:
    """Raises if there have been too many."""
    for span, most in _SENDS_MAX.items():
        if sum(now - at < span for at in sent_at) >= most:
            detail = "Too many mails have been sent to this customer. Try again later."
            raise Refusal("RESOURCE_EXHAUSTED", "TOO_MANY_SENDS", detail)
    return (*(at for at in sent_at if now - at < max(_SENDS_MAX)), now)


def issue_code(gate: Gate, *, code_digest: str, email_digest: str, now: datetime) -> Gate:
    return replace(
        gate,
        code_digest=code_digest,
        email_digest=email_digest,
        code_expires_at=now + CODE_LIFE,
        guesses_left=GUESSES_MAX,
        codes_sent_at=count_send(gate.codes_sent_at, now=now),
    )


def guess(gate: Gate, code_digest: str, *, now: datetime) -> tuple[Gate, Refusal | None]:
    """The gate must be stored, whatever the answer."""
    if gate.awaits_code(now=now):
        if hmac.compare_digest(code_digest, gate.code_digest):
            return replace(gate, guesses_left=0), None
        if (gate := replace(gate, guesses_left=gate.guesses_left - 1)).guesses_left:
            return gate, Refusal("PERMISSION_DENIED", "WRONG_CODE", "That is not the code.")
    return gate, Refusal("PERMISSION_DENIED", "CODE_ENDED", "No code is waiting. Ask for another.")


def mask(email: str) -> str:
    name, _, domain = email.rpartition("@")
    return email and f"{name[:1]}***@{domain}"
