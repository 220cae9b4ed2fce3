"""Merchants' programs: each sends until it has an answer, and remembers what was acknowledged."""

import asyncio
import itertools
import random
import uuid
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Final

import aiohttp
import msgspec

from sparelane.calendar import DAY
from sparelane_cli.errors import Failure
from sparelane_cli.rest import Json

METHODS: Final = (
    *[("ok",)] * 5,
    ("hard_decline", "ok"),
    ("insufficient_funds_once",),
    ("timeout_no_webhook", "ok"),
    ("timeout_not_received", "ok"),
    ("webhook_first",),
)
CEILING_CENTS: Final = 100_000
# Longer than any fault lasts, on a machine that is busy.
PATIENCE_SECONDS: Final = 240
# A request that a frozen process holds is given up, and sent again.
_TRY_SECONDS: Final = 5.0
_PAUSE_SECONDS: Final = 0.2
# So that it is charged tomorrow.
_DUE_AFTER: Final = 4 * DAY


class Line:
    """To the gateway. Each try has a connection of its own, and so may reach either replica."""

    def __init__(self, http: aiohttp.ClientSession, url: str) -> None:
        self.repeats = 0
        # No fault excuses one.
        self.errors: list[str] = []
        self._http = http
        self._url = url

    async def send(
        self, key: str, path: str, body: Json | None = None, *, seconds: float = _TRY_SECONDS
    ) -> Json:
        """Gives the first answer that is not a fault. A refusal has a `code`."""
        headers = {"Authorization": f"Bearer {key}", "Idempotency-Key": str(uuid.uuid4())}
        method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        last = "no answer"
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while True:
                    with suppress(aiohttp.ClientError, TimeoutError):
                        async with (
                            asyncio.timeout(seconds),
                            self._http.request(
                                method, self._url + path, data=data, headers=headers
                            ) as response,
                        ):
                            last = await response.text()
                        if response.status == 500:
                            self.errors.append(f"{method} {path} answered 500.")
                        elif response.status not in (429, 503):
                            return msgspec.json.decode(last, type=Json)
                    self.repeats += 1
                    await asyncio.sleep(_PAUSE_SECONDS)
        raise Failure(f"{method} {path} is not done after {PATIENCE_SECONDS} s: {last}")


@dataclass
class Owed:
    """A bill, as its merchant has been told that it stands."""

    id: str
    cents: int
    cancelled: bool = False
    refunds: list[int] = field(default_factory=list)


class Merchant:
    def __init__(self, line: Line, key: str, customers: list[str], seed: str) -> None:
        self.key = key
        # By external id.
        self.bills: dict[str, Owed] = {}
        # The customers and mandates that it has added, by id, each with its path and its body.
        self.added: dict[str, tuple[str, Json]] = {}
        self.acknowledged: Counter[str] = Counter()
        self._line = line
        self._customers = customers
        self._random = random.Random(seed)
        self._numbers = itertools.count(1)

    async def post(self, what: str, path: str, body: Json, *tolerated: str) -> Json:
        """Empty if it was done, and a restore has lost the answer."""
        answer = await self._line.send(self.key, path, body)
        if (code := answer.get("code")) in (None, "ANSWER_LOST"):
            self.acknowledged[what] += 1
        elif code not in tolerated:
            raise Failure(f"POST {path} was refused: {answer}")
        return {} if code == "ANSWER_LOST" else answer

    async def _id_of(self, answer: Json, external_id: str) -> str:
        if not answer:
            (answer,) = (await self._line.send(self.key, f"/v1/bills?external_id={external_id}"))[
                "data"
            ]
        return str(answer["id"])

    def _terms(self, today: date, customer: str = "") -> Json:
        return {
            "external_id": f"INV-{next(self._numbers)}",
            "customer_reference": customer or self._random.choice(self._customers),
            "amount_cents": self._random.randrange(1_000, 50_000),
            "due_date": today + _DUE_AFTER,
        }

    async def submit(self, terms: Json) -> Owed:
        answer = await self.post("bill", "/v1/bills", terms)
        owed = Owed(await self._id_of(answer, terms["external_id"]), terms["amount_cents"])
        self.bills[terms["external_id"]] = owed
        return owed

    async def submit_batch(self, today: date, size: int) -> None:
        bills = [self._terms(today) for _ in range(size)]
        answer = await self.post("batch", "/v1/bills/batch", {"bills": bills})
        results: list[Json] = answer.get("results") or [{}] * size
        for terms, result in zip(bills, results, strict=True):
            if "error" in result:
                raise Failure(f"A bill was refused: {result['error']}")
            bill_id = await self._id_of(result.get("bill", {}), terms["external_id"])
            self.bills[terms["external_id"]] = Owed(bill_id, terms["amount_cents"])

    async def pay(self, owed: Owed) -> Json:
        body = {"version": 1, "amount_cents": owed.cents}
        return await self.post("pay_now", f"/v1/bills/{owed.id}/pay", body)

    async def new_bill(self, today: date) -> Owed:
        return await self.submit(self._terms(today))

    async def act(self, today: date, now: datetime) -> None:
        """One errand, as the seed has it."""
        errand = self._random.choice(["bill", "amend", "cancel", "pay_now", "refund", "customer"])
        if errand == "refund":
            await self._refund()
            return
        terms = self._terms(today, await self._add_customer(now) if errand == "customer" else "")
        owed = await self.submit(terms)
        if errand == "amend":
            owed.cents += 100
            await self.post(errand, "/v1/bills", terms | {"version": 2, "amount_cents": owed.cents})
        elif errand == "cancel":
            await self.post(errand, f"/v1/bills/{owed.id}/cancel", {})
            owed.cancelled = True
        elif errand == "pay_now":
            await self.pay(owed)

    async def _refund(self) -> None:
        owed, cents = self._random.choice(list(self.bills.values())), self._random.randrange(1, 100)
        body = {"bill_id": owed.id, "amount_cents": cents}
        # The bill may not have been collected yet.
        if "code" not in await self.post("refund", "/v1/refunds", body, "ABOVE_REFUNDABLE"):
            owed.refunds.append(cents)

    async def _add_customer(self, now: datetime) -> str:
        reference = f"Newcomer {next(self._numbers)}"
        mandate = {
            "customer_reference": reference,
            "max_amount_cents": CEILING_CENTS,
            "methods": [{"rail": "card", "token": f"ok:{uuid.uuid4().hex}"}],
            "consent": {"accepted_at": now, "evidence": "None: this is a sandbox mandate."},
        }
        await self.add("/v1/customers", {"reference": reference, "name": reference})
        await self.add("/v1/mandates", mandate)
        return reference

    async def add(self, path: str, body: Json) -> None:
        answer = await self.post(path.removeprefix("/v1/").removesuffix("s"), path, body)
        self.added[answer["id"]] = (path, body)


class Gate:
    """Lets any number of errands through, until someone wants them all to have ended."""

    def __init__(self) -> None:
        self._inside = 0
        self._closed = asyncio.Lock()
        self._empty = asyncio.Event()
        self._empty.set()

    @asynccontextmanager
    async def passing(self) -> AsyncIterator[None]:
        async with self._closed:
            self._inside += 1
            self._empty.clear()
        try:
            yield
        finally:
            self._inside -= 1
            if not self._inside:
                self._empty.set()

    @asynccontextmanager
    async def closed(self) -> AsyncIterator[None]:
        async with self._closed:
            await self._empty.wait()
            yield
