"""Hands mail to the operator's SMTP server, over a few connections that are kept open."""

import asyncio
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from ipaddress import ip_address
from typing import Final, NamedTuple
from urllib.parse import unquote, urlsplit

import aiosmtplib
from pydantic import SecretStr, field_validator

from sparelane.runtime.faults import log
from sparelane.runtime.settings import Environment
from sparelane_notifier.mail import is_address
from sparelane_notifier.notices_rules import WAITS, Result

CONNECTIONS_MAX: Final = 4
CONNECT_SECONDS: Final = 10.0
REPLY_SECONDS: Final = 60.0

_PORTS: Final = {"smtp": 25, "smtp+starttls": 587, "smtps": 465}
# About the settings, and not about the message that it answers.
_LOGIN_REQUIRED: Final = 530
_TIMED_OUT: Final = Result("RETRYING", "TIMED_OUT")
_DISCONNECTED: Final = Result("RETRYING", "DISCONNECTED")


class MailSettings(Environment):
    smtp_url: SecretStr
    mail_from: str

    @field_validator("smtp_url")
    @classmethod
    def _private_on_the_way(cls, secret: SecretStr) -> SecretStr:
        try:
            url = urlsplit(secret.get_secret_value())
            usable = url.scheme in _PORTS and url.port != 0 and url.path in ("", "/")
        except ValueError:
            # Its message may quote part of the password.
            usable = False
        if not usable or not url.hostname or url.query or url.fragment:
            form = "[USER:PASSWORD@]HOST[:PORT]"
            raise ValueError(f"must be smtps://, smtp+starttls:// or smtp://, and then {form}")
        if url.scheme == "smtp" and not _is_loopback(url.hostname):
            raise ValueError("smtp:// is for loopback only. Use smtp+starttls:// or smtps://")
        return secret

    @field_validator("mail_from")
    @classmethod
    def _bare_address(cls, text: str) -> str:
        if not is_address(text):
            raise ValueError("must be an address with no name, such as notices@example.com")
        return text


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


class Mail(NamedTuple):
    key: str
    to: str
    content: bytes


class MailServer:
    def __init__(self, settings: MailSettings) -> None:
        url = urlsplit(settings.smtp_url.get_secret_value())
        self.sender = settings.mail_from
        self._connections = [
            aiosmtplib.SMTP(
                hostname=url.hostname,
                port=url.port or _PORTS[url.scheme],
                username=unquote(url.username) if url.username else None,
                password=unquote(url.password) if url.password else None,
                use_tls=url.scheme == "smtps",
                start_tls=url.scheme == "smtp+starttls",
                local_hostname=self.sender.partition("@")[2],
                timeout=REPLY_SECONDS,
            )
            for _ in range(CONNECTIONS_MAX)
        ]
        self._unreachable = Result("RETRYING", "NO_CONNECTION")
        self._down_until: datetime | None = None

    async def send(self, mails: Iterable[Mail], *, now: datetime) -> dict[str, Result]:
        """A result for each key. One call at a time."""
        waiting = deque(mails)
        results: dict[str, Result] = {}
        # Otherwise each batch of a bill run would wait for the same timeout.
        if self._down_until is None or now >= self._down_until:
            open_first = sorted(self._connections, key=lambda each: not each.is_connected)
            async with asyncio.TaskGroup() as group:
                for connection in open_first[: len(waiting)]:
                    group.create_task(self._work(connection, waiting, results))
            if waiting:
                self._down_until = now + WAITS[0]
        return results | {mail.key: self._unreachable for mail in waiting}

    async def close(self) -> None:
        for connection in self._connections:
            if connection.is_connected:
                with suppress(aiosmtplib.SMTPException, OSError):
                    await connection.quit(timeout=1)
            connection.close()

    async def _work(
        self, connection: aiosmtplib.SMTP, waiting: deque[Mail], results: dict[str, Result]
    ) -> None:
        """A server may allow fewer connections than there are. The others then do the work."""
        while waiting and await self._connect(connection) and waiting:
            mail = waiting.popleft()
            results[mail.key] = await self._offer(connection, mail)
            # A server that has stalled would make each message wait as long.
            if results[mail.key] == _TIMED_OUT:
                return

    async def _connect(self, connection: aiosmtplib.SMTP) -> bool:
        if connection.is_connected:
            return True
        try:
            connection.close()
            async with asyncio.timeout(CONNECT_SECONDS):
                await connection.connect()
                if connection.is_ehlo_or_helo_needed:
                    await connection.ehlo()
        except (aiosmtplib.SMTPException, OSError) as error:
            connection.close()
            # Even a 5xx, as for a wrong password, says nothing about any one message.
            log.warning("the mail server cannot be used: %r", error)
            self._unreachable = Result("RETRYING", "NO_CONNECTION", _code(error))
            return False
        return True

    async def _offer(self, connection: aiosmtplib.SMTP, mail: Mail) -> Result:
        try:
            await connection.sendmail(self.sender, [mail.to], mail.content)
        except (aiosmtplib.SMTPException, OSError) as error:
            if (code := _code(error)) is None:
                connection.close()
                return _TIMED_OUT if isinstance(error, TimeoutError) else _DISCONNECTED
            if code >= 500 and code != _LOGIN_REQUIRED:
                return Result("FAILED", "REFUSED", code)
            return Result("RETRYING", "DEFERRED", code)
        except ValueError:
            return Result("FAILED", "BAD_ADDRESS")
        return Result("SENT", "", 250)


def _code(error: Exception) -> int | None:
    if isinstance(error, aiosmtplib.SMTPRecipientsRefused):
        error = error.recipients[0]
    if isinstance(error, aiosmtplib.SMTPResponseException) and 400 <= error.code < 600:
        return error.code
    return None
