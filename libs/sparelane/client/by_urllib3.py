"""Sends one try, and blocks. A redirect is not followed, so the key goes nowhere else."""

from ssl import SSLCertVerificationError, SSLContext
from typing import Any

import urllib3

from sparelane.client.call import CONNECT_SECONDS, CONNECTIONS_MAX, Lost, Request, Response


class Transport:
    def __init__(self, tls: SSLContext | None) -> None:
        self._pool = urllib3.PoolManager(maxsize=CONNECTIONS_MAX, ssl_context=tls, retries=False)

    def send(self, request: Request) -> Response | Lost:
        body: Any = request.body
        try:
            response = self._pool.request(
                request.method,
                request.url,
                body=body,
                headers=request.headers,
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=request.read_seconds),
                redirect=False,
            )
        except urllib3.exceptions.HTTPError as error:
            untrusted = any(isinstance(each, SSLCertVerificationError) for each in error.args)
            return Lost(str(error), may_pass=not untrusted)
        return Response(response.status, response.headers.get("Retry-After", ""), response.data)

    def close(self) -> None:
        self._pool.clear()
