"""One POST. Every connection is to a listener of the test's own, and no name is looked up."""

import socket

import pytest
from aiohttp import web
from merchant_server import closing, merchant_server, with_headers
from standardwebhooks import Webhook

from sparelane_notifier.webhooks import courier
from sparelane_notifier.webhooks.courier import Courier

NAME = "hooks.example.test"


@pytest.fixture(autouse=True)
def resolved(monkeypatch):
    """The addresses that any name resolves to."""
    addresses = ["127.0.0.1"]

    def look_up(host, port, *_, **__):
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        families = {False: socket.AF_INET, True: socket.AF_INET6}
        return [(families[":" in a], socket.SOCK_STREAM, 6, "", (a, port)) for a in addresses]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return addresses


@pytest.fixture
async def server():
    async with merchant_server() as server:
        yield server


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


async def post(url, *, sandbox=True):
    async with closing(Courier(sandbox=sandbox)) as sending:
        return await sending.post(url, "evt_1", b"{}", [Webhook(b"secret")])


@pytest.mark.parametrize(
    ("host", "addresses"),
    [
        (NAME, ["127.0.0.1"]),
        (NAME, ["::ffff:127.0.0.1"]),
        (NAME, ["::ffff:127.0.0.1", "127.0.0.1"]),
        ("127.0.0.1", []),
        ("2130706433", ["127.0.0.1"]),
    ],
)
async def test_outside_the_sandbox_nothing_connects_to_loopback(
    listener, resolved, monkeypatch, host, addresses
):
    resolved[:] = addresses
    port = listener.getsockname()[1]
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{port}")

    answer = await post(f"https://{host}:{port}/", sandbox=False)

    assert answer.outcome == "TARGET_REFUSED"
    with pytest.raises(BlockingIOError):
        listener.accept()


async def test_an_address_that_passes_the_rule_is_connected_to(listener, monkeypatch):
    """The control: it is the address rule that keeps the listener above untouched."""
    monkeypatch.setattr(courier, "is_public", lambda address: True)
    monkeypatch.setattr(courier, "TIMEOUT_SECONDS", 0.5)

    answer = await post(f"https://{NAME}:{listener.getsockname()[1]}/", sandbox=False)

    assert answer.outcome == "TIMED_OUT"
    listener.accept()[0].close()


async def test_a_proxy_in_the_environment_is_not_used(server, listener, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{listener.getsockname()[1]}")
    for name in "no_proxy", "NO_PROXY":
        monkeypatch.delenv(name, raising=False)

    assert (await post(server.url))[:2] == ("DELIVERED", 204)


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_a_redirect_is_a_failure_and_is_not_followed(server, status):
    server.answers["/"] = [with_headers(status, Location=f"{server.url}/elsewhere")]

    assert (await post(server.url))[:2] == ("REJECTED", status)
    assert list(server.received) == ["/"]


@pytest.mark.parametrize("start", [b"x", b"x" * 100_000], ids=["stalls", "long"])
async def test_a_body_that_never_ends_is_not_waited_for(server, start):
    async def endless(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(start)
        await server.let_go.wait()
        return response

    server.answers["/"] = [endless]

    assert (await post(server.url))[:2] == ("DELIVERED", 200)


async def test_each_way_of_getting_no_answer_is_named(server, resolved, monkeypatch):
    assert (await post(server.url.replace("http", "https"))).outcome == "TLS_FAILED"
    resolved.clear()
    assert (await post(f"http://{NAME}/")).outcome == "UNREACHABLE"

    monkeypatch.setattr(courier, "TIMEOUT_SECONDS", 0.1)
    server.answers["/"] = [server.hang]
    assert (await post(server.url)).outcome == "TIMED_OUT"
