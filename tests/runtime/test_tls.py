import asyncio
import json
import ssl

import aiohttp
import grpc
import pytest
import trustme
from command_line import sparelane
from processes import until
from starlette.responses import Response

from sparelane.core.v1.runtime_pb2 import StatusRequest, StatusResponse
from sparelane.refusal import Refusal
from sparelane.runtime import tls
from sparelane.runtime.client import Client
from sparelane.runtime.http import serve_http
from sparelane.runtime.settings import Misconfigured, Settings
from sparelane_cli.secrets import write_certificate
from sparelane_cli.stack.ports import HOST
from sparelane_cli.stack.services import is_serving

from .conftest import Lab

LOCAL = {
    "database_url": "postgresql://bills:secret@127.0.0.1:1/bills",
    "nats_url": "nats://bills:secret@localhost:1",
    "listen": "127.0.0.1:1",
    "peers": {"ledger": "127.0.0.1:1"},
}


# Nothing here connects or listens.
@pytest.mark.parametrize(
    ("changes", "refused"),
    [
        ({}, None),
        ({"listen": "[::1]:1", "peers": {"a": "ipv4:127.0.0.2:1,127.0.0.3:1"}}, None),
        ({"peers": {"a": "dns:///localhost:1"}, "database_url": "postgresql:///bills"}, None),
        ({"listen": "0.0.0.0:1", "peers": {"a": "dns:///a:1"}, "tls_dir": "tls"}, None),
        ({"nats_url": "tls://a:1, tls://b:1"}, None),
        ({"database_url": "postgres://db/bills?sslmode=verify-full"}, None),
        *(({"listen": f"{host}:1"}, "LISTEN") for host in ("0.0.0.0", "[::]", "", "localhost.a")),
        ({"peers": {"a": "ipv4:127.0.0.1:1,192.0.2.1:1"}}, "PEERS"),
        ({"peers": {"a": "dns://127.0.0.1:53/a:1"}}, "PEERS"),
        ({"nats_url": "nats://localhost:secret@nats:1", "tls_dir": "tls"}, "NATS_URL"),
        ({"nats_url": "tls://a:1,b:1"}, "NATS_URL"),
        ({"database_url": "postgresql://localhost:secret@db/bills"}, "DATABASE_URL"),
        ({"database_url": "postgresql://localhost,db/bills"}, "DATABASE_URL"),
        ({"database_url": "postgresql:///bills?host=db"}, "DATABASE_URL"),
        ({"database_url": "postgresql://db/bills?sslmode=require"}, "DATABASE_URL"),
        ({"database_url": "mysql://secret@localhost"}, "DATABASE_URL"),
    ],
)
def test_nothing_leaves_the_host_without_tls(changes, refused):
    settings = Settings(**LOCAL | Lab.keys.settings("bills") | changes)
    if refused:
        with pytest.raises(Misconfigured, match=f"^SPARELANE_{refused}(?!.*secret)"):
            tls.require_tls(settings)
    else:
        tls.require_tls(settings)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"SPARELANE_LISTEN": "0.0.0.0:1"}, "SPARELANE_LISTEN is not on loopback"),
        (Lab.keys.environment("ledger"), "must list SPARELANE_SERVICE_KEY under bills"),
        ({"SPARELANE_TLS_DIR": "/nowhere"}, "SPARELANE_TLS_DIR holds no certificate"),
    ],
)
async def test_serve_says_why_it_will_not_start(changes, cause):
    env = {f"SPARELANE_{name.upper()}": value for name, value in LOCAL.items()}
    env |= {"SPARELANE_PEERS": json.dumps(LOCAL["peers"])} | Lab.keys.environment("bills")
    done = await sparelane("serve", "bills", **env | changes)
    assert done.status == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


@pytest.fixture
def issue(tmp_path, monkeypatch):
    monkeypatch.setattr(tls, "_CHECK_SECONDS", 0.02)
    usual = trustme.CA()

    def issue(name, by=usual, trusting=usual, to=None):
        folder = tmp_path / (to or name)
        write_certificate(folder, by, [name])
        trusting.cert_pem.write_to_path(folder / "ca.crt")
        return folder

    return issue


async def status(lab, key, folder, *, of="bills"):
    client = Client(lab.peers, key, certificates=folder and tls.Certificates(folder, ""))
    try:
        return (await client.call(StatusRequest(), StatusResponse, to=of)).service
    except Refusal as refusal:
        return refusal.code
    finally:
        await client.close()


