"""Issues, rotates and revokes keys. Only a secret's digest is kept."""

import asyncio
import secrets
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Final

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import MERCHANT, Event
from sparelane.gateway.v1 import keys_pb2 as pb
from sparelane.ids import new_id
from sparelane.messages import optional_instant, to_message
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime import auth
from sparelane.runtime.client import TIMEOUT_SECONDS
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.merchants import SETTINGS
from sparelane.runtime.reads import get, is_owned, page
from sparelane.runtime.rpc import refusal_for
from sparelane.runtime.tables import Table, any_of
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command
from sparelane_gateway import key as rules
from sparelane_gateway import sessions
from sparelane_gateway.key import Key

KEYS: Final = Table("api_keys", Key)

_OVERLAP_HOURS: Final = 24
# No name at all, and the names that records give to the deployment's own keys.
_NOT_PEOPLE: Final = ("", auth.ROOT.person, auth.SPARELANE.person)


class Ring:
    """The keys that one transaction works on."""

    def __init__(self, tx: Tx, loaded: dict[str, Key]) -> None:
        self._tx = tx
        self._loaded = loaded
        self._keys = dict(loaded)

    async def save(self) -> None:
        await KEYS.save(self._tx, self._keys, loaded=self._loaded)

    def issue(
        self,
        command: Command[Any],
        *,
        merchant_id: str,
        name: str,
        person: str,
        role: str,
        expires_at: datetime | None = None,
        email: str = "",
    ) -> pb.Key | Refusal:
        issuer, now = command.caller, self._tx.now
        if rules.folded_name(person) in _NOT_PEOPLE:
            return invalid([f"person: {person!r} cannot be a person's name"])
        if expires_at and expires_at <= now:
            return invalid([f"expires_at: must be after {now.isoformat()}"])
        holder = rules.person_id(merchant_id, person)
        # Root, and an operator for a merchant, must be able to set up two people at once.
        among_peers = issuer != auth.ROOT and issuer.merchant_id == merchant_id
        hands = tuple(hand for hand in issuer.hands if among_peers and hand != holder)
        secret = auth.KEY_PREFIX + secrets.token_urlsafe(32)
        key = Key(
            id=new_id("key"),
            digest=auth.key_digest(secret),
            last4="" if email else secret[-4:],
            merchant_id=merchant_id,
            name=name,
            person=rules.shown_name(person),
            person_id=holder,
            role=role,
            issued_by=issuer.key_id,
            issuer_hands=hands,
            independent_at=now + rules.DEPENDENT_FOR if hands else None,
            expires_at=expires_at,
            created_at=now,
            email=email.lower(),
        )
        self._keep("key.created", key, command)
        return _message(key, now, secret=None if email else secret)

    def rotate(self, command: Command[pb.RotateKeyRequest]) -> pb.Key | Refusal:
        request, now = command.request, self._tx.now
        if not is_owned(old := self._keys.get(request.id), request.merchant_id):
            return not_found("key", request.id)
        if old.replaced_by:
            detail = f"The key has been rotated already. Its successor is {old.replaced_by}."
            return Refusal("FAILED_PRECONDITION", "KEY_ROTATED", detail)
        if (state := old.state_at(now)) != "ACTIVE":
            detail = f"The key is {state.lower()}. Create another."
            return Refusal("FAILED_PRECONDITION", "KEY_NOT_ACTIVE", detail)
        hours = request.overlap_hours if request.HasField("overlap_hours") else _OVERLAP_HOURS
        expires_at = optional_instant(request, "expires_at") or old.expires_at
        # With no overlap, a caller who loses the answer cannot ask for it again.
        heirs = [replace(old, expires_at=expires_at)] if hours else []
        if refusal := self._lockout(command, old, heirs):
            return refusal
        new = self.issue(
            command,
            merchant_id=old.merchant_id,
            name=old.name,
            person=old.person,
            role=old.role,
            email=old.email,
            expires_at=expires_at,
        )
        if not isinstance(new, Refusal):
            ends_at = min(old.ends_at, now + timedelta(hours=hours))
            self._keep("key.rotated", replace(old, replaced_by=new.id, expires_at=ends_at), command)
        return new

    def revoke(self, command: Command[pb.RevokeKeyRequest]) -> pb.Key | Refusal:
        request, now = command.request, self._tx.now
        if not is_owned(key := self._keys.get(request.id), request.merchant_id):
            return not_found("key", request.id)
        if not key.revoked_at:
            if refusal := self._lockout(command, key, []):
                return refusal
            self._keep("key.revoked", key := replace(key, revoked_at=now), command)
        return _message(key, now)

    def _lockout(self, command: Command[Any], key: Key, heirs: list[Key]) -> Refusal | None:
        """An operator may end any key: it may be stolen, and an operator can issue another."""
        others = (each for each in self._keys.values() if each is not key)
        if command.caller.role != MERCHANT or not rules.locks_out(key, [*others, *heirs]):
            return None
        detail = (
            "No other admin key lasts as long as this one. Create one first, or rotate this one"
            " with an overlap and the same expiry."
        )
        return Refusal("FAILED_PRECONDITION", "LAST_ADMIN_KEY", detail)

    def _keep(self, event_type: str, key: Key, command: Command[Any]) -> None:
        self._keys[key.id] = key
        about = Event(
            merchant_id=key.merchant_id, subject_id=key.id, traceparent=command.traceparent
        )
        self._tx.emit(event_type, _message(replace(key, email=""), self._tx.now), about)


