"""Who is calling, and what that lets them do."""

import hashlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from datetime import datetime
from functools import cache, partial
from typing import Any, Final, NamedTuple

from cachetools import TTLCache
from google.protobuf.message import Message

from sparelane.attempts.v1.agents_pb2 import Agent, AuthenticateAgentRequest
from sparelane.core.v1 import core_pb2
from sparelane.core.v1.core_pb2 import (
    AGENT,
    INVESTIGATOR,
    MERCHANT,
    OPERATOR,
    PROPOSE,
    READ,
    SERVICE,
    Event,
    Role,
    Scope,
)
from sparelane.gateway.v1.keys_pb2 import AuthenticateRequest, AuthenticateResponse, Key
from sparelane.ids import AGENT_KEY_PREFIX
from sparelane.messages import optional_instant
from sparelane.refusal import Refusal, not_found
from sparelane.runtime.client import Client
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.limits import Rates
from sparelane.runtime.session import Session
from sparelane.runtime.settings import OPERATOR_HOLDER, Settings

KEY_PREFIX: Final = "spl_"
KEY_ENDED: Final = ("key.rotated", "key.revoked")
ALL_SCOPES: Final = frozenset(Scope.values()[1:])
_TIED: Final = {MERCHANT: ("merchant_id",), AGENT: ("merchant_id", "customer_id", "agent_id")}
_FORGET: Final = "keys"
# Bounds the life of a revoked key on a replica that the news does not reach.
_REMEMBER_SECONDS: Final = 60


class Caller(NamedTuple):
    role: Role
    merchant_id: str = ""
    # The holder's name, as records show it. A rotation keeps it.
    person: str = ""
    # The lasting ids of the people who may be behind the key, the holder's first.
    hands: tuple[str, ...] = ()
    key_id: str = ""
    scopes: frozenset[int] = frozenset()
    # Of a payer's agent, and of that payer.
    agent_id: str = ""
    customer_id: str = ""

    def is_other_than(self, hands: Iterable[str]) -> bool:
        """Whether this caller is a second person to the one whose `hands` were stored."""
        return set(self.hands).isdisjoint(hands)

    def confine(self, request: Any) -> Refusal | None:
        """Ties a request to its merchant or agent, so that no handler has to remember to."""
        for name in _TIED.get(self.role, ()):
            if name == "merchant_id" or name in request.DESCRIPTOR.fields_by_name:
                if (asked := getattr(request, name)) not in ("", own := getattr(self, name)):
                    return not_found(name.removesuffix("_id"), asked[:200])
                setattr(request, name, own)
        return None

    def redact(self, answer: Message) -> None:
        """Clears the fields that need a scope which this caller lacks."""
        for field, scope in _guarded_fields(answer.DESCRIPTOR, self.scopes):
            if scope:
                answer.ClearField(field.name)
            elif field.is_repeated:
                content = getattr(answer, field.name)
                for each in content.values() if hasattr(content, "values") else content:
                    self.redact(each)
            elif answer.HasField(field.name):
                self.redact(getattr(answer, field.name))


ROOT: Final = Caller(OPERATOR, "", "root", ("root",), "root", ALL_SCOPES)
SPARELANE: Final = Caller(SERVICE, "", "sparelane", ("sparelane",), "service", ALL_SCOPES)


@cache
def _guarded_fields(message: Any, scopes: frozenset[int]) -> list[tuple[Any, int]]:
    """Each field that needs another scope, with that scope, or that holds such a field, with 0."""

    def guarded(kind: Any, outer: tuple[Any, ...]) -> Iterator[tuple[Any, int]]:
        for field in kind.fields:
            scope, inner = field.GetOptions().Extensions[core_pb2.shown_to], field.message_type
            if scope and scope not in scopes:
                yield field, scope
            elif inner and inner not in outer and any(guarded(inner, (*outer, inner))):
                yield field, 0

    return list(guarded(message, ()))


def key_digest(key: str) -> bytes:
    """Keys are long and random, so a fast hash is enough."""
    return hashlib.sha256(key.encode()).digest()


def bearer_key(authorization: str) -> str:
    scheme, _, key = authorization.partition(" ")
    return key.strip() if scheme.lower() == "bearer" else ""


class _Known(NamedTuple):
    caller: Caller
    expires_at: datetime | None = None
    independent_at: datetime | None = None


