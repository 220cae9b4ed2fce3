"""Merchants, payers and operators, who send each request again until it is answered."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, Final, NamedTuple

from google.protobuf.message import Message
from google.protobuf.text_format import MessageToString

from sparelane.refusal import Refusal
from sparelane.runtime import contracts
from sparelane.runtime.client import Client
from sparelane.runtime.faults import is_transient
from sparelane_cli.simulate.fate import Fate

_PAUSE_SECONDS_MAX: Final = 1.0
# An error of the product's or the simulator's, and no answer to the request.
_FAULTY: Final = ("INTERNAL", "UNAUTHENTICATED", "PERMISSION_DENIED")


class Merchant(NamedTuple):
    id: str
    key: str


class People:
    def __init__(self, client: Client, fate: Fate) -> None:
        # What was acknowledged, by the type of its request.
        self.answers: defaultdict[type[Message], list[Any]] = defaultdict(list)
        # The most that each bill was ever asked to be, by its external id.
        self.billed_cents: dict[str, int] = {}
        # The payments that an operator was asked to write off.
        self.written_off: Counter[str] = Counter()
        self._client = client
        self._fate = fate
        self._sent = 0

    async def ask(self, request: Any, key: str | None = None, to: str | None = None) -> Any:
        """None if it is refused. Without a key, the operator asks."""
        rpc = contracts.find(type(request), to)
        if rpc.is_write:
            self._sent += 1
            request.idempotency_key = f"request-{self._sent}"
        pause_seconds = 0.01
        while True:
            try:
                answer = await self._client.call(request, rpc.response, key=key, to=to)
            except Refusal as refusal:
                if refusal.status in _FAULTY:
                    raise
                if not is_transient(refusal):
                    self._note(request, refusal.code)
                    return None
                await asyncio.sleep(pause_seconds)
                pause_seconds = min(pause_seconds * 2, _PAUSE_SECONDS_MAX)
                continue
            if rpc.is_write and not hasattr(answer, "results"):
                self._note(request)
                self.answers[type(request)].append(answer)
            return answer

    async def ask_all(self, batch: Any, requests: Sequence[Message], key: str) -> list[Any]:
        """Gives the objects of those that were not refused."""
        if not requests:
            return []
        answer = await self.ask(batch(**{str(contracts.batch_field(batch)): requests}), key)
        done = []
        for request, result in zip(requests, answer.results, strict=True):
            self._note(request, result.error.code)
            if not result.error.code:
                done.append(getattr(result, result.DESCRIPTOR.fields[0].name))
        self.answers[type(requests[0])] += done
        return done

    async def rows(self, request: Any, key: str | None = None) -> list[Any]:
        """A seed has fewer than a page holds."""
        request.limit = 1000
        return list((await self.ask(request, key)).data)

    def _note(self, request: Any, refusal: str = "") -> None:
        name = request.DESCRIPTOR.name.removesuffix("Request")
        # Setting up is most of the requests, and the events tell all of it.
        if refusal or name not in ("CreateCustomer", "CreateMandate", "CreateBill"):
            what = f"{name} is refused: {refusal}" if refusal else name
            self._fate.note("caller", what, MessageToString(request, as_one_line=True))
