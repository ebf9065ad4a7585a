"""What every request passes before it is routed, so that a new route cannot forget to."""

import re
from urllib.parse import quote

import orjson
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rayagent.errors import InvalidInput, RayAgentError
from rayagent.serve.access import Access
from rayagent.serve.console import is_console_path
from rayagent.serve.failures import failure

MAX_BODY_BYTES = 32 << 20
MAX_NESTING = 64
MAX_VALUES = 250_000

_OPEN_TO_ALL = ("/healthz", "/readyz", "/openapi.json")
_FILE = re.compile(r"/v1/agents/[^/]+/sessions/[^/]+/files/")


class Gate:
    def __init__(self, app: ASGIApp, access: Access, key: str) -> None:
        self._app, self._access, self._key = app, access, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Routes match the path still encoded, or a slash in a session id would split it.
        scope["path"] = quote(scope["raw_path"], safe="/%")
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if path in _OPEN_TO_ALL or is_console_path(path):
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        # Any type of body is safe here, because no form can PUT and no foreign script may.
        is_upload = request.method == "PUT" and _FILE.match(path) is not None
        try:
            self._access.admit(request, self._key)
            body = await _read(request, "Split the file." if is_upload else "Send images by URL.")
            if body and not is_upload:
                _check_json(request.headers.get("content-type", ""), body)
        except RayAgentError as error:
            return await failure(error)(scope, receive, send)
        except ClientDisconnect:
            return None
        return await self._app(scope, _replaying(body, receive), send)


async def _read(request: Request, advice: str) -> bytes:
    declared, body = int(request.headers.get("content-length", 0)), bytearray()
    if declared <= MAX_BODY_BYTES:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                break
        else:
            return bytes(body)
    raise InvalidInput(
        f"A request's body is at most {MAX_BODY_BYTES >> 20} MiB. {advice}",
        code="too_large",
    )


def _check_json(content_type: str, body: bytes) -> None:
    # A form on any page can post the other types without asking.
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise InvalidInput(
            "Send the body as JSON, with the header `Content-Type: application/json`.",
            code="unsupported_media_type",
        )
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


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
