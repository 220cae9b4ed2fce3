"""The provider's webhooks: verified here, and acknowledged once their owner has committed them."""

from itertools import chain

from starlette.requests import Request
from starlette.responses import Response

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.adapter import Reporting
from sparelane.provider.relay import tell_owners
from sparelane.runtime.batching import Batcher
from sparelane.runtime.client import Client
from sparelane_gateway.bodies import read_body

Said = list[Observation]


class Webhooks:
    def __init__(self, adapter: Reporting, client: Client) -> None:
        self.path = f"/v1/webhooks/{adapter.name}"
        self._adapter = adapter
        self._client = client
        self._batcher = Batcher(self._pass_on)

    async def serve(self, request: Request) -> Response:
        said = await self._adapter.read_webhook(await read_body(request), request.headers)
        await self._batcher.submit(said, len(said))
        return Response(status_code=204)

    async def _pass_on(self, webhooks: list[Said]) -> list[None]:
        await tell_owners(self._client, list(chain.from_iterable(webhooks)))
        return [None] * len(webhooks)
