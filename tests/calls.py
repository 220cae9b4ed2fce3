"""Any RPC of the contracts, made over gRPC or by its REST routes."""

import grpc
from google.api import annotations_pb2
from google.rpc.error_details_pb2 import ErrorInfo
from google.rpc.status_pb2 import Status

from sparelane.core.v1.core_pb2 import ADMIN, BILLING, MONEY, PROPOSE, READ
from sparelane.runtime.contracts import EVERYONE, RPCS

# The scopes of each role that a person can have.
MAY = {
    "ADMIN": {READ, PROPOSE, BILLING, MONEY, ADMIN},
    "FINANCE": {READ, PROPOSE, BILLING, MONEY},
    "DEVELOPER": {READ, PROPOSE, BILLING},
    "VIEWER": {READ},
}


def _routes(rpc):
    rule = rpc.descriptor.GetOptions().Extensions[annotations_pb2.http]
    for binding in rule, *rule.additional_bindings:
        if verb := binding.WhichOneof("pattern"):
            yield rpc, verb.upper(), getattr(binding, verb)


ROUTES = [route for rpc in RPCS for route in _routes(rpc)]


def channel(world, service):
    return grpc.aio.insecure_channel(
        world.stack.ready.grpc[service], [("grpc.enable_http_proxy", 0)]
    )


def bearer(key):
    return [("authorization", f"Bearer {key}")] if key else []


def servers(world, rpc):
    return list(world.stack.ready.grpc) if rpc.owner == EVERYONE else [rpc.owner]


async def call(world, service, rpc, request, key):
    """The answer, or the first of a stream."""
    async with channel(world, service) as opened:
        # On the wire, one answer is a stream of one.
        send = opened.unary_stream(rpc.path, rpc.request.SerializeToString, rpc.response.FromString)
        return await send(request, metadata=bearer(key)).read()


async def refused(pending):
    """The canonical code and the ErrorInfo reason with which the call fails."""
    try:
        answer = await pending
    except grpc.aio.AioRpcError as error:
        return cause(error)
    raise AssertionError(f"The call was answered: {answer}")


def cause(error):
    status = Status.FromString(error.trailing_metadata()["grpc-status-details-bin"])
    info = ErrorInfo()
    assert status.details[0].Unpack(info)
    return error.code().name, info.reason