class Authenticator:
    """Asks the gateway about a key once, and again when any key has been rotated or revoked."""

    def __init__(self, settings: Settings, client: Client, database: Database) -> None:
        self._client = client
        self._database = database
        self._holders = {
            bytes.fromhex(digest): holder
            for holder, digests in settings.key_digests.items()
            for digest in digests
        }
        self._rates = Rates(settings.key_calls_per_second)
        # The gateway puts its own look-up here, and so makes no call to itself.
        self.look_up: Callable[[AuthenticateRequest], Awaitable[AuthenticateResponse]] = partial(
            client.call, response=AuthenticateResponse, wait_for_ready=True
        )
        self.forget()

    def service_with(self, key: str) -> str | None:
        holder = self._holders.get(key_digest(key))
        return None if holder == OPERATOR_HOLDER else holder

    def forget(self) -> None:
        self._issued: TTLCache[bytes, _Known] = TTLCache(100_000, _REMEMBER_SECONDS)

    async def forget_when_told(self, session: Session) -> None:
        with session.listen(_FORGET) as told:
            while True:
                told.clear()
                self.forget()
                await told.wait()

    async def admit(self, key: str, roles: Collection[int], scope: int = READ) -> Caller:
        """Counts a call against the key's rate. The root key has none."""
        caller = await self.check(key, roles, scope)
        if caller.key_id != ROOT.key_id:
            self._rates.take(caller.key_id)
        return caller

    async def check(self, key: str, roles: Collection[int], scope: int = READ) -> Caller:
        """For people. Only the gRPC server admits a service."""
        digest = key_digest(key)
        holder = self._holders.get(digest)
        if holder not in (None, OPERATOR_HOLDER):
            detail = "A service's key works only for the gRPC calls that are declared for it."
            raise Refusal("PERMISSION_DENIED", "PERMISSION_DENIED", detail)
        known = _Known(ROOT) if holder else self._issued.get(digest)
        if known is None and key.startswith(KEY_PREFIX):
            known = await self._ask(digest)
        # An agent's key ends at once. Its proposals are checked under its row's lock instead.
        elif key.startswith(AGENT_KEY_PREFIX) and (known is None or scope != PROPOSE):
            known = await self._ask_of_agent(digest)
        if known is None:
            detail = "Send a valid key as `Authorization: Bearer KEY`."
            raise Refusal("UNAUTHENTICATED", "UNAUTHENTICATED", detail)
        caller, expires_at, independent_at = known
        if expires_at and expires_at <= await self._database.now():
            detail = f"This key expired at {expires_at.isoformat()}."
            raise Refusal("UNAUTHENTICATED", "UNAUTHENTICATED", detail)
        if caller.role not in roles:
            detail = f"This call is not open to a key of role {Role.Name(caller.role)}."
            raise Refusal("PERMISSION_DENIED", "PERMISSION_DENIED", detail)
        if scope not in caller.scopes:
            detail = f"This call needs a key whose role has the scope {Scope.Name(scope)}."
            raise Refusal("PERMISSION_DENIED", "PERMISSION_DENIED", detail)
        if independent_at and independent_at <= await self._database.now():
            return caller._replace(hands=caller.hands[:1])
        return caller

    async def _ask(self, digest: bytes) -> _Known | None:
        # An answer that a revocation overtakes goes into a cache that has been dropped.
        issued = self._issued
        answer = await self.look_up(AuthenticateRequest(key_digest=digest))
        if not (key := answer.key).id:
            return None
        if key.role not in Key.Role.values():
            detail = "This key's role is newer than this service's release."
            raise Refusal("PERMISSION_DENIED", "PERMISSION_DENIED", detail)
        across_merchants = INVESTIGATOR if key.role == Key.INVESTIGATOR else OPERATOR
        caller = Caller(
            role=MERCHANT if key.merchant_id else across_merchants,
            merchant_id=key.merchant_id,
            person=key.person,
            hands=(answer.person_id, *answer.issuer_hands),
            key_id=key.id,
            scopes=frozenset(answer.scopes),
        )
        times = (optional_instant(key, name) for name in ("expires_at", "independent_at"))
        issued[digest] = known = _Known(caller, *times)
        return known

    async def _ask_of_agent(self, digest: bytes) -> _Known | None:
        request = AuthenticateAgentRequest(key_digest=digest)
        agent = await self._client.call(request, Agent, wait_for_ready=True)
        if agent.state != Agent.ACTIVE:
            self._issued.pop(digest, None)
            return None
        caller = Caller(
            role=AGENT,
            merchant_id=agent.merchant_id,
            person=agent.id,
            hands=(agent.id,),
            key_id=agent.id,
            scopes=frozenset((READ, PROPOSE)),
            agent_id=agent.id,
            customer_id=agent.customer_id,
        )
        self._issued[digest] = known = _Known(caller)
        return known


async def tell_replicas(tx: Tx, ended: list[Event]) -> None:
    """One replica consumes the gateway's log. PostgreSQL passes the news to the others."""
    tx.woken.add(_FORGET)
