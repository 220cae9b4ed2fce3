"""One stack for each adapter, and one audit at its end."""

from datetime import timedelta

import pytest
from world import run_world

from conformance.adapters import ADAPTERS
from conformance.stories import tell_together


def entry_of(item):
    is_ours = item.nodeid.startswith("tests/conformance/") and hasattr(item, "callspec")
    return item.callspec.params["entry"] if is_ours else None


def is_story(item):
    return hasattr(item.function, "tell")


def applies(item, entry):
    """By the test's `needs` marks, and by the rail and tokens among its parameters."""
    given = item.callspec.params
    needs = [mark.kwargs for mark in item.iter_markers("needs")]
    roles = [need["role"] for need in needs if "role" in need]
    return (
        all(issubclass(entry.adapter, role) for role in roles)
        and ({"expiring_keys": True} not in needs or entry.adapter.key_lifetime < timedelta.max)
        and ("rail" not in given or entry.has(given["rail"], given["tokens"]))
    )


def pytest_collection_modifyitems(config, items):
    ours = [item for item in items if (entry := entry_of(item)) and applies(item, entry)]
    config.hook.pytest_deselected(items=[i for i in items if entry_of(i) and i not in ours])
    # Stories go last, as they leave a stack with much to do each day.
    ours.sort(key=lambda item: (ADAPTERS.index(entry_of(item)), is_story(item)))
    for item in ours:
        item.add_marker(pytest.mark.timeout(600))
    items[:] = ours + [item for item in items if not entry_of(item)]


@pytest.fixture(
    scope="package",
    params=[pytest.param(each, id=each.name, marks=each.marks) for each in ADAPTERS],
)
def entry(request):
    return request.param


@pytest.fixture(scope="package")
async def world(entry):
    replicas = {"bills": 2, "attempts": 2}
    async with run_world(replicas=replicas, **entry.driver.stack_options(entry)) as plain:
        yield entry.driver(plain, entry)
        assert await plain.violations() == []


@pytest.fixture(scope="package")
async def faults(request, world):
    items = [i for i in request.session.items if entry_of(i) is world.entry and is_story(i)]
    return await tell_together(world, items)
