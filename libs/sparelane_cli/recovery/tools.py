"""Pauses, parked events and restores, over REST."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from typing import Final
from urllib.parse import quote

from sparelane.client import Refused
from sparelane_cli.errors import Failure
from sparelane_cli.rest import Api, Json
from sparelane_cli.stack.names import SERVICES
from sparelane_cli.text import print_columns, print_json, printable, sydney_time

_SENDING: Final = ("charging", "payouts")


def _time(text: str | None) -> str:
    return sydney_time(datetime.fromisoformat(text) if text else None)


def _kinds(what: str) -> Sequence[str]:
    return _SENDING if what == "all" else [what]


def _whose(merchant: str | None) -> Json:
    # An unset shell variable must not reach every merchant.
    if merchant == "":
        raise Failure("--merchant is empty. Leave it out to mean all merchants.")
    return {"merchant_id": merchant} if merchant else {}


async def _for_each_kind(
    api: Api, what: str, path: str, body: Json, *, done: str, as_json: bool
) -> None:
    """One service that is down must not keep the other from hearing."""
    answers: dict[str, Json] = {}
    failures: list[str] = []

    async def ask(kind: str) -> None:
        try:
            answers[kind] = await api.post(f"/v1/pauses/{kind}{path}", body)
        except Failure as failure:
            is_moot = isinstance(failure, Refused) and failure.code == "NOT_PAUSED"
            if not (is_moot and what == "all"):
                failures.append(f"{kind}: {failure}")

    await asyncio.gather(*map(ask, _kinds(what)))
    if as_json:
        print_json(answers)
    for kind in () if as_json else answers:
        print(f"{done} {kind} for {printable(body.get('merchant_id', 'all merchants'))}.")
    if failures or not answers:
        raise Failure("\n".join(failures) or "There is no such pause.")


async def pause(api: Api, *, what: str, merchant: str | None, reason: str, as_json: bool) -> None:
    body = {"reason": reason, **_whose(merchant)}
    await _for_each_kind(api, what, "", body, done="Paused", as_json=as_json)


async def resume(api: Api, *, what: str, merchant: str | None, as_json: bool) -> None:
    await _for_each_kind(api, what, "/resume", _whose(merchant), done="Resumed", as_json=as_json)


async def _of_all_services(api: Api, kind: str) -> list[Json]:
    return [
        row | {"service": name}
        for name in SERVICES
        if name != "sandbox"
        async for row in api.rows(f"/v1/services/{name}/{kind}")
    ]


def _print_list(rows: list[Json], table: list[list[str]], none: str, as_json: bool) -> None:
    if as_json:
        print_json({"data": rows})
    elif rows:
        print_columns(table)
    else:
        print(none)


async def list_parked(api: Api, *, as_json: bool) -> None:
    rows = await _of_all_services(api, "parked-events")
    table = [["SERVICE", "EVENT", "TYPE", "SUBJECT", "OCCURRED", "ERROR"]]
    for row in rows:
        names = [row[name] for name in ("service", "id", "type", "subject_id")]
        table.append([*names, _time(row["occurred_at"]), row["error"] or "(waits its turn)"])
    _print_list(rows, table, "No event is parked.", as_json)


async def unpark(api: Api, *, service: str, event: str, reason: str | None, as_json: bool) -> None:
    verb, body = ("replay", {}) if reason is None else ("discard", {"reason": reason})
    path = f"/v1/services/{service}/parked-events/{quote(event, safe='')}/{verb}"
    answer = await api.post(path, body)
    if as_json:
        print_json(answer)
    else:
        print(f"Events of {printable(answer['id'])} applied: {answer['applied']}.")
    if blocker := answer.get("blocker"):
        raise Failure(f"{blocker['id']} fails with {blocker['error']}. The service's log says why.")


async def list_restores(api: Api, *, as_json: bool) -> None:
    rows = await _of_all_services(api, "restores")
    table = [["SERVICE", "RESTORED TO", "EVENTS BEHIND", "ACCEPTED", "BY", "LOST REQUESTS"]]
    for row in rows:
        behind = max(row["heard_sequence"] - row["restored_sequence"], 0)
        is_done = bool(row["accepted_at"])
        outcome = [_time(row["accepted_at"]), row["accepted_by"] or "-", str(row["lost_requests"])]
        shown = outcome if is_done else ["not yet", "-", "-"]
        table.append([row["service"], _time(row["restored_to_at"]), str(behind), *shown])
    _print_list(rows, table, "No database has been restored.", as_json)


async def accept_restore(api: Api, *, service: str, as_json: bool) -> None:
    path = f"/v1/services/{service}/restores"
    if not (waiting := [row async for row in api.rows(path) if not row["accepted_at"]]):
        raise Failure(f"{service} has no restore to accept.")
    restore = await api.post(f"{path}/{waiting[0]['id']}/accept", {})
    if as_json:
        print_json(restore)
        return
    print(
        f"{service} goes on from {_time(restore['restored_to_at'])}.\n"
        f"  Events that could not be recovered  {restore['missing_events']}\n"
        f"  Acknowledged requests that are lost {restore['lost_requests']}"
        " (GET /v1/cases?kind=LOST_REQUEST)\n"
        "Sending that rests on it is paused. Once you have seen to those: sparelane resume all"
    )
