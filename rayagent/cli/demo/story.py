"""The demo, step by step."""

import os
import signal
from contextlib import AsyncExitStack
from pathlib import Path

from rayagent.agent import Agent
from rayagent.cli.demo.shop import Bank, look_up_order, refund
from rayagent.cli.display import Display
from rayagent.cli.terminal import out, progress
from rayagent.core.api import events
from rayagent.core.text import inert
from rayagent.errors import RayAgentError
from rayagent.handles import Session
from rayagent.runtime import Runtime
from rayagent.session.scaling import Scaling
from rayagent.testing import Request, ScriptedModel, Step, call, say

_REQUEST = "My order 7 arrived broken. Please refund it."
_INSTRUCTIONS = "You work at a shop's support desk. Look the order up, then refund it in full."
_WORD_SECONDS = 0.03


async def tell(folder: Path, model: str | None) -> None:
    async with AsyncExitStack() as stack:
        scripted = stack.enter_context(ScriptedModel(respond=_next_line))
        agent = Agent(
            "shop",
            model=model or scripted.model(),
            instructions=_INSTRUCTIONS,
            tools=[look_up_order, refund],
        )
        runtime = Runtime(agent, store=folder / "store", scaling=Scaling(spare_actors=1))
        _say(
            f"The model is {model}."
            if model
            else "The model is scripted; --model swaps in a real one. All else is real."
        )
        with progress("Starting Ray…"):
            await stack.enter_async_context(runtime)
        await _refund_through_a_crash(runtime.session(agent, "demo"), Bank(folder))


async def _refund_through_a_crash(session: Session, bank: Bank) -> None:
    out.print(f"\n> {_REQUEST}")
    turn = await session.send(_REQUEST, metadata={"bank": str(bank.folder)})
    display, killed = Display(), None
    async for event in turn.events():
        display.show(event)
        if isinstance(event, events.ToolProgress) and bank.payments() and not killed:
            killed = await _actor_pid(session)
            os.kill(killed, signal.SIGKILL)
            _say(f"\nSent SIGKILL to the session's actor, process {killed}, mid-refund.")
        elif isinstance(event, events.SessionRecovered):
            _say(f"Process {await _actor_pid(session)} has the session now.\n")
            bank.confirm()

    state, payments = await turn.wait(), bank.payments()
    if state.status != "completed":
        raise RayAgentError(
            f"The demo failed: {state.error.message if state.error else state.status}"
        )
    if len(payments) != 1:
        raise RayAgentError(f"The demo failed: the ledger holds {len(payments)} refunds, not 1.")
    if not killed:
        raise RayAgentError("The demo failed: the refund ended before its actor could be killed.")
    _say(f"\nThe turn finished. Refunds in the bank's own ledger: 1 ({payments[0]}).")


async def _actor_pid(session: Session) -> int:
    actor = (await session.status()).actor
    assert actor
    return actor.pid


def _next_line(request: Request) -> Step:
    """Chosen by the history, so that a request which is sent again gets the same answer."""
    match [message["content"] for message in request.messages if message["role"] == "tool"]:
        case []:
            return say("Let me look.", call("look_up_order", order_id=7), delay=_WORD_SECONDS)
        case [_]:
            paying = call("refund", order_id=7, cents=4200)
            return say("A broken teapot: I'll refund it in full.", paying, delay=_WORD_SECONDS)
        case results:
            return say(f"Sorry about the teapot. {results[-1]}", delay=_WORD_SECONDS)


def _say(text: str) -> None:
    out.print(inert(text), style="bold")
