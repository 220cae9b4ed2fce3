"""Endpoints' secrets: how they are made and kept, and which of them sign."""

import base64
import secrets
from datetime import datetime

from cryptography.fernet import Fernet
from standardwebhooks import Webhook

from sparelane_notifier.webhooks.store import Endpoint


class Keyring:
    def __init__(self, key: bytes) -> None:
        self._cipher = Fernet(base64.urlsafe_b64encode(key))

    def new_secret(self) -> tuple[str, bytes]:
        """As it is shown, and as it is stored."""
        secret = secrets.token_bytes(32)
        return f"whsec_{base64.b64encode(secret).decode()}", self._cipher.encrypt(secret)

    def signers(self, endpoint: Endpoint, *, now: datetime) -> list[Webhook]:
        sealed = [endpoint.sealed_secret]
        if now < (endpoint.old_secret_expires_at or now):
            sealed.append(endpoint.sealed_old_secret)
        return [Webhook(self._cipher.decrypt(each)) for each in sealed]
