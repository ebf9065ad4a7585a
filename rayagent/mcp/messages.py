"""Reading what a server sends, also where it strays from the protocol.

The `mcp` package checks each message strictly and as a whole. One odd tool would cost the whole
list, and one odd field the only news of a write. It checks twice, so there are two steps here:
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
_RESPONSE_HEAD = re.compile(r'\{\s*"jsonrpc":\s*"2.0",\s*"id":\s*(\d{1,18}),\s*"(result|error)"')
_MCP_RESULT_KEYS = {"content", "structuredContent", "tools", "protocolVersion"}


def read(text: str, request_id: int | str | None = None) -> str | None:
    """The message in `text` as well-formed JSON-RPC, or None if the text is only a log's.

    `request_id` is given where the transport shows which request a response belongs to.
    """
    text = text.strip()
    try:
        message = _find(text, float)
        if isinstance(result := message.get("result"), dict) and "structuredContent" in result:
            message = _find(text, results.exact_number)
    except (ValueError, RecursionError):
        if not (head := _RESPONSE_HEAD.match(text)):
            return None
        # Nothing better will follow, so the caller must not be left waiting.
        error = {"code": PARSE_ERROR, "message": f"Its answer is not valid JSON: {text}"}
        message = {"id": int(head[1]), "error": error}
    if "method" not in message:
        # A JSON log may have an "id" and an "error" too, but then it has more than those.
        if "jsonrpc" not in message and not {"id"} < message.keys() <= {"id", "result", "error"}:
            return None
        message = _response(message, message.get("id") if request_id is None else request_id)
    elif "jsonrpc" not in message:
        return None
    elif not isinstance(message.get("params"), dict):
        message.pop("params", None)
    # Servers in JavaScript leave half of a surrogate pair where they cut a long text.
    return valid_utf8(json.dumps(message | {"jsonrpc": "2.0"}, ensure_ascii=False))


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


def _find(text: str, number: Callable[[str], Any]) -> dict[str, Any]:
    decoder = json.JSONDecoder(parse_float=number, strict=False)
    if text.startswith("{"):
        return dict(decoder.raw_decode(text)[0])
    # A server that prints without a newline puts that text before its next message. But a log's
    # line may also quote a request, or another service's JSON-RPC, and those must not count.
    if start := _START.search(text):
        message = dict(decoder.raw_decode(text, start.start())[0])
        if isinstance(result := message.get("result"), dict) and _MCP_RESULT_KEYS & result.keys():
            return message
    raise ValueError("no message")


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
        "nextCursor": str(cursor) if cursor else None,
        "resultType": "complete",
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": {LISTED: listed},
    }
