"""Tools for an operator's agent. Their docstrings are what the model reads."""

from typing import Final, Literal

from mcp.server.mcpserver import MCPServer

from sparelane_cli.mcp.tools import Cursor, Id, build_server, read_page
from sparelane_cli.rest import Api, Json

_INSTRUCTIONS: Final = (
    "You help an operator investigate payments whose outcome is uncertain or in conflict. You can"
    " read, ask for a look-up, attach evidence and propose a resolution. Nothing that you say"
    " changes a payment: the provider's evidence does, or a person."
)


def investigator_server(api: Api) -> MCPServer:
    async def list_incidents(cursor: Cursor = "") -> Json:
        """Open incidents: cases grouped by provider and cause. Start here during an outage."""
        return await read_page(api, "/v1/incidents", state="OPEN", cursor=cursor)

    async def list_cases(
        state: Literal["OPEN", "RESOLVED"] = "OPEN",
        kind: str = "",
        incident_id: Id | None = None,
        bill_id: Id | None = None,
        cursor: Cursor = "",
    ) -> Json:
        """Cases, oldest first. `about_id` names the payment. A `kind` is, say, UNKNOWN_OUTCOME."""
        filters = {"state": state, "kind": kind, "incident_id": incident_id, "bill_id": bill_id}
        return await read_page(api, "/v1/cases", cursor=cursor, **filters)

    async def get_case(case_id: Id) -> Json:
        """A case as it now stands."""
        return await api.get(f"/v1/cases/{case_id}")

    async def list_case_notes(case_id: Id, cursor: Cursor = "") -> Json:
        """What has been said and done on a case, oldest first."""
        return await read_page(api, f"/v1/cases/{case_id}/notes", cursor=cursor)

    async def get_timeline(reference: str) -> Json:
        """A payment's story across all services, by any id or reference of it or of its bill."""
        return await api.get("/v1/trace", reference=reference)

    async def list_evidence(payment_id: Id, cursor: Cursor = "") -> Json:
        """All that the provider has said of an attempt, refund or payout, with each verdict."""
        kind = "attempts" if payment_id.startswith("att_") else "payouts"
        return await read_page(api, f"/v1/{kind}/{payment_id}/evidence", cursor=cursor)

    async def request_look_up(case_id: Id) -> Json:
        """Has the provider asked about the case's payment. Read its evidence a little later."""
        return await api.post(f"/v1/cases/{case_id}/look-up", {})

    async def attach_evidence(
        case_id: Id, text: str, reference: str = "", digest: str = ""
    ) -> Json:
        """Adds a finding for people to weigh. A document's `reference` needs its SHA-256."""
        evidence = {"text": text, "reference": reference, "digest": digest}
        return await api.post(f"/v1/cases/{case_id}/evidence", evidence)

    async def propose_resolution(
        case_id: Id,
        reason: str,
        outcome: Literal["", "SUCCEEDED", "FAILED"] = "",
        evidence: str = "",
    ) -> Json:
        """Recommends what to do. An `outcome` needs `evidence`, and causes a look-up.

        It takes effect only if the provider confirms it, or a person applies it.
        """
        proposal = {"reason": reason, "outcome": outcome, "evidence": evidence}
        return await api.post(f"/v1/cases/{case_id}/proposals", proposal)

    return build_server(
        _INSTRUCTIONS,
        reads=(list_incidents, list_cases, get_case, list_case_notes, get_timeline, list_evidence),
        writes=(request_look_up, attach_evidence, propose_resolution),
    )
