"""What a notice says. Each kind's template has the words, and two layouts set them out."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any, Final
from urllib.parse import urljoin
from zoneinfo import ZoneInfo

import jinja2

from sparelane.attempts.v1.agents_pb2 import Approval
from sparelane.bills.v1.bills_pb2 import GetAddresseesResponse
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings
from sparelane.money import dollars
from sparelane.notifier.v1.notifier_pb2 import SendPayerMailRequest
from sparelane_notifier.mail import Content, Person, build_mail, is_address, one_line
from sparelane_notifier.mail_server import Mail
from sparelane_notifier.notices_rules import NoticeRecord

Addressee = GetAddresseesResponse.Addressee

_RAILS: Final = {"card": "card", "becs": "bank account", "payto": "PayTo agreement"}
_TEMPLATES: Final = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=jinja2.select_autoescape(),
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)


def sender_name(merchant: MerchantSettings) -> str:
    return one_line(merchant.brand.sender_name) or one_line(merchant.name)


def write_notice(
    notice: NoticeRecord,
    addressee: Addressee,
    merchant: MerchantSettings,
    approval: Approval | None = None,
) -> Content:
    bill = addressee.bill
    rail, _, masked = notice.method.partition(" ")
    facts = {
        "amount": dollars(notice.amount_cents),
        "outstanding": dollars(bill.outstanding_cents) if bill.outstanding_cents else "",
        "collect_date": _day(notice.collect_date) if notice.collect_date else "",
        "issued_date": _day(notice.issued_at.astimezone(ZoneInfo(merchant.time_zone))),
        "method": one_line(f"{_RAILS.get(rail, rail)} {masked}"),
        "reason": notice.reason,
        "agent": one_line(approval.agent_name) if approval else "",
    }
    details = {
        "Bill": one_line(bill.external_id),
        "For": one_line(bill.description),
        "Bill total": dollars(bill.amount_cents),
        "Due": "" if bill.instalments else _day(date.fromisoformat(bill.due_date)),
    }
    instalments = bill.instalments if notice.collect_date else ()
    plan = [
        (_day(date.fromisoformat(each.due_date)), dollars(each.amount_cents))
        for each in instalments
    ]
    name = addressee.customer.name
    url = urljoin(bill.payer_url, f"../approve/{approval.token}") if approval else bill.payer_url
    return lay_out(notice.kind.lower(), facts, merchant, details, plan, name=name, url=url)


def write_payer_mail(request: SendPayerMailRequest, merchant: MerchantSettings) -> Content:
    facts = {"code": request.code, "minutes": str(request.code_minutes)}
    details = {"Bill": one_line(request.external_id)}
    kind = "code" if request.code else "link"
    return lay_out(kind, facts, merchant, details, name=request.name, url=request.url)


def lay_out(
    kind: str,
    facts: Mapping[str, str],
    merchant: MerchantSettings,
    details: Mapping[str, str],
    instalments: Sequence[tuple[str, str]] = (),
    *,
    name: str,
    url: str,
) -> Content:
    """The words of `kind`'s template, in the merchant's brand."""
    brand, sender = merchant.brand, sender_name(merchant)
    words: Any = _TEMPLATES.get_template(f"{kind}.txt").make_module({**facts, "merchant": sender})
    layout = {
        "merchant": sender,
        "name": one_line(name),
        "subject": words.subject,
        "paragraphs": [one_line(each) for each in str(words).strip().split("\n\n")],
        "details": [(label, value) for label, value in details.items() if value],
        "instalments": instalments,
        "action": words.action,
        "url": url,
        "logo_url": brand.logo_url,
        "colour": brand.colour or "#444444",
        "contact": _lines(brand.contact),
        "footer": _lines(brand.footer),
    }
    text, html = (_TEMPLATES.get_template(f"layout.{k}").render(layout) for k in ("txt", "html"))
    return Content(words.subject, text + "\n", html)


def address_mail(
    content: Content, merchant: MerchantSettings, *, sender: str, to: Person, key: str, at: datetime
) -> Mail:
    """From the merchant by name, at the deployment's `sender` address."""
    reply_to = merchant.brand.reply_to if is_address(merchant.brand.reply_to) else ""
    author = Person(sender_name(merchant), sender)
    built = build_mail(content, sender=author, to=to, reply_to=reply_to, key=key, at=at)
    return Mail(key, to.address, built)


def _day(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def _lines(text: str) -> list[str]:
    return list(filter(None, map(one_line, text.splitlines())))
