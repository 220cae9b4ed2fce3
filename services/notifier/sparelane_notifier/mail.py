"""An email's bytes, in which whatever users wrote stays text.

The frame is written here and the standard library encodes the parts. Its EmailMessage is many
times slower, and decodes what looks like an encoded word in a name instead of quoting it.
"""

import re
from binascii import b2a_qp
from datetime import datetime
from email.header import Header
from email.utils import format_datetime
from typing import Final, NamedTuple

# Control characters, other line breaks, and the marks that turn the following text around.
_NOT_TEXT: Final = re.compile(r"[\x00-\x20\x7f-\x9f\u2028-\u202e\u2066-\u2069]+")
_ATOM: Final = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
_ADDRESS: Final = re.compile(rf"{_ATOM}(\.{_ATOM})*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*")
_PLAIN_NAME: Final = re.compile(r"[A-Za-z0-9 ,.'&()-]{1,60}")
# Quoted-printable text cannot hold "=_".
_BOUNDARY: Final = "=_part"
_SUBJECT_PLAIN_MAX: Final = 200


class Person(NamedTuple):
    name: str
    address: str


class Content(NamedTuple):
    subject: str
    text: str
    html: str


def one_line(text: str) -> str:
    return _NOT_TEXT.sub(" ", text).strip()


def is_address(text: str) -> bool:
    """Some mail software would decode an encoded word even here, and deliver to someone else."""
    return bool(_ADDRESS.fullmatch(text)) and "=?" not in text


def build_mail(
    content: Content, *, sender: Person, to: Person, reply_to: str, key: str, at: datetime
) -> bytes:
    """The addresses must pass `is_address`. The same `key` gives the same Message-ID."""
    lines = [
        f"From: {_person('From', sender)}",
        f"To: {_person('To', to)}",
        *([f"Reply-To: {reply_to}"] if reply_to else []),
        f"Subject: {_subject(one_line(content.subject))}",
        f"Date: {format_datetime(at)}",
        f"Message-ID: <{key}@{sender.address.partition('@')[2]}>",
        # RFC 3834: out-of-office replies are not wanted.
        "Auto-Submitted: auto-generated",
        "MIME-Version: 1.0",
        f'Content-Type: multipart/alternative; boundary="{_BOUNDARY}"',
        "",
    ]
    for kind, body in ("plain", content.text), ("html", content.html):
        lines += [
            f"--{_BOUNDARY}",
            f"Content-Type: text/{kind}; charset=utf-8",
            "Content-Transfer-Encoding: quoted-printable",
            "",
            b2a_qp(body.replace("\r", "").encode()).decode(),
        ]
    return "\n".join([*lines, f"--{_BOUNDARY}--", ""]).replace("\n", "\r\n").encode("ascii")


def _person(header: str, person: Person) -> str:
    if not (name := one_line(person.name)):
        return person.address
    phrase = f'"{name}"' if _PLAIN_NAME.fullmatch(name) else _encoded(header, name)
    return f"{phrase}\n <{person.address}>"


def _subject(text: str) -> str:
    plain = text.isascii() and "=?" not in text and len(text) <= _SUBJECT_PLAIN_MAX
    return text if plain else _encoded("Subject", text)


def _encoded(header: str, text: str) -> str:
    # RFC 2047 allows 76 characters on a line that holds an encoded word.
    return Header(text, "utf-8", header_name=header).encode(maxlinelen=76)
