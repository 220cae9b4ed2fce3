"""What each service may ask of the others and of NATS. The protos name each call's `callers`."""

import json
from collections.abc import Mapping
from typing import Any, Final

from sparelane.core.v1.runtime_pb2 import ReadEventsRequest
from sparelane.runtime.contracts import Rpc

# Whose logs each service may read, from NATS or by ReadEvents.
READS: Final[Mapping[str, tuple[str, ...]]] = {
    "gateway": (),
    "bills": ("gateway", "attempts", "payouts", "reconciler"),
    "attempts": ("gateway", "bills", "ledger", "reconciler"),
    "ledger": ("gateway", "attempts", "payouts", "reconciler"),
    "payouts": ("gateway", "ledger", "reconciler"),
    "reconciler": ("gateway", "bills", "attempts", "ledger", "payouts", "notifier", "reconciler"),
    "notifier": ("gateway", "bills", "attempts", "payouts", "reconciler"),
    "sandbox": ("gateway",),
}
# The NATS user of platform teams.
SUBSCRIBER: Final = "subscriber"
NATS_USERS: Final = (*READS, SUBSCRIBER)


class Undeclared(Exception):
    """A bug: a service does something that it has not been allowed. Says what to declare."""


def check_read(service: str, producer: str) -> None:
    if producer not in READS[service]:
        raise Undeclared(
            f"{service} may not read the events of {producer}."
            f' Add "{producer}" to READS["{service}"] in runtime/permissions.py, and'
            " write k8s/base/shared/nats-users.conf again as its first line says."
        )


def check_call(service: str, rpc: Rpc, *, to: str) -> None:
    if service not in rpc.callers and "*" not in rpc.callers:
        method: Any = rpc.descriptor
        raise Undeclared(
            f'{service} may not call {method.name}. Add `option (core.v1.callers) = "{service}";`'
            f" to it in protos/{method.containing_service.file.name}."
        )
    if rpc.request is ReadEventsRequest:
        check_read(service, to)


def subject(producer: str) -> str:
    return f"sparelane.events.{producer}"


def stream(producer: str) -> str:
    return f"SPARELANE_{producer.upper()}"


def inbox(user: str) -> str:
    """Each user has its own, or it could listen to what JetStream delivers to the others."""
    return f"_INBOX.{user}"


def nats_permissions(user: str) -> dict[str, list[str]]:
    """As nats-server takes them. Nobody may change, purge or delete a stream."""
    if user == SUBSCRIBER:
        publish = [
            *(f"$JS.API.STREAM.{verb}" for verb in ("NAMES", "INFO.*")),
            *(f"$JS.API.CONSUMER.{verb}.>" for verb in ("CREATE", "DURABLE.CREATE", "INFO")),
            *(f"$JS.API.CONSUMER.{verb}.>" for verb in ("MSG.NEXT", "DELETE")),
            "$JS.ACK.>",
            "$JS.FC.>",
        ]
    else:
        own = (f"$JS.API.STREAM.{verb}.{stream(user)}" for verb in ("INFO", "CREATE", "MSG.GET"))
        publish = [subject(user), *own]
        publish += (f"$JS.API.CONSUMER.CREATE.{stream(read)}" for read in READS[user])
    return {"publish": publish, "subscribe": [f"{inbox(user)}.>"]}


def nats_users_conf() -> str:
    """For a server that maps each certificate to the user of its name."""
    users = [{"user": user, "permissions": nats_permissions(user)} for user in NATS_USERS]
    return (
        "# Written by: python -m sparelane.runtime.permissions\n"
        f"authorization {json.dumps({'users': users}, indent=2)}\n"
    )


if __name__ == "__main__":
    print(nats_users_conf(), end="")
