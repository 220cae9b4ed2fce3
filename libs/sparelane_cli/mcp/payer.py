"""Tools for a payer's agent. Their docstrings are what the model reads."""

from typing import Final

from mcp.server.mcpserver import MCPServer

from sparelane_cli.mcp.tools import Cursor, Id, build_server, read_page
from sparelane_cli.rest import Api, Json

_INSTRUCTIONS: Final = (
    "You may propose to pay your owner's bills, within a budget. Sparelane's policy or your owner"
    " decides, and only the payment provider says what happened. Do not report a bill as paid"
    " until its state is COLLECTED. An UNCERTAIN payment may have taken money: wait for it."
)


def payer_server(api: Api) -> MCPServer:
    async def list_bills(state: str = "", cursor: Cursor = "") -> Json:
        """Your owner's bills, oldest first. `state` may be, say, SCHEDULED, FAILED or COLLECTED."""
        return await read_page(api, "/v1/bills", state=state, cursor=cursor)

    async def get_bill(bill_id: Id) -> Json:
        """A bill as it now stands, with its `version` and `outstanding_cents`."""
        return await api.get(f"/v1/bills/{bill_id}")

    async def get_budget() -> Json:
        """Your limits, and how much of your budget is held, spent and available."""
        return await api.get("/v1/agent")

    async def get_checkout(bill_id: Id, amount_cents: int | None = None) -> Json:
        """The signed checkout for an AP2 mandate to name. By default, of the next charge."""
        amount = {"amount_cents": amount_cents} if amount_cents else {}
        return await api.get(f"/v1/bills/{bill_id}/checkout", **amount)

    async def get_proposal(proposal_id: Id) -> Json:
        """A proposal's `authorization`, then its charge's `execution` and `outcome`."""
        return await api.get(f"/v1/proposals/{proposal_id}")

    async def list_proposals(bill_id: Id | None = None, cursor: Cursor = "") -> Json:
        """Your proposals, oldest first."""
        return await read_page(api, "/v1/proposals", bill_id=bill_id, cursor=cursor)

    async def propose_payment(
        bill_id: Id, version: int, amount_cents: int, ap2: dict[str, str] | None = None
    ) -> Json:
        """Asks to pay a bill now: at its `version`, `outstanding_cents` or `next_charge_cents`.

        If that is authorised, your owner is charged. If it needs approval, they are sent a link.
        If you get no answer, list your proposals first: a second one could pay another instalment.
        `ap2` takes `payment_mandate`, `checkout_jwt` and, under an open one, `checkout_mandate`.
        """
        asked = {"bill_id": bill_id, "version": version, "amount_cents": amount_cents, "ap2": ap2}
        return await api.post("/v1/proposals", asked)

    reads = (list_bills, get_bill, get_budget, get_checkout, get_proposal, list_proposals)
    return build_server(_INSTRUCTIONS, reads=reads, writes=[propose_payment])
