"""The mail that a local stack keeps. Each is also linked by number, to find the latest cheaply."""

from bisect import bisect_left
from email import message_from_bytes, policy
from pathlib import Path
from typing import Any, Final

import msgspec

NUMBERED: Final = "numbered"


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


def numbered(maildir: Path, number: int) -> Path:
    """They count from 1."""
    return maildir / NUMBERED / str(number)


def count_mail(maildir: Path) -> int:
    return bisect_left(range(1, 2**40), True, key=lambda n: not numbered(maildir, n).exists())


def parse_mail(content: bytes, path: Path) -> Mail:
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
