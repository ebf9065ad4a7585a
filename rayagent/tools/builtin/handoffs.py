"""The tool by which a model hands its conversation to another agent."""

import re

from rayagent.core.digests import digest
from rayagent.core.rules import handoffs
from rayagent.tools.builtin.session_tools import SessionTool, SessionToolContext
from rayagent.tools.context import ToolContext


class HandoffTool(SessionTool):
    def __init__(self, agent: str, description: str) -> None:
        async def transfer(ctx: ToolContext) -> str:
            session: SessionToolContext = ctx.state
            session.changes.append(handoffs.hand_off(session.state, session.limits, agent))
            return f"The conversation is now with {agent}, who goes on from here."

        spelled = re.sub(r"[^A-Za-z0-9_-]", "_", agent)
        if not agent.isascii() or len(spelled) > 52:  # Too little of it would be left.
            spelled = f"{spelled[:40].strip('_')}_{digest(agent)[:6]}".lstrip("_")
        super().__init__(
            transfer,
            name=f"transfer_to_{spelled}",
            description=f"Hand the conversation over to {agent}. {description}".strip(),
            effect="read",
            parallel=False,
        )
