"""What a driver has running. A job ends by recording a milestone, unless it is cancelled."""

from typing import assert_never

from rayagent.core.rules import turns
from rayagent.session.jobs import guards, models, scripts, session_tools, sub_agents, workers
from rayagent.session.jobs.context import JobContext


async def do(session: JobContext, job: turns.Job) -> None:
    match job:
        case turns.LookUp():
            await models.look_up(session, job.model)
        case turns.CheckInput():
            await guards.check_input(session, job.input)
        case turns.Instruct():
            await guards.instruct(session)
        case turns.Ask():
            await models.ask(session)
        case turns.Run():
            await _run(session, job)
        case turns.Deliver():
            await sub_agents.deliver(session, job.call, job.number)
        case turns.Erase():
            await sub_agents.erase(session, job.origin)
        case _:
            assert_never(job)


async def _run(session: JobContext, job: turns.Run) -> None:
    call = session.state.call(job.call)
    match call.check.runs_on:
        case "session":
            await session_tools.run(session, call)
        case "script":
            await scripts.run(session, call)
        case "agent":
            await sub_agents.run(session, call, job.cancel)
        case _:
            await workers.run(session, call, job.cancel)
