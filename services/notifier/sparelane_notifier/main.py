from sparelane.notifier.v1 import notifier_pb2 as pb
from sparelane.runtime.merchants import follow_gateway
from sparelane.runtime.service import Service
from sparelane_notifier import notices
from sparelane_notifier.notices_sender import send_notices
from sparelane_notifier.payer_mail import PayerMail
from sparelane_notifier.webhooks import feed
from sparelane_notifier.webhooks.wiring import serve_webhooks


def build(service: Service) -> None:
    gateway = follow_gateway(service)
    send_notices(service, gateway)
    service.consume("attempts", {("notice.issued",): notices.record_notices})
    serve_webhooks(service, gateway)
    service.consume("bills", {("notice.issued",): notices.record_notices, **feed.handlers("bills")})
    service.read_of_bill(pb.ListNoticesRequest, notices.list_notices)
    service.answer(pb.SendPayerMailRequest, PayerMail(service, gateway).send)
