"""Jobs that reach another session: a sub-agent, or the parent of one."""

import logging
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from rayagent.agent import AgentTool
from rayagent.core import milestones as m
from rayagent.core.commands import Address, Command, Delete, Resume
from rayagent.core.messages import Outcome
from rayagent.core.results import ToolResult
from rayagent.core.rules import sub_agents
from rayagent.core.state import CallState
from rayagent.errors import Conflict, JournalError, RayAgentError
from rayagent.session.jobs import steps
from rayagent.storage.retrying import persist

if TYPE_CHECKING:
    from rayagent.session.driver import Driver

logger = logging.getLogger(__name__)

_OUTCOMES: dict[str, Outcome] = {"completed": "ok", "failed": "error", "cancelled": "cancelled"}


async def run(driver: "Driver", call: CallState, stopping: bool) -> None:
    """Runs twice for a call: to send the child off, and to take its answer."""
    tool = driver.resolved.tools.get(call.tool)
    if call.child and (ending := call.child.ending):
        answered = ending.status == "completed"
        result = ToolResult(ending.text, "ok" if answered else "error", structured=ending.typed)
        shown = await steps.reviewed(driver, call, result, stopping)
        steps.end(driver, call, _OUTCOMES[ending.status], shown)
    elif await steps.is_let_through(driver, call):
        assert isinstance(tool, AgentTool)
        child = sub_agents.child_address(driver.state, call, tool.agent.name)
        limits = sub_agents.share_of_budgets(driver.rule_context, tool.agent.limits)
        steps.begin(driver, call, child=child, limits=limits)


async def deliver(driver: "Driver", call_id: str, number: int) -> None:
    address, message = sub_agents.next_message(driver.state, call_id)
    delivered = m.MessageDelivered(call_id, number)
    try:
        await _post(driver, address, message)
    except (Conflict, JournalError) as refusal:
        if not call_id:
            raise  # The report stays owed, for when the parent's journal has been restored.
        given_up = sub_agents.no_answer(call_id, refusal.message)
        driver.record([delivered, *sub_agents.take_report(driver.state, given_up)])
    else:
        driver.record([delivered])


async def scrub(driver: "Driver", origin: int) -> None:
    """Finish a deletion: first for the children, whom only the tombstone still names."""
    assert driver.state.deletion
    for child in driver.state.deletion.children:
        try:
            await _post(driver, child, Delete(by_parent=True))
        except JournalError as error:
            logger.warning("The %s is not deleted with its parent. %s", child, error)
    await driver.stored()
    await driver.journal.scrub(origin)
    driver.record([m.SessionScrubbed()])


async def resume_children(driver: "Driver") -> None:
    """A runtime that does not sweep would otherwise wait for ever on an interrupted child."""
    calls = driver.state.turn.open_calls if driver.state.turn else []
    for child in [call.child for call in calls if call.child and call.is_with_child]:
        with suppress(RayAgentError):
            await driver.world.post(child.address, Resume())


async def _post(driver: "Driver", address: Address, message: Command) -> None:
    await driver.stored()  # A message may only tell of what is already stored.
    await persist(partial(driver.world.post, address, message))
