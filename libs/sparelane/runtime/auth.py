"""Who is calling, and what that lets them do."""

import hashlib
from collections.abc import Collection, Iterable
from typing import Any, Final, NamedTuple

from cachetools import TTLCache

from sparelane.core.v1.core_pb2 import MERCHANT, OPERATOR, SERVICE, Role
from sparelane.gateway.v1.gateway_pb2 import AuthenticateRequest, AuthenticateResponse
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.client import Client
from sparelane.runtime.settings import Settings

MERCHANT_KEY_PREFIX: Final = "spl_"
_REMEMBER_SECONDS: Final = 60


class Caller(NamedTuple):
    role: Role
    merchant_id: str = ""
    # The holder's name, as records show it. A rotation keeps it.
    person: str = ""
    # The lasting ids of the people who may be behind the key.
    hands: tuple[str, ...] = ()

    def is_other_than(self, hands: Iterable[str]) -> bool:
        """Whether this caller is a second person to the one whose `hands` were stored."""
        return set(self.hands).isdisjoint(hands)

    def confine(self, request: Any) -> Refusal | None:
        """Ties a merchant's request to that merchant, so that no handler has to remember to."""
        if self.role != MERCHANT:
            return None
        if request.merchant_id not in ("", self.merchant_id):
            return not_found("merchant", request.merchant_id[:200])
        request.merchant_id = self.merchant_id
        return None


ROOT: Final = Caller(OPERATOR, person="root", hands=("root",))
_SERVICE: Final = Caller(SERVICE, person="sparelane", hands=("sparelane",))


def key_digest(key: str) -> bytes:
    """Keys are long and random, so a fast hash is enough."""
    return hashlib.sha256(key.encode()).digest()


def bearer_key(authorization: str) -> str:
    scheme, _, key = authorization.partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


class Authenticator:
    def __init__(self, settings: Settings, client: Client) -> None:
        self._client = client
        self._own = {
            key_digest(settings.operator_key.get_secret_value()): ROOT,
            key_digest(settings.service_key.get_secret_value()): _SERVICE,
        }
        self._merchants: TTLCache[bytes, Caller] = TTLCache(100_000, _REMEMBER_SECONDS)

    async def admit(self, key: str, roles: Collection[int]) -> Caller:
        digest = key_digest(key)
        caller = self._own.get(digest) or self._merchants.get(digest)
        if caller is None and key.startswith(MERCHANT_KEY_PREFIX):
            request = AuthenticateRequest(key_digest=digest)
            known = await self._client.call(request, AuthenticateResponse, wait_for_ready=True)
            if known.merchant_id:
                caller = Caller(MERCHANT, known.merchant_id, "owner", (known.merchant_id,))
                self._merchants[digest] = caller
        if caller is None:
            detail = "Send a valid key as `Authorization: Bearer KEY`."
            raise Refusal("UNAUTHENTICATED", "UNAUTHENTICATED", detail)
        if caller.role not in roles:
            detail = f"This call is not open to a key of role {Role.Name(caller.role)}."
            raise Refusal("PERMISSION_DENIED", "PERMISSION_DENIED", detail)
        return caller
