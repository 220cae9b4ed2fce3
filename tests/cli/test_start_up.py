"""A command that only calls the API does not wait for the services' libraries to load."""

import sys

from command_line import run

MODULES = ("main", "bank_files.work", "close.work", "importing.run", "status", "trace")


async def test_the_commands_that_call_the_api_import_no_database_or_broker_library():
    imports = ", ".join(f"sparelane_cli.{name}" for name in MODULES)
    ended = await run(sys.executable, "-c", f"import sys, {imports}; print(*sys.modules)")

    assert ended.status == 0, ended.stderr
    assert {"sqlalchemy", "alembic", "nats"} & set(ended.stdout.split()) == set()
