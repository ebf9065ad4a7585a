"""A real MCP server, whose tools write to a ledger that the product knows nothing of.

    python shop.py FOLDER [PORT]

Files in the folder steer it. With `legacy` it speaks only the protocol with sessions, and with
`status` it answers every HTTP call of a tool with the status in that file. With `token` it accepts
only that bearer token, and `next-token` takes its place just as a call of a tool arrives.
"""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Annotated

import mcp_types as types
import uvicorn
from mcp import MCPError
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field
from starlette.responses import Response

FOLDER = Path(sys.argv[1])
PAGE = 3


class Shop(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        tools = (await super()._handle_list_tools(ctx, params)).tools
        start = int(params.cursor) if params and params.cursor else 0
        more = str(start + PAGE) if start + PAGE < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + PAGE], next_cursor=more)


class Order(BaseModel):
    id: int
    state: str


shop = Shop("shop", log_level="CRITICAL")


def note(what, key, **more):
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write(json.dumps({"what": what, "key": key, "pid": os.getpid(), **more}) + "\n")


@shop.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def order(order_id: Annotated[int, Field(gt=0)]) -> Order:
    """Look an order up."""
    note("order", order_id)
    return Order(id=order_id, state="paid")


@shop.tool()
async def refund(ctx: Context, key: str, gate: str = "") -> str:
    """Refund an order."""
    meta, version = ctx.request_context.meta, ctx.request_context.protocol_version
    note("refund", key, idempotency_key=meta["rayagent/idempotency_key"], version=version)
    await ctx.report_progress(1, 2, "sent to the bank")
    try:
        while gate and not (FOLDER / f"gate-{gate}").exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        note("cancelled", key)
        raise
    return f"receipt for {key}"


@shop.tool(name="stock.set", annotations=types.ToolAnnotations(idempotent_hint=True))
def set_stock(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return f"set in {region}"


@shop.tool(structured_output=False)
def photo():
    return ["The parcel:", Image(data=b"\x89PNG" + bytes(2 << 20), format="png")]


@shop.tool()
def fail(message: str, code: int = 0) -> str:
    raise MCPError(code, message) if code else ToolError(message)


@shop.tool()
async def leak(ctx: Context) -> str:
    secret = os.environ.get("SHOP_TOKEN") or ctx.headers["authorization"].split()[1]
    print(f"checking {secret}", file=sys.stderr, flush=True)
    await ctx.report_progress(1, None, f"checking {secret}")
    raise ToolError(f"{secret} has expired")


@shop.tool()
async def freeze() -> str:
    """Notices neither the end of its input nor a polite signal."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    note("freeze", "")
    time.sleep(120)


def behind_a_gateway(app):
    async def gateway(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        method, token = headers.get(b"mcp-method"), FOLDER / "token"
        if method == b"tools/call" and (FOLDER / "next-token").exists():
            (FOLDER / "next-token").replace(token)
        if token.exists() and headers.get(b"authorization") != b"Bearer " + token.read_bytes():
            note("refused", (method or b"").decode())
            await Response(status_code=401)(scope, receive, send)
        elif method == b"server/discover" and (FOLDER / "legacy").exists():
            await Response(status_code=400)(scope, receive, send)
        elif method == b"tools/call" and (FOLDER / "status").exists():
            note("gateway", "")
            await Response(status_code=int((FOLDER / "status").read_text()))(scope, receive, send)
        else:
            await app(scope, receive, send)

    return gateway


if sys.argv[2:]:
    app = behind_a_gateway(shop.streamable_http_app())
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[2]), log_level="critical")
else:
    shop.run()
