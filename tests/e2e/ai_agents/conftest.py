import pytest
from world import run_world


@pytest.fixture(scope="package")
async def module_world():
    """One stack for the folder."""
    async with run_world() as world:
        yield world
