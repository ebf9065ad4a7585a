"""Reading what a server sends, also where it strays from the protocol.

The `mcp` package checks each message strictly and as a whole. One odd tool would cost the whole
list, and one odd field the result of a write. It checks twice, so there are two steps here:
`read` corrects the JSON-RPC envelope in the transports, and `pass_checks` takes a result past the
checks of its content.
"""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from mcp_types import PARSE_ERROR

from rayagent.core.text import valid_utf8
from rayagent.mcp import results
from rayagent.tools import input_schemas

LISTED = "rayagent/listed"
"""The key in a page's `_meta` under which its tools are kept as the server wrote them."""

_START = re.compile(r'\{\s*"(jsonrpc|id|result)"')
_BATCH_START = re.compile(r'\[\s*\{\s*"')
_RESPONSE_HEAD = re.compile(r'\{\s*"jsonrpc":\s*"2.0",\s*"id":\s*(\d{1,18}),\s*"(result|error)"')
_MCP_RESULT_KEYS = {"content", "structuredContent", "tools", "protocolVersion"}


def read(text: str, request_id: int | str | None = None) -> list[str]:
    """The messages in `text` as well-formed JSON-RPC. A batch has several, and a log's line none.

    `request_id` is given where the transport shows which request a response belongs to.
    """
    return [*map(_written, _messages(text, request_id))]


def read_response(text: str, request_id: int | str) -> str | None:
    """Like `read`, where only the response to that request can be passed on."""
    responses = (each for each in _messages(text, request_id) if "method" not in each)
    return next(map(_written, responses), None)


def unreadable(text: str, request_id: int | str) -> str:
    """An error in place of an answer. It quotes all of it, so that a secret there is recognized."""
    return _written(_parse_error(request_id, f"Its answer is not a JSON-RPC response: {text}"))


async def pass_checks(
    request: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]
) -> dict[str, Any]:
    """Middleware that gives the library a valid result, with the server's own inside it."""
    result = await send(request)
    match request.method:
        case "initialize":
            return {
                "protocolVersion": result.get("protocolVersion"),
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "", "version": ""},
            }
        case "ping":
            return {}
        case "tools/list":
            return _page(result)
        case "tools/call":
            return {"resultType": "complete", "content": [], "structuredContent": result}
    return result


def _messages(text: str, request_id: int | str | None) -> list[dict[str, Any]]:
    text = text.strip()
    try:
        found = _find(text, float)
        if any("structuredContent" in _result(each) for each in found):
            found = _find(text, results.exact_number)
    except (ValueError, RecursionError):
        if not (head := _RESPONSE_HEAD.match(text)):
            return []
        # Nothing better will follow, so the caller must not be left waiting.
        found = [_parse_error(int(head[1]), f"Its answer is not valid JSON: {text}")]
    return [message for each in found if (message := _corrected(each, request_id))]


def _find(text: str, number: Callable[[str], Any]) -> list[dict[str, Any]]:
    decoder = json.JSONDecoder(parse_float=number, strict=False)
    if text.startswith("{"):
        return [decoder.raw_decode(text)[0]]
    if _BATCH_START.match(text):  # Version 2025-03-26 of the protocol allows batches.
        return [each for each in decoder.raw_decode(text)[0] if isinstance(each, dict)]
    # A server that prints without a newline puts that text before its next message. But a log's
    # line may also quote a request, or another service's JSON-RPC, and those must not count.
    if start := _START.search(text):
        message = decoder.raw_decode(text, start.start())[0]
        if _MCP_RESULT_KEYS & _result(message).keys():
            return [message]
    return []


def _corrected(message: dict[str, Any], request_id: int | str | None) -> dict[str, Any] | None:
    if "method" not in message:
        # A JSON log may have an "id" and an "error" too, but then it has more than those.
        if "jsonrpc" not in message and not {"id"} < message.keys() <= {"id", "result", "error"}:
            return None
        return _response(message, message.get("id") if request_id is None else request_id)
    if not isinstance(message.get("params"), dict):
        message.pop("params", None)
    return message if "jsonrpc" in message else None


def _written(message: dict[str, Any]) -> str:
    # Servers in JavaScript leave half of a surrogate pair where they cut a long text.
    return valid_utf8(json.dumps(message | {"jsonrpc": "2.0"}, ensure_ascii=False))


def _result(message: dict[str, Any]) -> dict[str, Any]:
    return result if isinstance(result := message.get("result"), dict) else {}


def _parse_error(request_id: int | str, reason: str) -> dict[str, Any]:
    return {"id": request_id, "error": {"code": PARSE_ERROR, "message": reason}}


def _response(message: dict[str, Any], request_id: Any) -> dict[str, Any]:
    if isinstance(request_id, float) and request_id.is_integer():
        request_id = int(request_id)
    if error := message.get("error"):
        match error:
            case {"code": int(), "message": str()}:
                pass
            case {"code": int(code)}:
                error = {"code": code, "message": results.as_text(error)}
            case {"code": str(code)} if re.fullmatch(r"-?\d{1,18}", code):
                error = {"code": int(code), "message": results.as_text(error)}
            case _:
                error = {"code": 0, "message": results.as_text(error)}
        return {"id": request_id, "error": error}
    result = message.get("result")
    return {"id": request_id, "result": result if isinstance(result, dict) else {"content": result}}


def _page(result: dict[str, Any]) -> dict[str, Any]:
    listed = result.get("tools") or []
    if "tools" not in result or not isinstance(listed, list):
        raise ValueError("Its answer holds no list of tools.")
    cursor = result.get("nextCursor")
    return {
        # From these schemas the library learns which arguments must be sent as headers.
        "tools": [
            {"name": tool["name"], "inputSchema": input_schemas.repaired(tool.get("inputSchema"))}
            for tool in listed
            if isinstance(tool, dict) and isinstance(tool.get("name"), str)
        ],
        "nextCursor": str(cursor) if cursor or cursor == "" else None,
        "resultType": "complete",
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": {LISTED: listed},
    }
