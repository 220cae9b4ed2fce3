"""Refusals as RFC 9457 problems."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Final, NotRequired

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from typing_extensions import TypedDict

from sparelane.refusal import Refusal
from sparelane.runtime.limits import RETRY_AFTER_SECONDS
from sparelane.runtime.rpc import refusal_for

MEDIA_TYPE: Final = "application/problem+json"

# Any other status is 500.
HTTP_STATUSES: Final[Mapping[str, int]] = {
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "FAILED_PRECONDITION": 409,
    "ABORTED": 409,
    "INVALID_ARGUMENT": 422,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
}


class Problem(TypedDict):
    type: str
    title: str
    status: int
    code: str
    detail: str
    row: NotRequired[int]


class HttpRefusal(HTTPException):
    """For what only HTTP can get wrong."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(status, detail)
        self.code = code


def problem(status: int, code: str, detail: str) -> Problem:
    title = HTTPStatus(status).phrase
    return Problem(type="about:blank", title=title, status=status, code=code, detail=detail)


def problem_of(refusal: Refusal) -> Problem:
    return problem(HTTP_STATUSES.get(refusal.status, 500), refusal.code, refusal.detail)


async def respond(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException):
        code = getattr(error, "code", HTTPStatus(error.status_code).name)
        content = problem(error.status_code, code, error.detail)
        headers |= error.headers or {}
    else:
        content = problem_of(refusal_for(error))
    if content["status"] == 401:
        headers["WWW-Authenticate"] = "Bearer"
    elif content["status"] in (429, 503):
        headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
    return Response(msgspec.json.encode(content), content["status"], headers, MEDIA_TYPE)
