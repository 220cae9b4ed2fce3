"""A later release is played by one more folder of revisions."""

import asyncio

import asyncpg
import pytest
from processes import until

from sparelane.runtime import migrate as migrating
from sparelane.runtime import schema
from sparelane.runtime.migrate import migrate
from sparelane.runtime.settings import Misconfigured

ADD_COLUMN = "run_sql('ALTER TABLE cursors ADD note text')"


@pytest.fixture
def release(tmp_path, monkeypatch):
    """Adds a revision with that body to this release."""
    usual = schema.folders
    monkeypatch.setattr(schema, "folders", lambda name: [*usual(name), tmp_path])
    monkeypatch.setattr(migrating, "PAUSE_SECONDS", 0.01)

    def add(revision, body):
        path = tmp_path / f"{revision}.py"
        path.write_text(
            "from sparelane.runtime.migrate import build_index, run_sql\n"
            f"revision, down_revision, depends_on = {revision!r}, None, 'runtime_1'\n"
            f"def upgrade(): {body}\n"
        )
        return path

    return add


@pytest.fixture
async def url(lab):
    return await lab.new_database("gateway")


@pytest.fixture
async def db(url):
    connection = await asyncpg.connect(url)
    yield connection
    await connection.close()


async def test_a_release_waits_for_its_migration_and_the_last_one_runs_on(
    lab, url, release, caplog
):
    engine = (await lab.service("gateway", database_url=url)).database.engine
    later = release("later_1", ADD_COLUMN)
    starting = asyncio.create_task(schema.await_migration("gateway", engine))
    await until(lambda: "`sparelane migrate gateway`: the database lacks later_1" in caplog.text)
    assert not starting.done()
    await asyncio.gather(migrate("gateway", url), migrate("gateway", url), starting)

    # A rollback runs the earlier release's job and replicas again.
    later.unlink()
    await migrate("gateway", url)
    await schema.await_migration("gateway", engine)


async def test_another_services_database_is_refused(url):
    with pytest.raises(Misconfigured, match="another service's"):
        await migrate("bills", url)


async def test_a_database_from_before_revisions_were_recorded_is_refused(url, db):
    await db.execute("DROP TABLE applied_revisions")
    with pytest.raises(Misconfigured, match="cannot be migrated"):
        await migrate("gateway", url)


async def test_a_migration_gives_way_to_a_long_transaction(url, db, release, caplog, monkeypatch):
    release("later_1", f"run_sql('CREATE TABLE added ()'); {ADD_COLUMN}")
    async with db.transaction():
        await db.execute("SELECT FROM cursors")
        with monkeypatch.context() as patch:
            patch.setattr(migrating, "TRIES_MAX", 1)
            with pytest.raises(Misconfigured, match="holds a table"):
                await migrate("gateway", url)
        caplog.clear()
        trying = asyncio.create_task(migrate("gateway", url))
        await until(lambda: "gives way" in caplog.text)
        # Behind a migration that waited for good, this would never end.
        other = await asyncpg.connect(url)
        await other.execute("INSERT INTO cursors VALUES ('bills', '', 0, '')")
        await other.close()
    await trying
    assert await db.fetchval("SELECT count(*) FROM cursors WHERE note IS NULL") == 1


async def test_an_index_is_built_again_after_a_failure(url, db, release):
    await db.execute("INSERT INTO cursors VALUES ('a', '', 0, ''), ('b', '', 0, '')")
    release("later_1", "build_index('one_each', 'cursors (sequence)', unique=True)")
    with pytest.raises(asyncpg.UniqueViolationError):
        await migrate("gateway", url)
    await db.execute("DELETE FROM cursors WHERE producer = 'b'")
    await migrate("gateway", url)
    valid = "SELECT indisvalid FROM pg_index WHERE indexrelid = 'one_each'::regclass"
    assert await db.fetchval(valid)
