"""A world whose every charge goes through one adapter."""

import itertools
from datetime import timedelta

from bank import accept, returns_file
from world import World, pick

from conformance.stories import DAY, DISPUTE_DAYS, END
from sparelane.provider.adapter import PayingOut

ONE_CHARGE = [("succeeded", 10_000)]


class Driver(World):
    # From a bill's arrival to the nearest due date that leaves time for its notice.
    lead_days = 4

    def __init__(self, world, entry):
        super().__init__(world.stack, world.http, world.now)
        self.entry = entry
        self.rail = entry.rails[0]

    @property
    def soon(self):
        return self.day(self.lead_days)

    async def advance_to_monday(self):
        """At about noon in Sydney, so that a story meets the same weekends on every run."""
        monday = self.today + timedelta(days=7 - self.today.weekday())
        await self.advance(to=f"{monday}T01:00:00Z")

    async def background(self):
        """A story that goes on beside those of the tests."""
        yield timedelta()


class OnAWire(Driver):
    """The sandbox plays the provider."""

    @staticmethod
    def rails(adapter):
        """Those with a result at once come first."""
        return sorted(adapter.cut_offs, key=lambda rail: adapter.cut_offs[rail] is not None)

    @staticmethod
    def stack_options(entry):
        # A limit makes both replicas take a share of even a small run.
        return {"provider": entry.name, "profiles": {entry.name: {"calls_per_second": 400}}}

    async def books(self, kind, **filters):
        """Every stack has the plain sandbox too, which must not stand in for the adapter."""
        entries = await super().books(kind, **filters)
        if kind != "payouts" or issubclass(self.entry.adapter, PayingOut):
            assert set(pick(entries, "provider")) <= {self.entry.name}
        return entries

    async def background(self):
        await self.control(dispute_days=DISPUTE_DAYS)
        # Gives `reused_reference` a reference to take.
        await (merchant := await self.merchant()).pay_now("ok")
        yield END - 7 * DAY
        # A provider may keep debits out of its report until there are credits to cover them.
        for _ in range(3):
            await merchant.pay_now("ok", amount_cents=100_000)
        yield 7 * DAY


class AtTheBank(Driver):
    """Plays the operator and the bank whenever the clock stops. The lodged files are the books.

    An account's token is `ok`, `insufficient_funds_once`, or `unknown_forever` for silence.
    """

    lead_days = 7

    def __init__(self, world, entry):
        super().__init__(world, entry)
        self._numbers = itertools.count(10_000_000)
        self._accounts = {}
        self._debits = []

    @staticmethod
    def rails(adapter):
        return ["becs"]

    @staticmethod
    def stack_options(entry):
        return {"profiles": {entry.name: {"calls_per_second": 400}}}

    def mandate_terms(self, customer, *tokens, **terms):
        methods = []
        for token in tokens:
            number = str(next(self._numbers))
            self._accounts[number] = customer, token
            account = {"bsb": "062-000", "number": number, "name": "Test payer"}
            methods.append({"rail": "becs", "provider": self.entry.name, "bank_account": account})
        return super().mandate_terms(customer, **terms) | {"methods": methods}

    async def advance(self, to=None, **by):
        await super().advance(to, **by)
        if await self.operator.list("/v1/debit-lines", state="QUEUED"):
            await self._take_file()
            await super().advance()

    async def _take_file(self):
        path = f"/v1/debit-files/{(await self.operator.post('/v1/debit-files'))['id']}"
        await super().advance()
        items = accept((await self.operator.post(f"{path}/download"))["content"])
        await self.operator.post(f"{path}/lodge", evidence="The bank's receipt")

        # A file names no bill. Each account here has one customer, and each customer one bill.
        bills = {bill["customer_reference"]: bill for bill in await self.operator.list("/v1/bills")}
        statuses = [self._debit(item, bills) for item in items]
        if returned := [(i, 6) for i, s in zip(items, statuses, strict=True) if s == "declined"]:
            await self.operator.post("/v1/debit-returns", content=returns_file(*returned))
        if "pending" not in statuses:
            await self.operator.post(f"{path}/confirm", evidence="The bank's statement")

    def _debit(self, item, bills):
        customer, token = self._accounts[item.number]
        if token == "insufficient_funds_once":
            self._accounts[item.number] = customer, "ok"
        status = {"ok": "succeeded", "unknown_forever": "pending"}.get(token, "declined")
        whose = {"bill_id": bills[customer]["id"], "merchant_id": bills[customer]["merchant_id"]}
        self._debits.append(whose | {"status": status, "amount_cents": item.cents})
        return status

    async def books(self, kind, **filters):
        assert await super().books(kind) == []
        return [debit for debit in self._debits if filters.items() <= debit.items()]
