"""The first answer to each idempotency key, stored with the change that it answers."""

import base64
import hashlib
import hmac
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Final

import msgspec
from cryptography.fernet import Fernet
from google.protobuf import descriptor_pool
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from sparelane.refusal import Refusal
from sparelane.rows import Row, replace
from sparelane.runtime import personal
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table, holds_any

Result = Message | Refusal

KEPT: Final = timedelta(days=90)
_Packed = list[bytes | dict[str, str]]


class Remembered(Row):
    id: str
    request_digest: bytes
    # Encrypted, as it may hold an API key, a payer's link or a name.
    answer: bytes
    answer_type: str
    # For each of its results, whose details that holds, if any does. An erasure finds it by these.
    about_ids: tuple[str, ...]
    expires_at: datetime


REMEMBERED: Final = Table("idempotency_keys", Remembered)


def digest(request: Message) -> bytes:
    content = request.SerializeToString(deterministic=True)
    return hashlib.sha256(request.DESCRIPTOR.full_name.encode() + content).digest()


async def forget(tx: Tx, expired: Iterable[Remembered]) -> None:
    await REMEMBERED.delete(tx, [each.id for each in expired])


def stored_key(owner: str, key: str) -> str:
    """A digest, as events carry it and the key is the caller's own text."""
    return hashlib.sha256(f"{owner}/{key}".encode()).hexdigest()[:32]


def without_answer(key: str, blind_digest: bytes, *, now: datetime) -> Remembered:
    """For a request whose effect has outlived a restore, so that it is not done again."""
    return Remembered(
        id=key,
        request_digest=blind_digest,
        answer=b"",
        answer_type="",
        about_ids=(),
        expires_at=now + KEPT,
    )


class Memory:
    def __init__(self, secret: bytes) -> None:
        self._cipher = Fernet(base64.urlsafe_b64encode(secret))
        self._digest_key = hmac.digest(secret, b"digests", "sha256")

    def _blind(self, request_digest: bytes) -> bytes:
        """A bank account's number is short enough to be guessed from a plain digest."""
        return hmac.digest(self._digest_key, request_digest, "sha256")

    def keep(
        self,
        key: str,
        request_digest: bytes,
        results: Sequence[Result],
        *,
        kind: type[Message],
        about_ids: Sequence[str],
        now: datetime,
    ) -> Remembered:
        # Whole days, so that a day's keys go in one sweep.
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
        return Remembered(
            id=key,
            request_digest=self._blind(request_digest),
            answer=self._seal(results),
            answer_type=kind.DESCRIPTOR.full_name,
            about_ids=tuple(about_ids) if any(about_ids) else (),
            expires_at=midnight + KEPT,
        )

    def replay(
        self, first: Remembered, request_digest: bytes, kind: type[Message]
    ) -> list[Result] | Refusal:
        if self._blind(request_digest) != first.request_digest:
            detail = "This idempotency key was first used with a different request."
            return Refusal("INVALID_ARGUMENT", "IDEMPOTENCY_KEY_REUSED", detail)
        if not first.answer:
            detail = "This request was done, and its answer was lost in a restore. Read its result."
            return Refusal("ALREADY_EXISTS", "ANSWER_LOST", detail)
        return self._open(first, kind)

    async def erase(self, tx: Tx, ids: Collection[str]) -> None:
        """A replay still says what was done, lest it be done again, but no longer for whom."""
        wanted, rewritten = set(ids), []
        for first in await REMEMBERED.lock(tx, holds_any(REMEMBERED.c.about_ids, wanted)):
            kind = descriptor_pool.Default().FindMessageTypeByName(first.answer_type)
            results = self._open(first, GetMessageClass(kind))
            for about_id, result in zip(first.about_ids, results, strict=True):
                if about_id not in wanted:
                    continue
                if isinstance(result, Refusal):
                    result.detail = personal.ERASED
                else:
                    personal.clear(result)
            left = tuple("" if each in wanted else each for each in first.about_ids)
            rewritten.append(replace(first, answer=self._seal(results), about_ids=left))
        await REMEMBERED.update(tx, rewritten)

    def _seal(self, results: Sequence[Result]) -> bytes:
        packed: _Packed = [
            {"status": result.status, "code": result.code, "detail": result.detail}
            if isinstance(result, Refusal)
            else result.SerializeToString()
            for result in results
        ]
        return self._cipher.encrypt(msgspec.msgpack.encode(packed))

    def _open(self, first: Remembered, kind: type[Message]) -> list[Result]:
        return [
            kind.FromString(result) if isinstance(result, bytes) else Refusal(**result)
            for result in msgspec.msgpack.decode(self._cipher.decrypt(first.answer))
        ]
