"""One-time links and sessions. Each stands for a person's key, and only its digest is kept.

They last in real time, so that moving the sandbox's clock signs nobody out.
"""

import secrets
from datetime import UTC, datetime, timedelta
from typing import Final

import sqlalchemy as sa

from sparelane.gateway.v1 import keys_pb2 as pb
from sparelane.messages import timestamp
from sparelane.rows import Row
from sparelane.runtime.auth import ROOT, key_digest
from sparelane.runtime.database import Tx
from sparelane.runtime.settings import OPERATOR_HOLDER, Settings
from sparelane.runtime.tables import Table
from sparelane.runtime.writes import Command

LINK_PATH: Final = "/sign-in/link"
LINK_LASTS: Final = timedelta(minutes=15)
SESSION_LASTS: Final = timedelta(hours=12)


class Ticket(Row):
    digest: bytes
    key_id: str
    expires_at: datetime


LINKS: Final = Table("sign_in_links", Ticket, key=["digest"])
SESSIONS: Final = Table("sessions", Ticket, key=["digest"])


def root_id(settings: Settings) -> str:
    """The root key has no row. Its links and sessions end when this changes with it."""
    return "root_" + key_digest(" ".join(settings.key_digests.get(OPERATOR_HOLDER, ()))).hex()


async def create_links(
    public_url: str, root: str, tx: Tx, commands: list[Command[pb.CreateSignInLinkRequest]]
) -> list[pb.SignInLink]:
    callers = (command.caller for command in commands)
    return await links_for(public_url, tx, [root if c == ROOT else c.key_id for c in callers])


async def links_for(public_url: str, tx: Tx, key_ids: list[str]) -> list[pb.SignInLink]:
    tokens = {secrets.token_urlsafe(32): key_id for key_id in key_ids}
    ends = timestamp(await _issue(tx, LINKS, tokens, LINK_LASTS))
    return [
        pb.SignInLink(url=f"{public_url}{LINK_PATH}?token={token}", expires_at=ends)
        for token in tokens
    ]


async def use_link(tx: Tx, token: str) -> str | None:
    """The id of its key. Of two who use a link at once, one gets None."""
    used = sa.delete(LINKS.sql).where(_is(LINKS, key_digest(token))).returning(LINKS.c.key_id)
    return (await tx.db.execute(used)).scalar()


async def begin(tx: Tx, secret: str, key_id: str) -> None:
    """From now on, the services take `secret` in the place of that key."""
    await _issue(tx, SESSIONS, {secret: key_id}, SESSION_LASTS)


async def end(tx: Tx, secret: str) -> None:
    await SESSIONS.delete(tx, [key_digest(secret)])


async def key_id_of(tx: Tx, digest: bytes) -> str | None:
    return (await tx.db.execute(sa.select(SESSIONS.c.key_id).where(_is(SESSIONS, digest)))).scalar()


def _is(table: Table[Ticket], digest: bytes) -> sa.ColumnElement[bool]:
    return (table.c.digest == digest) & (table.c.expires_at > datetime.now(UTC))


async def _issue(
    tx: Tx, table: Table[Ticket], key_ids: dict[str, str], lasts: timedelta
) -> datetime:
    """`key_ids` is by secret. Also clears away those that have expired."""
    now = datetime.now(UTC)
    await tx.db.execute(sa.delete(table.sql).where(table.c.expires_at <= now))
    tickets = [
        Ticket(digest=key_digest(secret), key_id=key_id, expires_at=now + lasts)
        for secret, key_id in key_ids.items()
    ]
    await table.insert(tx, tickets)
    return now + lasts
