"""GoCardless: BECS and PayTo debits, refunds, hosted set-up, and its payouts as the report."""

from sparelane.provider.gocardless.adapter import GoCardlessAdapter
from sparelane.provider.gocardless.options import Options
from sparelane.runtime.service import Service


def connect(name: str, options: Options, service: Service) -> GoCardlessAdapter:
    return GoCardlessAdapter(name, options)
