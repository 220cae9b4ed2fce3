"""What `demo` and `bench` share: a throwaway stack, payers, and a clock run to the last payout."""

import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, Final, NamedTuple

from sparelane.calendar import DAY, SYDNEY, at_hour
from sparelane_cli.audit import audit
from sparelane_cli.errors import Failure
from sparelane_cli.progress import say
from sparelane_cli.rest import Api, connect
from sparelane_cli.stack.stack import Stack, run_stack

# Sydney time: after the morning's report is read, and before the day's charges.
HOUR: Final = 8
# Far more than retries, settlement and a payout take, even over Christmas.
_AFTER_DUE_MAX: Final = timedelta(days=45)
_UNPAID_ACCOUNTS: Final = ("merchant_pending", "merchant_available", "merchant_in_transit")


class Payer(NamedTuple):
    reference: str
    ceiling_cents: int
    # Each a rail and a sandbox token, in order of use.
    methods: Sequence[tuple[str, str]]
    # By default, the reference.
    name: str = ""


@dataclass
class Rehearsal:
    stack: Stack
    operator: Api
    today: date

    @property
    def now(self) -> datetime:
        return at_hour(self.today, HOUR, SYDNEY)

    async def add_merchant(self, name: str, payers: Sequence[Payer]) -> Api:
        """Each payer becomes its customer, with a mandate."""
        key = (await self.operator.post("/v1/merchants", {"name": name}))["api_key"]
        merchant = self.operator.with_key(key)
        customers = ({"reference": p.reference, "name": p.name or p.reference} for p in payers)
        await merchant.create_all("customers", customers)
        consent = {"accepted_at": self.now, "evidence": "None: this is a sandbox mandate."}
        mandates = (
            {
                "customer_reference": payer.reference,
                "max_amount_cents": payer.ceiling_cents,
                "methods": [{"rail": rail, "token": token} for rail, token in payer.methods],
                "consent": consent,
            }
            for payer in payers
        )
        await merchant.create_all("mandates", mandates)
        return merchant

    async def add_billed_merchant(self, name: str, payers: Sequence[Payer], due: date) -> Api:
        """Each payer also gets a bill for its ceiling."""
        merchant = await self.add_merchant(name, payers)
        bills = (
            {
                "external_id": p.reference,
                "customer_reference": p.reference,
                "amount_cents": p.ceiling_cents,
                "due_date": due,
            }
            for p in payers
        )
        await merchant.create_all("bills", bills)
        return merchant

    async def advance(self, to: date) -> None:
        """Returns once all that falls due on the way is done."""
        self.today = to
        await self.advance_to(self.now)

    async def advance_to(self, time: datetime) -> None:
        await self.operator.post("/v1/sandbox/clock", {"to": time})

    async def finish(self, last_due: date) -> None:
        """Moves on a day at a time, until all that can be collected is paid out and reconciled."""
        while waiting := await self.waiting_for():
            if self.today > last_due + _AFTER_DUE_MAX:
                raise Failure(f"The last bill was due on {last_due}. On {self.today}, {waiting}.")
            await self.advance(self.today + DAY)

    async def count_violations(self) -> int:
        """Runs the audit, and tells of each violation."""
        violations = await audit(self.stack.ready)
        for violation in violations:
            say(f"Violation: {violation.code} {violation.about_id}: {violation.detail}")
        return len(violations)

    async def waiting_for(self) -> str:
        """Empty once nothing is left to collect, pay out or reconcile."""
        for state in "SCHEDULED", "COLLECTING":
            if (await self.operator.get("/v1/bills", state=state, limit=1))["data"]:
                return f"a bill is still {state}"
        for account in (await self.operator.get("/v1/trial-balance"))["accounts"]:
            if account["name"] in _UNPAID_ACCOUNTS and account["balance_cents"]:
                return f"money is still in {account['name']}"
        async for payout in self.operator.rows("/v1/payouts"):
            if payout["state"] != "COMPLETED" or not payout["reconciled_at"]:
                return f"payout {payout['id']} is {payout['state']} and not reconciled"
        return ""


@asynccontextmanager
async def rehearse(
    start: date, settings: dict[str, str] | None = None, **options: Any
) -> AsyncIterator[Rehearsal]:
    """A private stack whose clock stands at `start`. Its data is deleted afterwards."""
    say("Starting PostgreSQL, NATS, the sandbox provider and the services")
    with tempfile.TemporaryDirectory(prefix="sparelane-") as data:
        async with (
            run_stack(
                Path(data), clock=at_hour(start, HOUR, SYDNEY), settings=settings, **options
            ) as stack,
            connect(stack.ready.gateway, stack.ready.operator_key) as operator,
        ):
            yield Rehearsal(stack, operator, start)