async def create_keys(
    tx: Tx, commands: list[Command[pb.CreateKeyRequest]]
) -> list[pb.Key | Refusal]:
    merchants = await SETTINGS.by_id(tx, (each.request.merchant_id for each in commands))
    ring = Ring(tx, {})

    def create(command: Command[pb.CreateKeyRequest]) -> pb.Key | Refusal:
        request = command.request
        if request.operator and command.caller.role == MERCHANT:
            detail = "Only an operator can issue an operator's key."
            return Refusal("PERMISSION_DENIED", "PERMISSION_DENIED", detail)
        # A forgotten merchant_id must not make a key that reaches every merchant.
        if request.operator == bool(request.merchant_id):
            return invalid(["merchant_id: give either this or `operator`"])
        if request.role == pb.Key.INVESTIGATOR and not request.operator:
            return invalid(["role: only an operator's key can be an INVESTIGATOR"])
        if request.merchant_id and request.merchant_id not in merchants:
            return not_found("merchant", request.merchant_id)
        return ring.issue(
            command,
            merchant_id=request.merchant_id,
            name=request.name,
            person=request.person,
            role=pb.Key.Role.Name(request.role),
            expires_at=optional_instant(request, "expires_at"),
            email=request.email,
        )

    results = [create(command) for command in commands]
    await ring.save()
    return results


async def end_keys(
    end: Callable[[Ring, Command[Any]], pb.Key | Refusal], tx: Tx, commands: list[Command[Any]]
) -> list[pb.Key | Refusal]:
    """Locks the merchants' admin keys too, so that two admins cannot revoke each other at once."""
    merchant_ids = {each.caller.merchant_id for each in commands} - {""}
    admins = (
        any_of(KEYS.c.merchant_id, merchant_ids)
        & (KEYS.c.role == "ADMIN")
        & (_state(tx.now) == "ACTIVE")
    )
    locked = await KEYS.lock(tx, any_of(KEYS.c.id, (each.request.id for each in commands)) | admins)
    ring = Ring(tx, {key.id: key for key in locked})
    results = [end(ring, command) for command in commands]
    await ring.save()
    if any(not isinstance(result, Refusal) for result in results):
        await auth.tell_replicas(tx, [])
    return results


async def get_key(tx: Tx, request: pb.GetKeyRequest) -> pb.Key:
    return _message(await get(tx, KEYS, "key", request.id, request.merchant_id), tx.now)


async def list_keys(tx: Tx, request: pb.ListKeysRequest) -> pb.ListKeysResponse:
    c = KEYS.c
    keys, cursor = await page(
        tx,
        KEYS,
        request,
        operator=lambda operator: c.merchant_id == "" if operator else c.merchant_id != "",
        person=lambda name: sa.func.lower(c.person) == sa.func.lower(name),
        state=lambda state: _state(tx.now) == state,
    )
    return pb.ListKeysResponse(data=[_message(key, tx.now) for key in keys], next_cursor=cursor)


async def look_up(
    database: Database, root_id: str, request: pb.AuthenticateRequest
) -> pb.AuthenticateResponse:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await database.transact(partial(_authenticate, root_id, request.key_digest))
    except Exception as error:
        raise refusal_for(error) from None


async def _authenticate(root_id: str, digest: bytes, tx: Tx) -> pb.AuthenticateResponse:
    """A session is taken for the key that it stands for."""
    found = await KEYS.having(tx, "digest", [digest])
    if not found and (key_id := await sessions.key_id_of(tx, digest)):
        if key_id == root_id:
            root = auth.ROOT
            as_root = pb.Key(id=root.key_id, person=root.person)
            return pb.AuthenticateResponse(
                key=as_root, scopes=rules.SCOPES["ADMIN"], person_id=root.hands[0]
            )
        found = await KEYS.having(tx, "id", [key_id])
    for key in found:
        if not key.revoked_at:
            shown, scopes = _message(key, tx.now), rules.SCOPES[key.role]
            return to_message(pb.AuthenticateResponse, key, key=shown, scopes=scopes)
    return pb.AuthenticateResponse()


async def keys_of_email(tx: Tx, email: str) -> list[Key]:
    """The newest that works, for each merchant and for the operators."""
    # Some letters outside ASCII have a lower case inside it, and could pass for another address.
    if not (email and email.isascii() and email.isprintable()):
        return []
    found = await KEYS.select(tx, KEYS.c.email == email.lower(), _state(tx.now) == "ACTIVE")
    return list({key.merchant_id: key for key in found}.values())


def _state(now: datetime) -> sa.ColumnElement[str]:
    revoked, expired = KEYS.c.revoked_at.is_not(None), KEYS.c.expires_at <= now
    return sa.case((revoked, "REVOKED"), (expired, "EXPIRED"), else_="ACTIVE")


def _message(key: Key, now: datetime, secret: str | None = None) -> pb.Key:
    return to_message(pb.Key, key, state=key.state_at(now), secret=secret)
