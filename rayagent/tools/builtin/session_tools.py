"""Tools that work on their own session: its files, its timers and its agent."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Unpack

from rayagent.core.limits import Limits
from rayagent.core.milestones import Milestone
from rayagent.core.state import State
from rayagent.errors import InvalidInput, NotFound
from rayagent.tools.definition import Tool
from rayagent.tools.options import ToolOptions


class SessionTool(Tool[..., Awaitable[str]]):
    """Runs beside the journal, with a `SessionToolContext` as `ctx.state`."""

    runs_on = "session"


def session_tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[..., Any]], SessionTool]:
    return partial(SessionTool, **options)


class SessionToolContext:
    """What a tool sees of the session, and the changes that it wants stored with its result."""

    def __init__(
        self,
        state: State,
        limits: Limits,
        now: float,
        blob: Callable[[str], Awaitable[bytes | None]],
    ) -> None:
        self.state, self.limits, self.now, self._blob = state, limits, now, blob
        self.files, self.timers = dict(state.files), dict(state.timers)
        self.changes: list[Milestone] = []
        self.blobs: dict[str, bytes] = {}

    @property
    def is_out_of_date(self) -> bool:
        is_current = (self.files, self.timers) == (self.state.files, self.state.timers)
        return bool(self.changes) and not is_current

    async def read(self, path: str) -> bytes:
        file = self.files.get(path)
        if file is None or file.kind == "folder" or (data := await self._blob(file.blob)) is None:
            raise self.no_file()
        if file.kind == "link":
            raise InvalidInput(f"That is a symbolic link to {data.decode(errors='replace')!r}.")
        return data

    def no_file(self) -> NotFound:
        latest = ", ".join(list(self.files)[-20:]) or "none"
        return NotFound(f"There is no such file. The latest are: {latest}.")
