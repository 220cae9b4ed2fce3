"""A stack's secrets, made at its first start and kept with its data."""

import base64
import hmac
import secrets
from pathlib import Path

import msgspec

from sparelane_cli.errors import Failure
from sparelane_cli.stack.files import write_private

KEYS_FILE = "keys.json"


def _new_key() -> str:
    # Hex needs no quoting in a URL, in SQL or in a shell.
    return secrets.token_hex(24)


class Keys(msgspec.Struct, frozen=True, kw_only=True):
    operator: str
    service: str
    encryption: str
    provider: str
    webhook: str
    postgres: str
    nats: str

    def database_password(self, service: str) -> str:
        return hmac.new(self.postgres.encode(), service.encode(), "sha256").hexdigest()


def load_keys(data: Path) -> Keys:
    path = data / KEYS_FILE
    if not path.exists():
        keys = Keys(
            operator=_new_key(),
            service=_new_key(),
            encryption=_new_key(),
            provider=_new_key(),
            webhook="whsec_" + base64.b64encode(secrets.token_bytes(32)).decode(),
            postgres=_new_key(),
            nats=_new_key(),
        )
        write_private(path, msgspec.json.encode(keys))
    try:
        return msgspec.json.decode(path.read_bytes(), type=Keys)
    except msgspec.DecodeError as error:
        raise Failure(f"{path} is damaged: {error}") from error