async def test_both_ends_prove_who_they_are(lab, issue):
    probes = lab.free_address()
    await lab.start(await lab.service("bills", tls_dir=issue("bills"), health_listen=probes))
    root, ledgers, stranger = lab.keys.operator, lab.keys.service_key("ledger"), trustme.CA()
    lab.peers = lab.peers | {"ledger": lab.peers["bills"]}

    assert await status(lab, root, issue("analytics")) == "bills"
    assert await status(lab, ledgers, issue("ledger")) == "bills"
    assert await status(lab, "", issue("ledger")) == "UNAUTHENTICATED"
    assert await status(lab, ledgers, issue("notifier")) == "SERVICE_NOT_ALLOWED"
    assert await status(lab, root, None) == "SERVICE_UNAVAILABLE"
    assert await status(lab, root, issue("ledger", by=stranger)) == "SERVICE_UNAVAILABLE"
    assert await status(lab, root, issue("ledger", trusting=stranger)) == "SERVICE_UNAVAILABLE"
    assert await status(lab, root, issue("analytics"), of="ledger") == "SERVICE_UNAVAILABLE"

    anonymous = grpc.ssl_channel_credentials((issue("x") / "ca.crt").read_bytes())
    named = [("grpc.default_authority", "bills"), ("grpc.enable_http_proxy", 0)]
    check, path = "/grpc.health.v1.Health/Check", "/sparelane.core.v1.RuntimeService/Status"
    async with grpc.aio.secure_channel(lab.peers["bills"], anonymous, named) as channel:
        assert await channel.unary_unary(check)(b"").code() == grpc.StatusCode.UNAVAILABLE

    assert await is_serving(probes)
    async with grpc.aio.insecure_channel(probes, named) as channel:
        assert await channel.unary_unary(path)(b"").code() == grpc.StatusCode.UNIMPLEMENTED


async def test_a_half_written_certificate_changes_nothing_and_a_whole_one_is_taken_up(
    lab, issue, caplog
):
    bills = await lab.start(await lab.service("bills", tls_dir=issue("bills")))
    ledger = await lab.start(await lab.service("ledger", tls_dir=issue("ledger")))
    before, root, new = issue("analytics"), lab.keys.operator, trustme.CA()

    (bills.settings.tls_dir / "tls.key").write_bytes((before / "tls.key").read_bytes())
    await until(lambda: "certificates: SSLError" in caplog.text)
    assert await status(lab, root, before) == "bills"

    renewed = [issue(each.name, by=new, trusting=new) / "tls.crt" for each in (bills, ledger)]
    await until(
        lambda: (
            [each.certificates.identity for each in (bills, ledger)]
            == [tls.Certificates(path.parent, "").identity for path in renewed]
        )
    )
    assert (
        await ledger.client.call(StatusRequest(), StatusResponse, to="bills")
    ).service == "bills"
    assert await status(lab, root, before) == "SERVICE_UNAVAILABLE"


async def test_http_needs_tls_off_loopback(lab, monkeypatch):
    monkeypatch.setenv("SPARELANE_HTTP_LISTEN", "0.0.0.0:1")
    with pytest.raises(Misconfigured, match="SPARELANE_HTTP_TLS_DIR"):
        serve_http(await lab.service("gateway"), None)


async def test_a_request_in_flight_outlasts_the_renewal_of_the_http_certificate(
    lab, issue, monkeypatch
):
    old, new, address = trustme.CA(), trustme.CA(), lab.free_address()
    monkeypatch.setenv("SPARELANE_HTTP_TLS_DIR", str(issue(HOST, by=old)))
    monkeypatch.setenv("SPARELANE_HTTP_LISTEN", address)
    arrived, go_on = asyncio.Event(), asyncio.Event()

    async def app(scope, receive, send):
        if scope["path"] == "/slow":
            arrived.set()
            await go_on.wait()
        await Response("done")(scope, receive, send)

    async def get(path, authority):
        context = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        async with aiohttp.ClientSession() as http:
            try:
                return await (await http.get(f"https://{address}{path}", ssl=context)).text()
            except aiohttp.ClientConnectionError:
                return None

    serve_http(gateway := await lab.service("gateway"), app)
    await lab.start(gateway)
    slow = asyncio.create_task(get("/slow", old))
    await arrived.wait()
    issue(HOST, by=new)
    # Both workers listen for a time, and the kernel deals connections between them.
    while any([await get("/", old) for _ in range(20)]):  # noqa: ASYNC110
        await asyncio.sleep(0.5)
    go_on.set()

    assert (await slow, await get("/", new)) == ("done", "done")
