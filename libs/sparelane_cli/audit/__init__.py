"""Checks the promises on a running stack."""

from sparelane.core.v1.runtime_pb2 import AuditRequest, AuditResponse, Violation
from sparelane.runtime.client import Client
from sparelane.runtime.sweeps import until_at_rest
from sparelane_cli.stack.ready import Ready


async def audit(ready: Ready) -> list[Violation]:
    client = Client(ready.grpc, ready.operator_key)
    try:
        await until_at_rest(client)
        answers = [await client.call(AuditRequest(), AuditResponse, to=name) for name in ready.grpc]
        return [violation for answer in answers for violation in answer.violations]
    finally:
        await client.close()
