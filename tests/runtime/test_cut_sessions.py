"""A session that PostgreSQL ends is a passing fault, at whichever moment it is next used."""

import asyncio
import time

import psutil
import pytest
import sqlalchemy as sa

from sparelane.runtime.faults import is_transient
from sparelane.runtime.sql import raw


def end_session(driver):
    """It blocks the event loop, so that the server's last words are read only afterwards."""
    (backend := psutil.Process(driver.get_server_pid())).terminate()
    while backend.is_running():
        time.sleep(0.005)


@pytest.mark.parametrize("by_sqlalchemy", [False, True])
async def test_a_session_that_has_ended_is_never_taken_for_a_bug(lab, by_sqlalchemy):
    database, errors = (await lab.service("bills")).database, []

    for turns in range(5):
        try:
            async with database.begin() as db:
                end_session(raw(db))
                for _ in range(turns):
                    await asyncio.sleep(0)
                await (db.execute(sa.select(1)) if by_sqlalchemy else raw(db).fetch("SELECT 1"))
        except Exception as error:
            errors.append(error)

    assert list(map(is_transient, errors)) == [True] * 5, errors
    assert "another operation" in str(errors)
