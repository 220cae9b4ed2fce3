"""Serves the tools that fit the key, until standard input ends."""

from sparelane.ids import AGENT_KEY_PREFIX
from sparelane_cli.mcp.investigator import investigator_server
from sparelane_cli.mcp.payer import payer_server
from sparelane_cli.rest import Api


async def serve_mcp(api: Api) -> None:
    build = payer_server if api.key.startswith(AGENT_KEY_PREFIX) else investigator_server
    await build(api).run_stdio_async()
