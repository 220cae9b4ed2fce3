from functools import partial

from sparelane.payouts.v1 import payouts_pb2 as pb
from sparelane.provider.connect import connect_provider
from sparelane.provider.serve import serve_payments
from sparelane.runtime.merchants import follow_gateway
from sparelane.runtime.service import Service
from sparelane_payouts import schedule, sending, views
from sparelane_payouts.store import PAYEES, PAYOUTS


def build(service: Service) -> None:
    adapter = connect_provider(service)
    serve_payments(service, sending.SENDING, adapter)

    follow_gateway(service, schedule.note_settings)
    service.consume("ledger", {("balance.changed",): schedule.note_balances})
    service.timer(PAYEES, "pay_at", partial(schedule.draft_payouts, adapter.name))
    service.timer(
        PAYOUTS,
        "reserve_at",
        sending.send_reserved,
        prepare=partial(sending.reserve, service.client),
    )

    service.read(pb.GetPayoutRequest, views.get_payout)
    service.read(pb.ListPayoutsRequest, views.list_payouts)
