import pytest
from world import run_world


@pytest.fixture(scope="module")
async def module_world():
    async with run_world() as world:
        yield world


@pytest.fixture
async def world(module_world):
    """A stack that the module's tests share. Each test ends with a clean audit."""
    yield module_world
    assert await module_world.violations() == []


@pytest.fixture
async def merchant(world):
    return await world.merchant()
