"""What a notice says, and that users' words stay words."""

from datetime import date
from email import message_from_bytes, policy
from email.header import decode_header, make_header
from html.parser import HTMLParser

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from samples import NOW

from sparelane.bills.v1.bills_pb2 import Bill, Notice
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane.rows import replace
from sparelane_notifier.mail import Person, build_mail, is_address, one_line
from sparelane_notifier.notices_rules import NoticeRecord, why_superseded
from sparelane_notifier.notices_text import Addressee, write_notice

KINDS = Notice.Kind.keys()[1:]
TODAY = date(2027, 3, 9)


def notice(kind="UPCOMING", revision=3, reason=""):
    return NoticeRecord(
        id=f"ntc_1_{revision:04}",
        merchant_id="mer_1",
        kind=kind,
        bill_id="bill_1",
        customer_id="cus_1",
        amount_cents=123_450,
        currency="AUD",
        collect_date=TODAY if kind in ("UPCOMING", "CHANGED") else None,
        method="becs ****1234",
        reason=reason,
        issued_at=NOW,
    )


def content_of(text, of=None):
    """`text` is in every field that a user writes."""
    bill = Bill(external_id=text, description=text, due_date="2027-03-12", outstanding_cents=1)
    brand = {"sender_name": text, "contact": text, "footer": text, "logo_url": "https://a.example"}
    merchant = MerchantSettings(name="Water", time_zone="Australia/Sydney", brand=brand)
    return write_notice(of or notice(), Addressee(bill=bill, customer={"name": text}), merchant)


def test_a_method_with_no_last4_is_named_by_its_rail():
    text = content_of("Water", replace(notice(), method="becs")).text
    assert "from your bank account on 9 March 2027" in text


def markup(html):
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.add((tag, *dict(attributes)))
    parser.feed(html)
    return found


@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=200))
@example("A\r\nBcc: other@payers.example\r\n\r\nbody")
@example("A\u2028Bcc: other@payers.example\x85B\x0bC")
@example("=?utf-8?q?A=0D=0ABcc:_other@payers.example?=")
@example('A" <other@payers.example>, "B\\')
@example("Payer, Test (Flat 2)")
@example("group: other@payers.example;")
@example('"><img src=x onerror=1> {{ 7 * 7 }} {% raw %}')
@example("\n--=_part\nContent-Type: text/html\n\n.\n")
@example("水" * 500)
@example("x" * 500)
def test_users_words_stay_text_in_headers_and_bodies(text):
    content = content_of(text)
    sender, to = Person(text, "from@water.example"), Person(text, "to@payers.example")
    raw = build_mail(content, sender=sender, to=to, reply_to="", key="ntc_1", at=NOW)

    lines = raw.split(b"\r\n")
    assert all(len(line) <= 998 and b"\n" not in line and b"\r" not in line for line in lines)
    mail = message_from_bytes(raw, policy=policy.default)
    assert " ".join(mail) == (
        "From To Subject Date Message-ID Auto-Submitted MIME-Version Content-Type"
    )
    assert mail["Subject"] == content.subject
    for header, person in ("From", sender), ("To", to):
        assert [each.addr_spec for each in mail[header].addresses] == [person.address]
        # The newer parser puts a space between the encoded words of a long name.
        phrase = message_from_bytes(raw)[header].rpartition("\r\n <")[0]
        name = phrase[1:-1] if phrase[:1] == '"' else str(make_header(decode_header(phrase)))
        assert name == one_line(text)
    bodies = [part.get_content().replace("\r\n", "\n") for part in mail.iter_parts()]
    assert bodies == [content.text, content.html]
    assert one_line(text) in content.text
    assert markup(content.html) <= markup(content_of("plain").html)


@pytest.mark.parametrize("kind", KINDS)
def test_no_notice_tells_that_a_card_is_marked(kind):
    reasons = ("", "LOST_CARD", "STOLEN_CARD", "FRAUDULENT", "PICKUP_CARD", "HARD_DECLINE")
    assert len({content_of("plain", notice(kind, reason=each)) for each in reasons}) == 1


def test_a_failure_for_lack_of_funds_says_so():
    text = content_of("plain", notice("COLLECTION_FAILED", reason="INSUFFICIENT_FUNDS")).text
    assert "could not collect $1,234.50 for this bill, because there were not enough funds." in text


@pytest.mark.parametrize(
    ("text", "usable"),
    [
        ("o'payer+water@payers.example", True),
        ("a..b@payers.example", False),
        ("a@payers.example\n", False),
        ("a@payers.example, b@payers.example", False),
        ("=?utf-8?q?b?=@payers.example", False),
    ],
)
def test_an_address_is_one_plain_mailbox(text, usable):
    assert is_address(text) == usable


@pytest.mark.parametrize(
    ("kind", "other", "bill", "today", "reason"),
    [
        ("UPCOMING", 9998, {}, TODAY, ""),
        ("UPCOMING", 10_000, {}, TODAY, "LATER_NOTICE"),
        ("UPCOMING", 1, {"outstanding_cents": 0}, TODAY, "NOTHING_OWED"),
        ("CHANGED", 1, {"state": "DRAFT"}, TODAY, "BILL_ON_HOLD"),
        ("CHANGED", 1, {}, date(2027, 3, 10), "DATE_PASSED"),
        ("COLLECTION_FAILED", 1, {}, date(2027, 3, 10), ""),
        ("COLLECTION_FAILED", 1, {"outstanding_cents": 0}, TODAY, "NOTHING_OWED"),
        ("RECEIPT", 10_000, {"outstanding_cents": 0}, TODAY, ""),
        ("PAYMENT_REVERSED", 10_000, {}, TODAY, ""),
    ],
)
def test_a_notice_is_sent_only_while_it_is_true(kind, other, bill, today, reason):
    this, bill = notice(kind, 9999), Bill(**{"outstanding_cents": 1} | bill)
    assert why_superseded(this, [this, notice(revision=other)], bill, today=today) == reason
