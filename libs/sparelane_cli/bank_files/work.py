"""What the `bank-files` commands do, through the REST API."""

import asyncio
import os
import re
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from sparelane.batches import batches
from sparelane.client import Refused
from sparelane.files.direct_entry import Unreadable
from sparelane.money import dollars
from sparelane.provider.aba import reading
from sparelane.provider.aba.file import direction_of
from sparelane.statements.model import StatementError
from sparelane.statements.text import open_text
from sparelane_cli.errors import Failure
from sparelane_cli.operating import run_as_operator
from sparelane_cli.rest import Api, Json
from sparelane_cli.stack.files import write_private
from sparelane_cli.text import print_columns, print_json

_DIRECTIONS: Final = {"dbf": "debit", "crf": "credit"}
_UNFINISHED: Final = ("PREPARING", "ISSUED", "LODGED")
_POLL_SECONDS: Final = 0.1


class Work:
    def __init__(self, api: Api, *, as_json: bool) -> None:
        self._api = api
        self._as_json = as_json

    @classmethod
    def run(
        cls,
        data: Path,
        url: str | None,
        key: str | None,
        as_json: bool,
        do: Callable[["Work"], Awaitable[None]],
    ) -> None:
        run_as_operator(data, url, key, lambda api: do(cls(api, as_json=as_json)))

    async def list_files(self, *, every: bool) -> None:
        files = [
            file
            for direction in _DIRECTIONS.values()
            async for file in self._api.rows(f"/v1/{direction}-files")
            if every or file["state"] in _UNFINISHED
        ]
        self._show(files)

    async def issue(self, direction: str, provider: str, folder: Path) -> None:
        _make_folder(folder)
        files: list[Json] = []
        while True:
            try:
                begun = await self._api.post(f"/v1/{direction}-files", {"provider": provider})
            except Refused as refusal:
                if refusal.code != "NOTHING_QUEUED":
                    raise
                break
            file = await self._at_rest(begun)
            files.append(await self._save(file["id"], folder) if file["line_count"] else file)
            # During a bill run there is always a line more. Only a full file calls for another.
            if not file["is_full"]:
                break
        self._show(files)

    async def download(self, file_id: str, folder: Path) -> None:
        _make_folder(folder)
        file = await self._save(file_id, folder)
        if file["state"] != "ISSUED":
            print("This file has been lodged. Lodging it again would pay twice.", file=sys.stderr)
        self._show([file])

    async def move(self, file_id: str, verb: str, evidence: str, **flags: bool) -> None:
        body: Json = {"evidence": evidence, **flags}
        if verb == "refused":
            verb, body["refused_by_bank"] = "cancel", True
        file = await self._at_rest(await self._api.post(f"{_path(file_id)}/{verb}", body))
        if file.get("refusal_by"):
            print("It stays lodged until a second person records the refusal.", file=sys.stderr)
        self._show([file])

    async def import_returns(self, path: Path) -> None:
        counts: Counter[str] = Counter()
        for batch in _read_returns(path).batches:
            for entries in batches(batch.entries, reading.RETURNS_MAX):
                body = {"content": reading.rebuild(batch.header, entries)}
                for direction in _DIRECTIONS.values():
                    counts.update(await self._api.post(f"/v1/{direction}-returns", body))
        outcomes = ("declined", "returned", "repeated", "mismatched", "unmatched")
        if self._as_json:
            print_json({name: counts[name] for name in outcomes})
        else:
            print_columns([[name, str(counts[name])] for name in outcomes])
        if cases := counts["mismatched"] + counts["unmatched"]:
            raise Failure(f"{cases} of the returns fit no payment, and each has opened a case.")

    async def return_line(self, reference: str, code: int, evidence: str) -> None:
        if not (direction := direction_of(reference := reference.strip().upper())):
            raise Failure(
                f"{reference[:40]!r} is not a lodgement reference: 18 letters and digits."
            )
        body = {"return_code": code, "evidence": evidence}
        line = await self._api.post(f"/v1/{direction}-lines/{reference}/return", body)
        if self._as_json:
            print_json(line)
        else:
            print_columns([[line["payment_id"], dollars(line["amount_cents"]), line["state"]]])

    async def _at_rest(self, file: Json) -> Json:
        if file["is_busy"]:
            print(f"Waiting for {file['id']}.", file=sys.stderr)
        while file["is_busy"]:
            await asyncio.sleep(_POLL_SECONDS)
            file = await self._api.get(_path(file["id"]))
        return file

    async def _save(self, file_id: str, folder: Path) -> Json:
        answer = await self._api.post(f"{_path(file_id)}/download", {})
        path = folder / f"{file_id}.aba"
        write_private(path, answer["content"].encode("ascii"))
        return {**answer["file"], "path": str(path)}

    def _show(self, files: list[Json]) -> None:
        if self._as_json:
            print_json({"files": files})
        elif not files:
            print("Nothing is waiting.")
        else:
            titles = ["FILE", "PROFILE", "STATE", "DATE", "LINES", "TOTAL", "WITHDRAWN", ""]
            print_columns([titles, *map(_row, files)])


def _row(file: Json) -> list[str]:
    texts = (str(file[n]) for n in ("id", "provider", "state", "processing_date", "line_count"))
    return [
        *texts,
        dollars(file["total_cents"]),
        str(file["withdrawn_count"]),
        file.get("path", ""),
    ]


def _path(file_id: str) -> str:
    if not (found := re.fullmatch(r"(dbf|crf)_[0-9a-f]+", file_id)):
        raise Failure(f"{file_id[:40]!r} is not a file's id. `sparelane bank-files list` has them.")
    return f"/v1/{_DIRECTIONS[found[1]]}-files/{file_id}"


def _make_folder(folder: Path) -> None:
    """Before a file is issued, and not after."""
    with _explained("write to", folder):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise Failure(f"Cannot write to {folder}. Name another folder with --to.")


def _read_returns(path: Path) -> reading.DirectEntry:
    try:
        with _explained("read", path), path.open("rb") as file, open_text(file) as text:
            return reading.read_returns(text.read(reading.CHARACTERS_MAX + 1))
    except (Unreadable, StatementError) as error:
        raise Failure(f"{path}: {error}") from None


@contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Failure(f"Cannot {verb} {path}: {error.strerror or error}.") from error
