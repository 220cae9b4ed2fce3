"""The notifier, in this process, against an SMTP server on loopback that misbehaves on request."""

import asyncio
import ssl
from collections import Counter
from datetime import UTC, datetime, timedelta
from email import message_from_bytes
from ipaddress import ip_address

import pytest
from aiosmtpd.smtp import SMTP, AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError
from runtime import conftest
from samples import NOW

from sparelane.bills.v1 import bills_pb2 as bills
from sparelane.core.v1.core_pb2 import Event
from sparelane.core.v1.runtime_pb2 import SetClockRequest, SetClockResponse
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane.notifier.v1 import notifier_pb2 as pb
from sparelane.runtime.client import Client
from sparelane.runtime.merchants import store_settings
from sparelane.runtime.sweeps import is_busy, sweep, until_at_rest
from sparelane_cli.stack.ports import HOST
from sparelane_notifier import mail_server
from sparelane_notifier.mail_server import CONNECTIONS_MAX, Mail, MailServer, MailSettings
from sparelane_notifier.notices import list_notices, record_notices
from sparelane_notifier.notices_rules import WAITS
from sparelane_notifier.notices_sender import MAILS_MAX

lab, servers = conftest.lab, conftest.servers
SENT = ("SENT", "", 250)


class Smtp:
    """`replies` says what RCPT answers for an address. Mail waits for `flowing`."""

    def __init__(self, lab):
        self.lab, self.address = lab, lab.free_address()
        self.replies, self.taken, self.sessions = {}, [], set()
        self.arrived, self.flowing = asyncio.Event(), asyncio.Event()
        self.flowing.set()

    async def start(self, tls=None, **options):
        server = await asyncio.get_running_loop().create_server(
            lambda: SMTP(self, hostname="localhost", **options), *self.address.split(":"), ssl=tls
        )
        self.lab.exits.callback(server.close)

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.sessions.add(session)
        if (reply := self.replies.get(address.partition("@")[0], "250 OK")) == "hang up":
            server.transport.abort()
        envelope.rcpt_tos.append(address)
        return reply

    async def handle_DATA(self, server, session, envelope):
        self.taken.append(message_from_bytes(envelope.content)["Message-ID"])
        self.arrived.set()
        await self.flowing.wait()
        return "250 OK"


class Post:
    """A bill is named after its payer. `changes` are to what `bills` says of one."""

    def __init__(self, lab):
        self.lab, self.smtp, self.now = lab, Smtp(lab), NOW
        self.changes, self.lookups = {}, 0
        self.client = Client({"notifier": lab.peers["notifier"]}, lab.keys.service_key("gateway"))
        lab.exits.push_async_callback(self.client.close)

    async def addressees(self, request):
        self.lookups += 1
        answer = bills.GetAddresseesResponse()
        for who in request.bill_ids:
            each = answer.addressees[who]
            each.customer.email = "" if who.startswith("unlisted") else f"{who}@payers.example"
            terms = {"due_date": "2027-03-20", "outstanding_cents": 1} | self.changes.get(who, {})
            each.bill.CopyFrom(bills.Bill(**terms))
        return answer

    async def replica(self, **given):
        url = self.notifier.settings.database_url.get_secret_value()
        return await self.lab.built("notifier", database_url=url, **given)

    async def issue(self, *payers, kind="UPCOMING", revision=1, merchant="a"):
        events = [Event(merchant_id=merchant, occurred_at=self.now) for _ in payers]
        for who, event in zip(payers, events, strict=True):
            notice = bills.Notice(id=f"{who}_{revision}", kind=kind, bill_id=who)
            event.data.Pack(notice)
        await self.notifier.database.transact(lambda tx: record_notices(tx, events))

    async def advance(self, by=timedelta(0)):
        self.now += by
        await self.client.call(SetClockRequest(to=self.now), SetClockResponse, to="notifier")
        await until_at_rest(self.client)

    async def notices(self, who):
        request = pb.ListNoticesRequest(bill_id=who)
        return (await self.notifier.database.transact(lambda tx: list_notices(tx, request))).data

    async def tries(self, who):
        name = pb.NoticeRecord.Delivery.Name
        notices = await self.notices(who)
        assert all(each.delivery == each.tries[-1].outcome for each in notices)
        return [(name(t.outcome), t.reason, t.smtp_code) for each in notices for t in each.tries]


