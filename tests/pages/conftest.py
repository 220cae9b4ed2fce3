from contextlib import AsyncExitStack

import pytest
from browser import Tab, run_chromium
from programs import needs
from world import run_world


def pytest_collection_modifyitems(items):
    for item in items:
        if "chromium" in getattr(item, "fixturenames", ()):
            item.add_marker(needs("chromium"))


@pytest.fixture(scope="package")
def identity_provider():
    from oidc_provider_mock import run_server_in_thread

    with pytest.MonkeyPatch.context() as patch, run_server_in_thread() as server:
        # The mock has no TLS.
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
        yield f"http://localhost:{server.server_port}"


@pytest.fixture(scope="package")
async def world(identity_provider):
    """Audited once, at the end."""
    oidc = {"ISSUER": identity_provider, "CLIENT_ID": "sparelane", "CLIENT_SECRET": "secret"}
    async with run_world(settings={f"OIDC_{name}": oidc[name] for name in oidc}) as world:
        yield world
        assert await world.violations() == []


@pytest.fixture(scope="package")
async def chromium():
    async with run_chromium() as browser:
        yield browser


@pytest.fixture
async def open_tab(world, chromium):
    """Opens a browser of its own, for a person at a `desktop`, a `phone` or only a `keyboard`."""
    async with AsyncExitStack() as exits:

        async def open_tab(at="desktop"):
            return await exits.enter_async_context(Tab.open(chromium, world, at))

        yield open_tab
