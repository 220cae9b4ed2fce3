"""Serves the tools that fit the key, until standard input ends."""

from sparelane.client import Refused
from sparelane.ids import AGENT_KEY_PREFIX
from sparelane_cli.errors import Failure
from sparelane_cli.mcp.investigator import investigator_server
from sparelane_cli.mcp.payer import payer_server
from sparelane_cli.rest import Api


async def serve_mcp(api: Api) -> None:
    if api.key.startswith(AGENT_KEY_PREFIX):
        await api.get("/v1/agent")
        await payer_server(api).run_stdio_async()
    else:
        await _need_investigator(api)
        await investigator_server(api).run_stdio_async()


async def _need_investigator(api: Api) -> None:
    """Under a person's key, what a model says would be recorded as that person's word."""
    try:
        # Of the keys that people are issued, only an investigator's cannot.
        await api.get("/v1/bills", limit=1)
    except Refused as refused:
        if refused.code != "PERMISSION_DENIED":
            raise
    else:
        raise Failure("That is a person's key. Give a payer's agent's key, or an INVESTIGATOR's.")
