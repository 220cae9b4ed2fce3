"""A stack's mail server. It keeps every message in a Maildir, and passes none on."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path

from aiosmtpd.smtp import SMTP, Envelope

from sparelane.ids import rising_micros
from sparelane.maildir import NUMBERED, Mail, count_mail, numbered, parse_mail
from sparelane_cli.stack.ports import HOST

MAILDIR = "mail"


class _Keeper:
    """The standard library's Maildir would wait for the disk at each message."""

    def __init__(self, maildir: Path) -> None:
        self._maildir = maildir
        for part in "tmp", "new", "cur", NUMBERED:
            (maildir / part).mkdir(parents=True, exist_ok=True)
        self._count = count_mail(maildir)

    async def handle_DATA(self, server: SMTP, session: object, envelope: Envelope) -> str:
        content = (envelope.original_content or b"").replace(b"\r\n", b"\n")
        for address in envelope.rcpt_tos:
            seconds, micros = divmod(rising_micros(), 10**6)
            draft = self._maildir / "tmp" / f"{seconds}.M{micros:06}P{os.getpid()}.sparelane"
            draft.write_bytes(_delivered_to(address) + content)
            numbered(self._maildir, self._count + 1).hardlink_to(draft)
            self._count += 1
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
            yield parse_mail(content, path)
