"""The key under all that a service encrypts and signs. It is stored sealed by the encryption key.

History is never rewritten, so what it holds could not be encrypted again. Changing the encryption
key seals this one key afresh, and touches nothing else.
"""

import hmac
import secrets
from typing import Final

from cryptography.hazmat.primitives.keywrap import aes_key_unwrap, aes_key_wrap

from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.settings import Misconfigured, Settings
from sparelane.runtime.tables import Table


class Seal(Row):
    # Tells which encryption key made it.
    id: str
    sealed: bytes


SEALS: Final = Table("data_key_seals", Seal)


def derive(key: bytes, purpose: str) -> bytes:
    return hmac.digest(key, purpose.encode(), "sha256")


async def unseal(settings: Settings, tx: Tx) -> bytes:
    """Makes the key at the first start. Leaves it sealed by the keys in `settings` alone."""
    given = (settings.encryption_key, settings.old_encryption_key)
    keys = [key.get_secret_value().encode() for key in given if key]
    wrappers = {derive(key, "id").hex(): derive(key, "seal") for key in keys}

    await tx.lock([SEALS.name])
    stored = {seal.id: seal.sealed for seal in await SEALS.select(tx)}
    if not stored:
        data_key = secrets.token_bytes(32)
    elif known := next((each for each in wrappers if each in stored), None):
        data_key = aes_key_unwrap(wrappers[known], stored[known])
    else:
        raise Misconfigured(
            "SPARELANE_ENCRYPTION_KEY is not the key of this database."
            " To change it, give the one before as SPARELANE_OLD_ENCRYPTION_KEY."
        )
    missing = wrappers.keys() - stored.keys()
    await SEALS.insert(
        tx, [Seal(id=i, sealed=aes_key_wrap(wrappers[i], data_key)) for i in missing]
    )
    await SEALS.delete(tx, list(stored.keys() - wrappers.keys()))
    return data_key
