"""Sessions on a server, answering the handles as a runtime's own `Service` does."""

import json
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from tempfile import TemporaryFile
from typing import Any

from rayagent.client import routes, streams
from rayagent.client.connection import Connection
from rayagent.client.decoding import decode
from rayagent.client.failures import not_our_api
from rayagent.core import commands
from rayagent.core.api.events import AnyEvent
from rayagent.core.api.schemas import File, FileChange, Message, SessionStatus, Totals, TurnState
from rayagent.core.api.trajectories import Trajectory
from rayagent.core.commands import Address
from rayagent.core.images import Image
from rayagent.core.workspace import NewFile
from rayagent.errors import InvalidInput
from rayagent.models.model import Model
from rayagent.workspace import archives

_LONG_POLL = 20.0
"""Short enough that no proxy takes the silence for a dead request."""
_MISSING_OK = {"missing_ok": True}
"""A handle on a session that has had no input reads as empty."""


class Remote:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def with_model(self, agent: str, command: commands.Send, model: Model | str) -> commands.Send:
        if isinstance(model, Model) and model != Model(model.name):
            raise InvalidInput(
                "A server takes only the name of a model, and none of its settings. Pass a string.",
                code="model_not_allowed",
            )
        name = (model if isinstance(model, Model) else Model(model)).name
        return replace(command, model={"name": name})

    async def submit(self, address: Address, command: commands.Command) -> str:
        if isinstance(command, commands.Resume) and not command.secrets:
            return ""  # A server sweeps, so it resumes its sessions unasked.
        method, path, options = routes.request_for(address, command)
        answer = await self._ask(method, path, **options)
        return str(answer["id"]) if isinstance(command, commands.Send | commands.Schedule) else ""

    async def fork(
        self,
        source: Address,
        turn_id: str | None,
        target: Address,
        metadata: dict[str, Any],
        before: str | None,
    ) -> None:
        body = {"id": target.session, "turn": turn_id, "metadata": metadata}
        body |= {"before": before} if before else {}  # Release 0.1.0 refuses the field.
        await self._ask("POST", routes.of_session(source, "fork"), json=body)

    async def status(self, address: Address) -> SessionStatus:
        answer = await self._ask("GET", routes.of_session(address), params=_MISSING_OK)
        return decode(SessionStatus, answer)

    async def turn(self, address: Address, turn_id: str, wait: float = 0) -> TurnState:
        path, give_up_at = routes.of_session(address, "turns", turn_id), time.monotonic() + wait
        while True:
            left = max(0, give_up_at - time.monotonic())
            params = {"wait": True, "timeout": min(left, _LONG_POLL)} if left else {}
            max_wait = min(left, self._connection.max_wait) if wait else None
            state = decode(
                TurnState, await self._ask("GET", path, params=params, max_wait=max_wait)
            )
            if state.at_rest or time.monotonic() >= give_up_at:
                return state

    def events(self, address: Address, after: str | None, follow: bool) -> AsyncIterator[AnyEvent]:
        async def is_over(last: str | None) -> bool:
            return not follow and last is None

        path, query = routes.of_session(address, "events"), _MISSING_OK | {"follow": follow}
        return streams.resuming(self._connection, path, query, after, is_over)

    def turn_events(
        self, address: Address, turn_id: str, after: str | None
    ) -> AsyncIterator[AnyEvent]:
        at_rest = False

        async def is_over(last: str | None) -> bool:
            nonlocal at_rest
            # An empty response proves something only if the turn had come to rest before it.
            if last in ("turn.finished", "turn.waiting") or (at_rest and last is None):
                return True
            at_rest = (await self.turn(address, turn_id)).at_rest
            return False

        path = routes.of_session(address, "turns", turn_id, "events")
        return streams.resuming(self._connection, path, {}, after, is_over)

    async def messages(self, address: Address) -> tuple[list[Message], None]:
        found = self._listed(routes.of_session(address, "messages"), "messages", **_MISSING_OK)
        return [decode(Message, each) async for each in found], None

    async def image(self, address: Address, blob: str) -> Image:
        path = routes.of_session(address, "images", blob)
        return Image(await self._connection.request("GET", path))

    async def files(self, address: Address) -> list[File]:
        found = self._listed(routes.of_session(address, "files"), "files", **_MISSING_OK)
        return [decode(File, each) async for each in found]

    async def file(self, address: Address, path: str) -> bytes:
        return await self._connection.request("GET", routes.of_session(address, "files", path))

    async def folder(self, address: Address, prefix: str) -> AsyncIterator[tuple[str, NewFile]]:
        path, params = routes.of_session(address, "archive"), _MISSING_OK | {"folder": prefix}
        with TemporaryFile() as archive:
            await self._connection.download(path, archive, params=params)
            for each in archives.unpacked(archive):
                yield each

    async def trajectory(self, address: Address) -> Trajectory:
        path = routes.of_session(address, "trajectory")
        return decode(Trajectory, await self._ask("GET", path, params=_MISSING_OK))

    async def diff(self, address: Address, turn_id: str) -> list[FileChange]:
        found = self._listed(routes.of_session(address, "turns", turn_id, "diff"), "changes")
        return [decode(FileChange, each) async for each in found]

    async def agents(self) -> AsyncIterator[str]:
        async for agent in self._listed("/v1/agents", "agents"):
            yield agent["name"]

    async def sessions(self, agent: str, params: dict[str, Any]) -> AsyncIterator[SessionStatus]:
        async for status in self._listed(
            f"{routes.of_agent(agent)}/sessions", "sessions", **params
        ):
            yield decode(SessionStatus, status)

    async def count(self, agent: str, params: dict[str, Any]) -> int:
        answer = await self._ask("GET", f"{routes.of_agent(agent)}/session-count", params=params)
        return int(answer["count"])

    async def totals(self, agent: str, params: dict[str, Any]) -> list[Totals]:
        found = self._listed(f"{routes.of_agent(agent)}/totals", "totals", **params)
        return [decode(Totals, each) async for each in found]

    async def _listed(self, path: str, field: str, **params: Any) -> AsyncIterator[Any]:
        while True:
            page = await self._ask("GET", path, params=params)
            if field not in page:
                raise not_our_api(self._connection.url, f"no {field}")
            for item in page[field]:
                yield item
            if not page.get("next"):
                return
            params["after"] = page["next"]

    async def _ask(self, method: str, path: str, **options: Any) -> Any:
        body = await self._connection.request(method, path, **options)
        try:
            return json.loads(body or "{}")
        except ValueError:
            raise not_our_api(self._connection.url, "something other than JSON") from None
