"""Following a session's turns from the main thread, where Ctrl-C cancels them."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from typing import Any

from rayagent.cli.display import Display
from rayagent.cli.runtime_thread import RuntimeThread
from rayagent.core.api.inputs import Input
from rayagent.core.api.schemas import Pending, SessionStatus, TurnState
from rayagent.errors import Unavailable
from rayagent.handles import Session, Turn
from rayagent.queued_turns import wait_unless_held_up

Answer = Callable[[Pending], None]
"""Answers a waiting call, or raises KeyboardInterrupt to have its turn cancelled."""


class Conversation:
    """Each method returns when a turn ends, or waits for a person whom `answer` cannot ask."""

    def __init__(
        self,
        thread: RuntimeThread,
        session: Session,
        *,
        answer: Answer | None = None,
        quiet: bool = False,
    ) -> None:
        self._thread, self._session = thread, session
        self._answer, self._quiet = answer, quiet

    def send(self, input: Input, model: str | None = None) -> TurnState:
        return self._follow(self._session.send(input, model=model))

    def catch_up(self, status: SessionStatus) -> Iterator[TurnState]:
        """Show the turns that were unfinished, and take them over if whoever ran them has gone."""
        for unfinished in filter(None, [status.turn, *status.queue]):
            waking = self._thread.start(self._wake())
            try:
                state = self._follow(self._turn(unfinished.id))
            finally:
                waking.cancel()
            yield state
            if state.status == "waiting":
                return

    async def _turn(self, id: str) -> Turn:
        return self._session.turn(id)

    async def _wake(self) -> None:
        while True:
            with suppress(Unavailable):  # Another runtime has the session, for now.
                return await self._session.resume()
            await asyncio.sleep(1)

    def _follow(self, beginning: Coroutine[Any, Any, Turn]) -> TurnState:
        thread, viewer = self._thread, _Viewer(self._session, self._quiet)
        begun = thread.start(beginning)
        try:
            while True:
                state = viewer.watch(thread, begun.result())
                if state.status != "waiting" or self._answer is None:
                    return state
                self._answer(state.pending[0])
        except KeyboardInterrupt:
            # An input that was on its way may be stored by now, so wait to learn its turn.
            thread.wait(begun.result().cancel())
            return viewer.watch(thread, begun.result())


class _Viewer:
    """Shows one turn, going on from where it last stopped."""

    def __init__(self, session: Session, quiet: bool) -> None:
        self._session = session
        self._display = None if quiet else Display()
        self._cursor: str | None = None

    def watch(self, thread: RuntimeThread, turn: Turn) -> TurnState:
        showing = thread.start(self._show(turn))
        try:
            state = thread.wait(wait_unless_held_up(self._session, turn))
            showing.result()
            return state
        finally:
            showing.cancel()

    async def _show(self, turn: Turn) -> None:
        if self._display:
            async for event in turn.events(self._cursor):
                self._cursor = event.cursor
                self._display.show(event)
