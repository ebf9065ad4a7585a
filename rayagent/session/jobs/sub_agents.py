"""Jobs that reach another session: a sub-agent, or the parent of one."""

import logging

from rayagent.agent import AgentTool
from rayagent.core import milestones as m
from rayagent.core.commands import Delete
from rayagent.core.messages import Outcome
from rayagent.core.results import ToolResult
from rayagent.core.rules import sub_agents
from rayagent.core.state import CallState
from rayagent.errors import Conflict, JournalError
from rayagent.session.jobs import steps
from rayagent.session.jobs.context import JobContext

logger = logging.getLogger(__name__)

_OUTCOMES: dict[str, Outcome] = {"completed": "ok", "failed": "error", "cancelled": "cancelled"}


async def run(session: JobContext, call: CallState, stopping: bool) -> None:
    """Runs twice for a call: to send the child off, and to take its answer."""
    tool = session.resolved.tools.get(call.tool)
    if call.child and (ending := call.child.ending):
        answered = ending.status == "completed"
        result = ToolResult(ending.text, "ok" if answered else "error", structured=ending.typed)
        shown = await steps.reviewed(session, call, result, stopping)
        steps.end(session, call, _OUTCOMES[ending.status], shown)
    elif await steps.is_let_through(session, call):
        assert isinstance(tool, AgentTool)
        child = sub_agents.child_address(session.state, call, tool.agent.name)
        limits = sub_agents.share_of_budgets(session.rule_context, tool.agent.limits)
        await steps.begin(session, call, child=child, limits=limits, gives_files=tool.files)


async def deliver(session: JobContext, call_id: str, number: int) -> None:
    address, message = sub_agents.next_message(session.state, call_id)
    delivered = m.MessageDelivered(call_id, number)
    if names := sub_agents.blobs_to_copy(session.state, call_id):
        await session.copy_blobs(address, names)
    try:
        await session.post(address, message)
    except (Conflict, JournalError) as refusal:
        if not call_id:
            raise  # The report stays owed, for when the parent's journal has been restored.
        given_up = sub_agents.no_answer(call_id, refusal.message)
        session.record([delivered, *sub_agents.take_report(session.state, given_up)])
    else:
        session.record([delivered])


async def erase(session: JobContext, origin: int) -> None:
    """Finish a deletion: first for the children, whom only the tombstone still names."""
    assert session.state.deletion
    for child in session.state.deletion.children:
        try:
            await session.post(child, Delete(by_parent=True))
        except JournalError as error:
            logger.warning("The %s is not deleted with its parent. %s", child, error)
    await session.erase(origin)
    session.record([m.SessionScrubbed()])
