"""What every request passes before it is routed, so that a new route cannot forget to."""

import re
from contextlib import suppress
from functools import partial
from urllib.parse import quote, unquote

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rayagent.errors import InvalidInput, RayAgentError
from rayagent.serve.access import Access
from rayagent.serve.console import is_console_path
from rayagent.serve.context import CALLER
from rayagent.serve.failures import failure
from rayagent.serve.slow_clients import Downloads, Uploads
from rayagent.session.service import audit

MAX_BODY_BYTES = 32 << 20
MAX_NESTING = 64
MAX_VALUES = 250_000
_HEADERS = 16 << 10

_OPEN_TO_ALL = ("/healthz", "/readyz", "/openapi.json")
_UPLOAD = re.compile(r"/v1/agents/[^/]+/sessions/[^/]+/(files/|archive$)")


class Gate:
    def __init__(self, app: ASGIApp, access: Access, key: str) -> None:
        self._app, self._access, self._key = app, access, key
        # Apart, so that strangers can crowd out only each other.
        self._from_strangers = Uploads(2 * MAX_BODY_BYTES)
        self._from_callers = Uploads(8 * MAX_BODY_BYTES)
        self._downloads = Downloads(2 * MAX_BODY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = _keep_encoded(scope)
        if path in _OPEN_TO_ALL or is_console_path(path):
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        try:
            self._access.admit(request, self._key)
        except RayAgentError as error:
            audit.log("refused", code=error.code, client=request.client and request.client.host)
            return await failure(error)(scope, receive, send)
        # Any type of body is safe here, because no form can PUT and no foreign script may.
        upload = _UPLOAD.match(path) if request.method == "PUT" else None
        kind = upload[1].rstrip("/") if upload else "json"
        try:
            _check_size_and_type(request, kind, int(request.headers.get("content-length", 0)))
        except RayAgentError as error:
            return await failure(error)(scope, receive, send)
        is_read = False

        async def whole_body_first() -> Message:
            nonlocal is_read
            if is_read:
                return await receive()
            is_read = True
            return {"type": "http.request", "body": await self._body(request, kind)}

        try:
            with suppress(ClientDisconnect):
                return await self._app(scope, whole_body_first, partial(self._downloads.send, send))
        finally:
            scope.pop(CALLER, None)  # It refers back to the scope, which would keep the body.
        return None

    async def _body(self, request: Request, kind: str) -> bytes:
        caller = request.scope.get(CALLER)
        is_known = self._key or not self._access.hook or (caller and caller.is_known)
        uploads = self._from_callers if is_known else self._from_strangers
        body = await uploads.read(request.stream(), partial(_check_size_and_type, request, kind))
        if body and kind == "json":
            _check_json(body)
        return body


def _keep_encoded(scope: Scope) -> str:
    """Has routes match the path still encoded, or a slash in a session id would split it.

    Returns the part after the prefix under which the application is mounted.
    """
    path = quote(scope.get("raw_path") or quote(scope["path"]), safe="/%")
    prefix, steps = scope.get("root_path", ""), path.split("/")
    for count in range(1, prefix.count("/") + 2):
        if unquote(encoded := "/".join(steps[:count])) == prefix:
            scope["root_path"], scope["path"] = encoded, path
            return path.removeprefix(encoded)
    scope["path"] = prefix + path  # A proxy has taken the prefix off.
    return path


def _check_size_and_type(request: Request, kind: str, size: int) -> None:
    # There is room for an archive's headers around the largest file.
    if size > MAX_BODY_BYTES + (_HEADERS if kind == "archive" else 0):
        advice = "Send images by URL." if kind == "json" else "Split it."
        raise InvalidInput(
            f"A request's body is at most {MAX_BODY_BYTES >> 20} MiB. {advice}", code="too_large"
        )
    # A form on any page can post the other types without asking.
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if size and kind == "json" and media_type != "application/json":
        raise InvalidInput(
            "Send the body as JSON, with the header `Content-Type: application/json`.",
            code="unsupported_media_type",
        )


def _check_json(body: bytes) -> None:
    too_many = InvalidInput(
        f"A request's body holds at most {MAX_VALUES:,} values, nested {MAX_NESTING} deep.",
        code="too_large",
    )
    # Parsed, a body of tiny values takes thirty times its size. So count outside its strings first.
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = b"".join(unescaped.split(b'"', 4 * MAX_VALUES)[::2])
    if sum(map(structure.count, (b",", b"[", b"{"))) > 2 * MAX_VALUES + 1:
        raise too_many
    try:
        level = [orjson.loads(body)]
    except orjson.JSONDecodeError as error:
        raise InvalidInput(f"The body is not valid JSON: {error}.") from None
    values = 0
    for _ in range(MAX_NESTING + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return
        if (values := values + sum(map(len, containers))) > MAX_VALUES:
            break
        level = [
            item for each in containers for item in (each.values() if type(each) is dict else each)
        ]
    raise too_many
