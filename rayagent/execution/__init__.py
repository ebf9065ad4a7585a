"""Making model calls and tool calls, in any process. Nothing here knows a session's state."""
