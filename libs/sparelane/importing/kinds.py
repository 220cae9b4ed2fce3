"""How each kind of file reaches the API."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Final, Protocol
from zoneinfo import ZoneInfo

from sparelane.batches import batches
from sparelane.files.bills import bill_form
from sparelane.files.customers import CUSTOMER_FORM
from sparelane.files.mandates import mandate_form
from sparelane.files.payments import PAYMENT_FORM
from sparelane.files.records import Form
from sparelane.importing.api import Api, Json
from sparelane.importing.spool import Item

# The longest mandate is under 20 kB of JSON, so this many stay under the gateway's 4 MiB.
MANDATE_BATCH_SIZE: Final = 200
# By a row's state: the flag that creates a mandate in it.
_CREATED_AS: Final = {
    "pending": "pending",
    "suspended": "suspended",
    **dict.fromkeys(("revoked", "cancelled", "expired"), "revoked"),
}


class Kind(Protocol):
    async def form(self, merchant: Api) -> Form: ...

    async def send(self, merchant: Api, items: list[Item]) -> list[Json]:
        """A batch's result for each: an `error`, or else a `change` where that is known."""


@dataclass(frozen=True)
class Bills:
    dry_run: bool = False
    amend: bool = False
    draft: bool = False

    async def form(self, merchant: Api) -> Form:
        return bill_form(amend=self.amend)

    async def send(self, merchant: Api, items: list[Item]) -> list[Json]:
        bills = [item.record.body | {"amend": self.amend, "draft": self.draft} for item in items]
        results = await merchant.batch("/v1/bills/batch", "bills", bills, dry_run=self.dry_run)
        return list(map(self._among_versions, items, results))

    def _among_versions(self, item: Item, result: Json) -> Json:
        version = item.record.body.get("version", 1)
        if _code(result) == "STALE_VERSION" and version < item.version_max:
            # The file itself supersedes this row. The row that does so answers for the bill.
            return {"change": "UNCHANGED"}
        if self.dry_run and item.version_before and "error" not in result:
            # The service has forgotten the batches before this one.
            if version < item.version_before:
                return {"change": "UNCHANGED"}
            if result["change"] == "CREATED":
                return result | {"change": "AMENDED"}
        return result


@dataclass(frozen=True)
class Customers:
    amend: bool = False

    async def form(self, merchant: Api) -> Form:
        return CUSTOMER_FORM

    async def send(self, merchant: Api, items: list[Item]) -> list[Json]:
        async def update(bodies: dict[int, Json]) -> dict[int, Json]:
            path = "/v1/customers/batch-update"
            updated = await merchant.batch(path, "customers", list(bodies.values()))
            return dict(zip(bodies, updated, strict=True))

        bodies = [item.record.body for item in items]
        results = await merchant.batch("/v1/customers/batch", "customers", bodies)
        differing = {n: bodies[n] for n, r in enumerate(results) if _code(r) == "CUSTOMER_EXISTS"}
        # The difference may be only an email, of which the file says nothing. An update that
        # gives no field reads the customer.
        unsure = {
            n: {"reference": b["reference"]} for n, b in differing.items() if "email" not in b
        }
        for place, stored in (await update(unsure)).items():
            if stored.get("customer", {}).get("name") == bodies[place]["name"]:
                results[place] = stored
                del differing[place]
        if self.amend:
            for place, result in (await update(differing)).items():
                results[place] = result | {"change": "AMENDED"}
        else:
            for place in differing:
                results[place]["error"]["detail"] += " Use --amend to update it."
        return results


@dataclass(frozen=True)
class Mandates:
    dry_run: bool = False

    async def form(self, merchant: Api) -> Form:
        return mandate_form(ZoneInfo((await merchant.get("/v1/settings"))["time_zone"]))

    async def send(self, merchant: Api, items: list[Item]) -> list[Json]:
        results = []
        for batch in batches(items, MANDATE_BATCH_SIZE):
            results += await self._send(merchant, [item.record.body for item in batch])
        return results

    async def _send(self, merchant: Api, rows: list[Json]) -> list[Json]:
        """A new mandate is created in its row's state. One that exists is then moved there."""
        bodies = [
            {name: row[name] for name in row if name != "state"}
            | ({flag: True} if (flag := _CREATED_AS.get(row.get("state", ""))) else {})
            for row in rows
        ]
        path = "/v1/mandates/batch"
        results = await merchant.batch(path, "mandates", bodies, dry_run=self.dry_run)
        behind = defaultdict(list)
        for row, result in zip(rows, results, strict=True):
            if "mandate" in result and (verb := _move(result["mandate"], row.get("state", ""))):
                result["change"] = "AMENDED"
                behind[verb].append(result)
        for verb, moving in () if self.dry_run else behind.items():
            ids = [{"id": result["mandate"]["id"]} for result in moving]
            moved = await merchant.batch(f"{path}-{verb}", "mandates", ids)
            for result, after in zip(moving, moved, strict=True):
                if "error" in after:
                    result["error"] = after["error"]
        return results


def _move(mandate: Json, wanted: str) -> str | None:
    """A row can approve or stop a mandate, but never restarts one that has been stopped since."""
    if mandate["state"] in ("REVOKED", "EXPIRED"):
        return None
    if _CREATED_AS.get(wanted) == "revoked":
        return "revoke"
    if wanted == "suspended" and mandate["state"] != "SUSPENDED":
        return "suspend"
    return "activate" if wanted == "active" and mandate["awaits_approval"] else None


class Payments:
    async def form(self, merchant: Api) -> Form:
        return PAYMENT_FORM

    async def send(self, merchant: Api, items: list[Item]) -> list[Json]:
        payments = [item.record.body for item in items]
        return await merchant.batch("/v1/external-payments/batch", "payments", payments)


def _code(result: Json) -> str | None:
    return result["error"]["code"] if "error" in result else None
