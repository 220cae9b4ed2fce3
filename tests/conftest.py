import os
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


# These go first, so that no worker is left with one at the end. `--durations` shows them.
LONGEST = (
    *("tests/pages/", "tests/simulate/", "tests/conformance/", "tests/production/"),
    *(f"tests/e2e/test_{name}" for name in ("restores", "audit_planted")),
)
# The files of each share a stack.
PACKAGES = ("tests/e2e/ai_agents/", "tests/pages/", "tests/e2e/api/")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(LONGEST))


def pytest_xdist_auto_num_workers():
    """One more than there are cores, as a stack often waits for a timer or another process."""
    return (os.cpu_count() or 1) + 1


class ByStack(LoadFileScheduling):
    """The conformance tests share a stack by adapter, which is their first parameter."""

    def _split_scope(self, nodeid):
        if nodeid.startswith(PACKAGES):
            return nodeid.partition("/test_")[0]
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
