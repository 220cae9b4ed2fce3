"""A stack's mail server. It keeps every message in a Maildir, and passes none on."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import AsyncExitStack
from email import message_from_bytes, policy
from pathlib import Path
from typing import Any

import msgspec
from aiosmtpd.smtp import SMTP, Envelope

from sparelane.ids import rising_micros
from sparelane_cli.stack.ports import HOST

MAILDIR = "mail"


class Mail(msgspec.Struct, frozen=True, kw_only=True):
    message_id: str
    date: str
    sender: str
    reply_to: str
    to: str
    subject: str
    text: str
    html: str
    file: str


class _Keeper:
    """The standard library's Maildir would wait for the disk at each message."""

    def __init__(self, maildir: Path) -> None:
        self._maildir = maildir
        for part in "tmp", "new", "cur":
            (maildir / part).mkdir(parents=True, exist_ok=True)

    async def handle_DATA(self, server: SMTP, session: object, envelope: Envelope) -> str:
        content = (envelope.original_content or b"").replace(b"\r\n", b"\n")
        for address in envelope.rcpt_tos:
            seconds, micros = divmod(rising_micros(), 10**6)
            draft = self._maildir / "tmp" / f"{seconds}.M{micros:06}P{os.getpid()}.sparelane"
            draft.write_bytes(_delivered_to(address) + content)
            draft.rename(self._maildir / "new" / draft.name)
        return "250 OK"


def _delivered_to(address: str) -> bytes:
    return f"Delivered-To: {address.lower()}\n".encode(errors="replace")


async def start_mailbox(maildir: Path, exits: AsyncExitStack) -> str:
    """Serves in this process until `exits` closes, and gives its URL."""
    keeper = _Keeper(maildir)
    server = await asyncio.get_running_loop().create_server(
        # With no name of its own, each connection would ask DNS for one.
        lambda: SMTP(keeper, hostname="localhost"),
        HOST,
    )
    exits.callback(server.close)
    return f"smtp://{HOST}:{server.sockets[0].getsockname()[1]}"


def read_mail(maildir: Path, to: str | None = None) -> Iterator[Mail]:
    """Oldest first. A mail reader moves what it has shown from `new` to `cur`."""
    wanted = b"" if to is None else _delivered_to(to)
    for path in sorted([*maildir.glob("new/*"), *maildir.glob("cur/*")], key=lambda p: p.name):
        if (content := path.read_bytes()).startswith(wanted):
            yield _parse(content, path)


def _parse(content: bytes, path: Path) -> Mail:
    message: Any = message_from_bytes(content, policy=policy.default)
    text, html = (message.get_body([kind]) for kind in ("plain", "html"))
    return Mail(
        message_id=str(message.get("Message-ID", "")),
        date=str(message.get("Date", "")),
        sender=str(message.get("From", "")),
        reply_to=str(message.get("Reply-To", "")),
        to=str(message.get("Delivered-To", "")),
        subject=str(message.get("Subject", "")),
        text=text.get_content() if text else "",
        html=html.get_content() if html else "",
        file=str(path),
    )
