"""Every failure in its protocol's shape, with the status that tells a client what to do next."""

import math
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from rayagent.errors import Conflict, InvalidInput, NotFound, RayAgentError, Unavailable

_STATUS_OF_CODE = {
    "unauthenticated": 401,
    "request_timeout": 408,
    "too_large": 413,
    "unsupported_media_type": 415,
    "queue_full": 429,
    "over_quota": 429,
}
_PROBLEMS_SHOWN = 5

_OPENAI = re.compile(r"/v1/(chat|completions|conversations|embeddings|models|responses)(/|$)")
_AG_UI = re.compile(r"/v1/agents/[^/]+/ag-ui$")
_AI_SDK = re.compile(r"/v1/agents/[^/]+/ai-sdk(/|$)")
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refused(RayAgentError):
    """The caller is not known, or may not do this."""

    code = "forbidden"


class TurnFailed(RayAgentError):
    """For a protocol that can tell of a turn without an answer only by an HTTP error."""


_STATUS_OF_KIND = {
    InvalidInput: 400,
    Refused: 403,
    NotFound: 404,
    Conflict: 409,
    TurnFailed: 502,
    Unavailable: 503,
}


class ErrorDetail(BaseModel):
    code: str
    message: str


class ErrorBody(BaseModel):
    error: ErrorDetail


class Failure(JSONResponse):
    """Takes its shape from the path as it is sent, so that what refuses need not know protocols."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        headers: Mapping[str, str] | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        self._error = {"code": code, "message": message}
        self._given_headers, self._details = dict(headers or {}), details or {}
        super().__init__({"error": self._error}, status, headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reshaped = self._for_path(scope["path"].removeprefix(scope.get("root_path", "")))
        await (reshaped or super().__call__)(scope, receive, send)

    def for_openai(self) -> dict[str, Any]:
        usual = "server_error" if self.status_code >= 500 else "invalid_request_error"
        kind = _OPENAI_TYPES.get(self.status_code, usual)
        return {"error": self._error | {"type": kind, "param": self._details.get("param")}}

    def _for_path(self, path: str) -> Response | None:
        status, headers = self.status_code, self._given_headers
        if _OPENAI.match(path):
            # OpenAI's clients repeat a request after any 409 or 5xx, and its tools would run again.
            retry = status in (408, 429, 503) and not self._details.get("stored")
            advice = {"x-should-retry": str(retry).lower()}
            return JSONResponse(self.for_openai(), status, headers | advice)
        if _AG_UI.match(path):
            return JSONResponse({"type": "RUN_ERROR", **self._error}, status, headers)
        if _AI_SDK.match(path):  # Its client shows the body as the error's message.
            return PlainTextResponse(self._error["message"], status, headers)
        return None


async def handle(_: Request, error: Exception) -> Failure:
    return failure(error)


def failure(error: Exception) -> Failure:
    match error:
        case RayAgentError():
            return Failure(
                _status(error), error.code, error.message, _headers(error), error.details
            )
        case RequestValidationError():
            fields = (str(each["loc"][1])[:80] for each in error.errors() if len(each["loc"]) > 1)
            return failure(InvalidInput(_problems(error), param=next(fields, None)))
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return Failure(error.status_code, code, str(error.detail), error.headers)
    return Failure(500, "internal_error", "The server failed. Its log has the cause.")


def once_stored(error: RayAgentError, hint: str = "") -> RayAgentError:
    """The error, for a request whose turn goes on regardless and must not be started twice."""
    if not isinstance(error, Unavailable):
        return error
    message = (
        f"The request was stored and its turn goes on, but the answer cannot be given here "
        f"({error.code}). Repeat it only with the Idempotency-Key that it had. {hint}"
    )
    return Unavailable(message.strip(), code=error.code, stored=True)


def _status(error: RayAgentError) -> int:
    if error.details.get("after_a_write"):
        return HTTPStatus.FAILED_DEPENDENCY  # Some clients retry any 409 or 5xx, whatever we say.
    by_kind = (status for kind, status in _STATUS_OF_KIND.items() if isinstance(error, kind))
    return _STATUS_OF_CODE.get(error.code) or next(by_kind, 500)


def _headers(error: RayAgentError) -> dict[str, str]:
    if isinstance(error, Unavailable):
        return {"retry-after": str(max(1, math.ceil(error.retry_after)))}
    return {"www-authenticate": "Bearer"} if error.code == "unauthenticated" else {}


def _problems(error: RequestValidationError) -> str:
    return "; ".join(
        f"{'.'.join(str(step)[:40] for step in problem['loc'])}: {problem['msg'][:400]}"
        for problem in error.errors()[:_PROBLEMS_SHOWN]
    )
