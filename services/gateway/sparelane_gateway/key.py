"""The rules of keys: roles, who counts as one person, rotation and lockout."""

import hashlib
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Final, Literal

from sparelane.core.v1.core_pb2 import ADMIN, BILLING, MONEY, PROPOSE, READ, Scope
from sparelane.rows import Row

SCOPES: Final[Mapping[str, tuple[Scope, ...]]] = {
    "ADMIN": (READ, PROPOSE, BILLING, MONEY, ADMIN),
    "FINANCE": (READ, PROPOSE, BILLING, MONEY),
    "DEVELOPER": (READ, PROPOSE, BILLING),
    "VIEWER": (READ,),
    "INVESTIGATOR": (READ, PROPOSE),
}
# Whoever issues a key sees its secret. This is the time to notice one that nobody asked for:
# long enough to span a weekend.
DEPENDENT_FOR: Final = timedelta(hours=72)
_NEVER: Final = datetime.max.replace(tzinfo=UTC)


class Key(Row):
    id: str
    digest: bytes
    last4: str
    # Empty for an operator's key.
    merchant_id: str
    name: str
    person: str
    person_id: str
    role: str
    issued_by: str
    issuer_hands: tuple[str, ...]
    independent_at: datetime | None
    expires_at: datetime | None
    created_at: datetime
    # In lower case. Nobody is shown the secret of a key that has one.
    email: str = ""
    replaced_by: str = ""
    revoked_at: datetime | None = None

    @property
    def ends_at(self) -> datetime:
        return min(self.revoked_at or _NEVER, self.expires_at or _NEVER)

    def state_at(self, now: datetime) -> Literal["ACTIVE", "EXPIRED", "REVOKED"]:
        return "REVOKED" if self.revoked_at else "ACTIVE" if now < self.ends_at else "EXPIRED"


def shown_name(name: str) -> str:
    """On one line, and without characters that cannot be seen or that reorder text."""
    words = ("".join(filter(str.isprintable, word)) for word in name.split())
    return " ".join(filter(None, words))


def folded_name(name: str) -> str:
    """Its letters and digits, in one case and one Unicode form."""
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", name).casefold())
    return "".join(each for each in folded if unicodedata.category(each)[0] in "LMN")


def person_id(merchant_id: str, name: str) -> str:
    """Namesakes at two merchants, or at a merchant and among the operators, are two people."""
    return "per_" + hashlib.sha256(f"{merchant_id}/{folded_name(name)}".encode()).hexdigest()[:32]


def locks_out(key: Key, others: Iterable[Key]) -> bool:
    """Whether, with only `others` left, the merchant would be without an admin key any sooner."""
    # One that is only for signing in cannot call the API, and needs an identity provider.
    return (key.role, key.email) == ("ADMIN", "") and not any(
        (other.merchant_id, other.role, other.email) == (key.merchant_id, "ADMIN", "")
        and other.ends_at >= key.ends_at
        for other in others
    )
