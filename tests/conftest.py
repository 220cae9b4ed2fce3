import re

import pytest
from hypothesis import settings
from world import run_world
from xdist.scheduler import LoadFileScheduling

# The same examples on every run, so that a failure can be repeated.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=300, database=None
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Files that ask for more time go first, so that no worker is left with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("timeout")}
    items.sort(key=lambda item: item.path not in slow)


class ByStack(LoadFileScheduling):
    """The conformance tests share a stack by adapter, which is their first parameter.

    The tests of pages all share one, and a browser.
    """

    def _split_scope(self, nodeid):
        if nodeid.startswith("tests/pages/"):
            return "pages"
        adapter = re.match(r"tests/conformance/[^\[]+\[(\w+)", nodeid)
        return adapter[1] if adapter else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    return ByStack(config, log) if config.getvalue("dist") == "loadfile" else None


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
