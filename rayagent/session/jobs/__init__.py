"""What a driver has running. A job ends by recording a milestone, unless it is cancelled."""

from typing import TYPE_CHECKING, assert_never

from rayagent.core.rules import turns
from rayagent.session.jobs import models, scripts, session_tools, sub_agents, workers

if TYPE_CHECKING:
    from rayagent.session.driver import Driver


async def do(driver: "Driver", job: turns.Job) -> None:
    match job:
        case turns.LookUp():
            await models.look_up(driver, job.model)
        case turns.Ask():
            await models.ask(driver)
        case turns.Run():
            await _run(driver, job)
        case turns.Deliver():
            await sub_agents.deliver(driver, job.call, job.number)
        case turns.Scrub():
            await sub_agents.scrub(driver, job.origin)
        case _:
            assert_never(job)


async def _run(driver: "Driver", job: turns.Run) -> None:
    call, turn = driver.state.call(job.call), driver.state.turn
    # Our claim comes first. Until it is stored, a ticket may still be its old owner's to use, and
    # a hook or tool that took the last process down could do so again without being counted.
    if call.ticket or call.crashes or (turn and turn.crashes):
        await driver.stored()
    match call.check.runs_on:
        case "session":
            await session_tools.run(driver, call)
        case "script":
            await scripts.run(driver, call)
        case "agent":
            await sub_agents.run(driver, call, job.cancel)
        case _:
            await workers.run(driver, call, job.cancel)
