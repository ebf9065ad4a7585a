"""Tools from MCP servers.

The `mcp` package takes seconds to import, and every session actor loads this one. So only the
modules that talk to a server import it, and `bridge` loads those on first use.
"""

from rayagent.mcp.bridge import disconnect
from rayagent.mcp.toolset import mcp_tools

__all__ = ["disconnect", "mcp_tools"]
