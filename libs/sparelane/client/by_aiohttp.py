"""Sends one try under asyncio. A redirect is not followed, so the key goes nowhere else."""

from ssl import SSLContext

import aiohttp

from sparelane.client.call import CONNECT_SECONDS, CONNECTIONS_MAX, Lost, Request, Response


class Transport:
    def __init__(self, tls: SSLContext | None) -> None:
        self._tls = tls
        # A session can be made only while a loop runs.
        self._session: aiohttp.ClientSession | None = None

    async def send(self, request: Request) -> Response | Lost:
        if self._session is None:
            connector = aiohttp.TCPConnector(limit=CONNECTIONS_MAX, ssl=self._tls or True)
            self._session = aiohttp.ClientSession(connector=connector)
        timeout = aiohttp.ClientTimeout(
            sock_connect=CONNECT_SECONDS, sock_read=request.read_seconds
        )
        try:
            async with self._session.request(
                request.method,
                request.url,
                data=request.body,
                headers=request.headers,
                timeout=timeout,
                allow_redirects=False,
            ) as response:
                body = await response.read()
        except aiohttp.ClientError as error:
            untrusted = isinstance(error, aiohttp.ClientConnectorCertificateError)
            return Lost(str(error), may_pass=not untrusted)
        return Response(response.status, response.headers.get("Retry-After", ""), body)

    async def close(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()