@pytest.fixture
async def post(lab, monkeypatch):
    post = Post(lab)
    monkeypatch.setenv("SPARELANE_SMTP_URL", f"smtp://{post.smtp.address}")
    source = await lab.service("bills")
    source.answer(bills.GetAddresseesRequest, post.addressees)
    await lab.start(source)
    post.notifier = await lab.built("notifier")
    merchants = [MerchantSettings(id=key, name=key, time_zone="UTC") for key in "az"]
    await post.notifier.database.transact(lambda tx: store_settings(tx, merchants))
    return post


async def test_each_mail_has_its_own_fate(lab, post):
    post.smtp.replies = {
        "gone": "550 gone@payers.example is unknown",
        "full": "452 Later",
        "grey": "421 Later",
        "dropped": "hang up",
    }
    post.changes["broken"] = {"due_date": "never"}
    await post.smtp.start()
    await post.issue(*post.smtp.replies, "broken", "two..dots", "unlisted", "fine")
    await lab.start(post.notifier)
    await post.advance()
    assert (await post.notices("grey"))[0].next_try_at.ToDatetime(UTC) == NOW + WAITS[0]
    del post.smtp.replies["grey"], post.smtp.replies["dropped"], post.changes["broken"]
    for wait in (*WAITS, timedelta(days=9)):
        await post.advance(wait)

    expected = {
        "fine": [SENT],
        "unlisted": [("NO_ADDRESS", "", 0)],
        "two..dots": [("FAILED", "BAD_ADDRESS", 0)],
        "gone": [("FAILED", "REFUSED", 550)],
        "grey": [("RETRYING", "DEFERRED", 421), SENT],
        "dropped": [("RETRYING", "DISCONNECTED", 0), SENT],
        "broken": [("RETRYING", "INTERNAL_ERROR", 0), SENT],
        "full": [("RETRYING", "DEFERRED", 452)] * len(WAITS) + [("FAILED", "DEFERRED", 452)],
    }
    assert {who: await post.tries(who) for who in expected} == expected
    assert len(post.smtp.taken) == 4
    assert await lab.query(post.notifier, "TABLE notice_queue") == []


async def test_after_an_outage_only_what_is_still_true_is_sent(lab, post):
    await post.issue("same", "raised", "cancelled")
    await lab.start(post.notifier)
    await post.advance()
    await post.smtp.start()
    post.changes["cancelled"] = {"outstanding_cents": 0}
    await post.issue("raised", kind="CHANGED", revision=2)
    await post.advance()
    await post.advance(WAITS[0])

    down = ("RETRYING", "NO_CONNECTION", 0)
    assert await post.tries("same") == [down, SENT]
    assert await post.tries("raised") == [down, ("SUPERSEDED", "LATER_NOTICE", 0), down, SENT]
    assert await post.tries("cancelled") == [down, ("SUPERSEDED", "NOTHING_OWED", 0)]
    assert len(post.smtp.taken) == 2


async def test_two_replicas_share_a_bill_run_and_a_small_merchant_does_not_wait(lab, post):
    await post.smtp.start()
    await post.issue(*(f"payer{n}" for n in range(6 * MAILS_MAX)))
    await post.issue("small", merchant="z")
    second = await post.replica(listen=lab.free_address())
    await asyncio.gather(lab.start(post.notifier), lab.start(second))
    await post.advance()

    assert len(post.smtp.taken) == len(set(post.smtp.taken)) == 6 * MAILS_MAX + 1
    assert post.smtp.taken.index("<small_1@sparelane.invalid>") < 4 * MAILS_MAX
    assert len(post.smtp.sessions) <= 2 * CONNECTIONS_MAX


async def test_customers_with_no_address_are_looked_up_in_large_batches(lab, post):
    await post.smtp.start()
    await post.issue(*(f"unlisted{n}" for n in range(3000)))
    await post.issue(*(f"payer{n}" for n in range(2 * MAILS_MAX)), merchant="z")
    await lab.start(post.notifier)
    await post.advance()
    outcomes = await lab.query(post.notifier, "SELECT outcome FROM notice_tries")
    assert Counter(outcomes) == {("NO_ADDRESS",): 3000, ("SENT",): len(post.smtp.taken)}
    assert len(post.smtp.taken) == 2 * MAILS_MAX
    assert post.lookups <= 12


