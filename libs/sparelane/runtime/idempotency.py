"""The first answer to each idempotency key, stored with the change that it answers."""

import base64
import hashlib
import hmac
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Final

import msgspec
from cryptography.fernet import Fernet
from google.protobuf.message import Message

from sparelane.refusal import Refusal
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table

Result = Message | Refusal

KEPT: Final = timedelta(days=90)
_Packed = list[bytes | dict[str, str]]


class Remembered(Row):
    id: str
    request_digest: bytes
    # Encrypted, as it may hold an API key, a payer's link or a name.
    answer: bytes
    expires_at: datetime


REMEMBERED: Final = Table("idempotency_keys", Remembered)


def digest(request: Message) -> bytes:
    content = request.SerializeToString(deterministic=True)
    return hashlib.sha256(request.DESCRIPTOR.full_name.encode() + content).digest()


async def forget(tx: Tx, expired: Iterable[Remembered]) -> None:
    await REMEMBERED.delete(tx, [each.id for each in expired])


class Memory:
    def __init__(self, secret: bytes) -> None:
        self._cipher = Fernet(base64.urlsafe_b64encode(secret))
        self._digest_key = hmac.digest(secret, b"digests", "sha256")

    def _blind(self, request_digest: bytes) -> bytes:
        """A bank account's number is short enough to be guessed from a plain digest."""
        return hmac.digest(self._digest_key, request_digest, "sha256")

    def keep(
        self, key: str, request_digest: bytes, results: Sequence[Result], *, now: datetime
    ) -> Remembered:
        packed: _Packed = [
            {"status": result.status, "code": result.code, "detail": result.detail}
            if isinstance(result, Refusal)
            else result.SerializeToString()
            for result in results
        ]
        # Whole days, so that a day's keys go in one sweep.
        midnight = now.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
        return Remembered(
            id=key,
            request_digest=self._blind(request_digest),
            answer=self._cipher.encrypt(msgspec.msgpack.encode(packed)),
            expires_at=midnight + KEPT,
        )

    def replay(
        self, first: Remembered, request_digest: bytes, kind: type[Message]
    ) -> list[Result] | Refusal:
        if self._blind(request_digest) != first.request_digest:
            detail = "This idempotency key was first used with a different request."
            return Refusal("INVALID_ARGUMENT", "IDEMPOTENCY_KEY_REUSED", detail)
        return [
            kind.FromString(result) if isinstance(result, bytes) else Refusal(**result)
            for result in msgspec.msgpack.decode(self._cipher.decrypt(first.answer))
        ]
