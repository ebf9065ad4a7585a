"""A tool that an MCP server runs."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from rayagent.core.digests import digest
from rayagent.core.results import ToolResult
from rayagent.errors import ConfigError
from rayagent.mcp import bridge, results
from rayagent.mcp.server import Server, Unreachable
from rayagent.tools.context import ToolContext
from rayagent.tools.from_schema import SchemaTool
from rayagent.tools.options import ToolOptions
from rayagent.tools.repairs import Schema


class MCPTool(SchemaTool):
    """Plain data, so equal definitions pickle alike. Its connection belongs to the process."""

    def __init__(
        self,
        server: Server,
        remote_name: str,
        schema: Schema,
        signed_schema: Schema,
        **options: Unpack[ToolOptions],
    ) -> None:
        self.server = server
        self.remote_name = remote_name
        super().__init__(_runs_elsewhere, schema, **options)
        signature = digest(remote_name, signed_schema, self.effect)[:16]
        self.spec = replace(self.spec, signature=signature)

    async def run_remotely(
        self, arguments: dict[str, Any], context: ToolContext, begin: Callable[[], Awaitable[bool]]
    ) -> ToolResult | None:
        # Connecting comes before `begin`, so a crash or a cancel in it has a known outcome.
        try:
            connection = await asyncio.wrap_future(bridge.submit(bridge.connect(self.server)))
        except (Unreachable, ConfigError) as error:
            return ToolResult(f"The tool did not run. {error}", "error")
        if not await begin():
            return None
        call = connection.call(
            self.remote_name,
            arguments,
            key=context.idempotency_key,
            report=context.progress,
            convert=partial(results.convert, self.server, trim=self.trim, failures=self.failures),
        )
        return await asyncio.wrap_future(bridge.submit(call))

    def _mistakes(self) -> Iterator[str]:
        yield from super()._mistakes()
        if self.client or self.setup:
            yield "client= and setup= have no use with a tool that an MCP server runs."


async def _runs_elsewhere() -> None:
    raise ConfigError("An MCP tool is not a Python function. Give it to an Agent.")