async def test_mail_that_a_crash_left_unrecorded_is_repeated_with_the_same_id(lab, post):
    await post.smtp.start()
    post.smtp.flowing.clear()
    await post.issue("payer")
    # Without the sender's last step, a stop is a crash.
    (drain,) = (s for s in post.notifier.on_drain if s.__module__.endswith("notices_sender"))
    post.notifier.on_drain.remove(drain)
    async with lab.running(post.notifier):
        await post.smtp.arrived.wait()
        (status,) = await sweep(post.client)
        assert is_busy(status, [status])
    post.smtp.flowing.set()
    await lab.start(await post.replica())
    await until_at_rest(post.client)
    assert post.smtp.taken == ["<payer_1@sparelane.invalid>"] * 2
    assert await post.tries("payer") == [SENT]


async def test_a_stop_records_the_mail_in_hand(lab, post):
    await post.smtp.start()
    post.smtp.flowing.clear()
    await post.issue("payer")
    async with lab.running(post.notifier):
        await post.smtp.arrived.wait()
        asyncio.get_running_loop().call_soon(post.smtp.flowing.set)
    assert await post.tries("payer") == [SENT]


async def test_a_stalled_server_is_waited_for_once_a_connection(lab, monkeypatch):
    monkeypatch.setattr(mail_server, "REPLY_SECONDS", 0.5)
    await (smtp := Smtp(lab)).start()
    smtp.flowing.clear()
    settings = MailSettings(smtp_url=f"smtp://{smtp.address}", mail_from="notices@water.example")
    server, reasons = MailServer(settings), Counter()
    for _ in range(2):
        mails = [Mail(str(n), "a@payers.example", b"\r\n") for n in range(MAILS_MAX)]
        reasons.update(each.reason for each in (await server.send(mails, now=NOW)).values())
    assert reasons["TIMED_OUT"] <= CONNECTIONS_MAX
    assert reasons["TIMED_OUT"] + reasons["NO_CONNECTION"] == 2 * MAILS_MAX


@pytest.fixture
def tls(tmp_path):
    """A server's context, with a certificate for loopback in `tmp_path / "cert.pem"`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(HOST))]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "cert.pem").write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem")
    return context


async def send_one(url):
    server = MailServer(MailSettings(smtp_url=url, mail_from="notices@water.example"))
    results = await server.send([Mail("1", "a@payers.example", b"Subject: a\r\n\r\n")], now=NOW)
    await server.close()
    return results["1"]


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize("scheme", ["smtps", "smtp+starttls"])
async def test_mail_goes_only_to_a_trusted_server(lab, tls, scheme, tmp_path, monkeypatch):
    def log_in(server, session, envelope, mechanism, given):
        return AuthResult(success=tuple(given) == (b"us@er", b"p/ss"), handled=False)

    smtp = Smtp(lab)
    options = {"tls": tls} if scheme == "smtps" else {"tls_context": tls}
    await smtp.start(authenticator=log_in, auth_require_tls=scheme != "smtps", **options)
    url = f"{scheme}://us%40er:p%2Fss@{smtp.address}"
    assert await send_one(url) == ("RETRYING", "NO_CONNECTION", None)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    assert await send_one(url.replace("ss@", "@")) == ("RETRYING", "NO_CONNECTION", 535)
    assert await send_one(url) == SENT
    assert len(smtp.taken) == 1


async def test_a_server_that_offers_no_starttls_is_sent_nothing(lab):
    await (smtp := Smtp(lab)).start()
    assert await send_one(f"smtp+starttls://{smtp.address}") == ("RETRYING", "NO_CONNECTION", None)
    assert smtp.taken == []


@pytest.mark.parametrize(
    "url",
    [
        "smtp://user:secret@mail.invalid",
        "smtp://localhost.invalid",
        "https://mail.invalid",
        "smtps://user:secret/1@mail.invalid",
        "smtps://",
    ],
)
def test_a_url_that_is_unsafe_or_unclear_is_refused_without_being_quoted(url):
    with pytest.raises(ValidationError, match="smtp_url") as refused:
        MailSettings(smtp_url=url, mail_from="notices@water.example")
    assert "secret" not in str(refused.value)
