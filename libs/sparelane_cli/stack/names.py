"""The services that make up a stack."""

from typing import Literal, get_args

ServiceName = Literal[
    "gateway", "sandbox", "bills", "attempts", "ledger", "payouts", "reconciler", "notifier"
]
SERVICES: tuple[ServiceName, ...] = get_args(ServiceName)
# These also serve HTTP, at one address each.
HTTP_SERVICES = ("gateway", "sandbox")
