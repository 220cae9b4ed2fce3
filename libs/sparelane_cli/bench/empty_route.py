"""The baseline of `bench intake`: the gateway's HTTP stack, with one route that does nothing."""

import sys

import uvloop
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sparelane.runtime.http import http_server


async def _answer(request: Request) -> Response:
    await request.body()
    return Response(b"{}", media_type="application/json")


async def _serve(address: str) -> None:
    app = Starlette(routes=[Route("/v1/bills", _answer, methods=["POST"])])
    await http_server(app, address).serve()


if __name__ == "__main__":
    uvloop.run(_serve(sys.argv[1]))
