"""What only a sandbox has: the mail that it has sent, and its provider's faults."""

import asyncio
from pathlib import Path
from typing import Final

import aiohttp
import msgspec
from pydantic import SecretStr

from sparelane import maildir
from sparelane.gateway.v1 import gateway_pb2 as pb
from sparelane.refusal import Refusal
from sparelane.runtime.reads import cursor_after, resumed_at
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Environment

_MAILS: Final = 20
_TIMEOUT: Final = aiohttp.ClientTimeout(total=10)


class DeskSettings(Environment):
    mailbox: Path | None = None
    provider_url: str = ""
    provider_key: SecretStr = SecretStr("")


def serve_sandbox_desk(service: Service) -> None:
    desk = _Desk(DeskSettings())
    service.answer(pb.ListMailRequest, desk.list_mail)
    service.answer(pb.GetFaultsRequest, desk.get_faults)
    service.answer(pb.SetFaultsRequest, desk.set_faults)


class _Desk:
    def __init__(self, settings: DeskSettings) -> None:
        self._settings = settings

    async def list_mail(self, request: pb.ListMailRequest) -> pb.ListMailResponse:
        if self._settings.mailbox is None:
            raise _not_set("MAILBOX")
        return await asyncio.to_thread(_read_mail, self._settings.mailbox, request)

    async def get_faults(self, request: pb.GetFaultsRequest) -> pb.Faults:
        return await self._control("GET", None)

    async def set_faults(self, request: pb.SetFaultsRequest) -> pb.Faults:
        changes = {field.name: value for field, value in request.faults.ListFields()}
        return await self._control("POST", changes)

    async def _control(self, method: str, changes: dict[str, object] | None) -> pb.Faults:
        if not self._settings.provider_url:
            raise _not_set("PROVIDER_URL")
        url = f"{self._settings.provider_url.rstrip('/')}/controls"
        headers = {"Authorization": f"Bearer {self._settings.provider_key.get_secret_value()}"}
        try:
            async with aiohttp.request(
                method, url, json=changes, headers=headers, timeout=_TIMEOUT, raise_for_status=True
            ) as response:
                controls = await response.json()
        except (aiohttp.ClientError, TimeoutError):
            detail = "The sandbox provider did not answer."
            raise Refusal("UNAVAILABLE", "PROVIDER_UNAVAILABLE", detail) from None
        return pb.Faults(**{name: controls[name] for name in pb.Faults.DESCRIPTOR.fields_by_name})


def _not_set(setting: str) -> Refusal:
    detail = f"The gateway was started without SPARELANE_{setting}."
    return Refusal("FAILED_PRECONDITION", "NOT_CONFIGURED", detail)


def _read_mail(folder: Path, request: pb.ListMailRequest) -> pb.ListMailResponse:
    newest = maildir.count_mail(folder)
    if request.cursor:
        newest = min(newest, resumed_at(request, int) - 1)
    numbers = range(newest, 0, -1)[: request.limit or _MAILS]
    listed = pb.ListMailResponse()
    for number in numbers:
        path = maildir.numbered(folder, number)
        mail = msgspec.structs.asdict(maildir.parse_mail(path.read_bytes(), path))
        listed.data.add(**{name: mail[name] for name in pb.Mail.DESCRIPTOR.fields_by_name})
    if numbers and numbers[-1] > 1:
        listed.next_cursor = cursor_after(request, str(numbers[-1]))
    return listed
