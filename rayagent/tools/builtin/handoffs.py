"""The tool by which a model hands its conversation to another agent."""

from rayagent.core.rules import handoffs
from rayagent.tools.builtin.session_tools import SessionTool, SessionToolContext
from rayagent.tools.context import ToolContext
from rayagent.tools.definition import as_end_of_a_name


class HandoffTool(SessionTool):
    def __init__(self, agent: str, description: str) -> None:
        async def transfer(ctx: ToolContext) -> str:
            session: SessionToolContext = ctx.state
            session.changes.append(handoffs.hand_off(session.state, session.limits, agent))
            return f"The conversation is now with {agent}, who goes on from here."

        super().__init__(
            transfer,
            name=f"transfer_to_{as_end_of_a_name(agent)}",
            description=f"Hand the conversation over to {agent}. {description}".strip(),
            effect="read",
            parallel=False,
        )
