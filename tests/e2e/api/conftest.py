import pytest
from world import run_world


@pytest.fixture(scope="package")
async def module_world():
    async with run_world() as world:
        yield world


@pytest.fixture(scope="module")
async def table_world(module_world):
    """For tables of quick cases, which end with one audit between them."""
    yield module_world
    assert await module_world.violations() == []
