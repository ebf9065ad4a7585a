"""One turn from a script, without async."""

import asyncio
import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from secrets import token_hex
from typing import Any

from rayagent.agent import Agent
from rayagent.core.api.inputs import Input
from rayagent.core.api.schemas import TurnState
from rayagent.core.limits import Limits
from rayagent.models.model import Model
from rayagent.queued_turns import wait_unless_held_up
from rayagent.runtime import Runtime
from rayagent.session.scaling import Scaling

ONE_SHOT = Scaling(spare_actors=0)


def run(
    agent: Agent,
    input: Input,
    *,
    session: str | None = None,
    store: str | os.PathLike[str] | None = None,
    local: bool = False,
    request_id: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    context: Mapping[str, object] | None = None,
    model: Model | str | None = None,
    limits: Limits | None = None,
    secrets: Mapping[str, str] | None = None,
    tenant: str | None = None,
) -> TurnState:
    """Run one turn until it ends or waits for a person. Ctrl-C cancels it.

    It starts a new session unless one is named, and resumes no other. The other arguments are
    those of `Runtime`, `Runtime.session` and `Session.send`.
    """
    runtime = Runtime(agent, store=store, scaling=ONE_SHOT, local=local, sweep=False)
    interrupted: Future[None] = Future()
    outcome: Future[TurnState] = Future()

    async def converse() -> TurnState:
        async with runtime:
            conversation = runtime.session(
                agent, token_hex(8) if session is None else session, tenant=tenant
            )
            if interrupted.done():
                raise KeyboardInterrupt
            turn = await conversation.send(
                input,
                request_id=request_id,
                metadata=metadata,
                context=context,
                model=model,
                limits=limits,
                secrets=secrets,
            )
            waiting = asyncio.ensure_future(wait_unless_held_up(conversation, turn))
            either: list[asyncio.Future[Any]] = [waiting, asyncio.wrap_future(interrupted)]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if interrupted.done():
                await turn.cancel()
            return await waiting

    def work() -> None:
        try:
            outcome.set_result(asyncio.run(converse()))
        except BaseException as error:
            outcome.set_exception(error)

    # On a thread of its own, because the caller's may be running a loop, as a notebook's is.
    threading.Thread(target=work, name="rayagent.run", daemon=True).start()
    try:
        return outcome.result()
    except KeyboardInterrupt:
        interrupted.set_result(None)
        outcome.exception()  # Until the cancel is stored, or a second Ctrl-C.
        raise
