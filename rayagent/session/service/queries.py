"""Reading sessions: from the host where one is awake, and from the store where not."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing, suppress
from functools import partial
from typing import TypeVar

from rayagent.concurrency import SharedCalls, for_each
from rayagent.core import milestones as m
from rayagent.core.api import events, views
from rayagent.core.api.events import AnyEvent
from rayagent.core.api.schemas import File, FileChange, Message, SessionStatus, TurnState
from rayagent.core.api.trajectories import Trajectory
from rayagent.core.commands import Address
from rayagent.core.images import Image
from rayagent.core.state import State
from rayagent.core.workspace import NewFile
from rayagent.errors import InvalidInput, NotFound, Unavailable
from rayagent.session.feed import PAGE_TEXT, Cursor, Live, Page, text_size
from rayagent.session.interfaces import Hosting
from rayagent.session.service import trajectories
from rayagent.session.service.history import find_input, read_messages, since_opening
from rayagent.storage.journal import Journal
from rayagent.storage.layout import session_prefix
from rayagent.storage.store import Store
from rayagent.workspace import diffs, transfers

T = TypeVar("T")

_BLOB = re.compile(r"[0-9]{1,12}-[0-9a-f]{1,64}")
_LONG_POLL = 5.0
_STORE_POLL = 1.0
"""How often a reader looks for what another runtime may have added."""


class Queries:
    def __init__(self, store: Store, hosting: Hosting) -> None:
        self.store, self.hosting = store, hosting
        self._watches = SharedCalls[Page]()
        self._pauses, self._turn_reads = SharedCalls[object](), SharedCalls[TurnState]()

    async def status(self, address: Address) -> SessionStatus:
        if status := await self._ask_host(self.hosting.status(address)):
            return status
        return views.session_status(await self.stored_state(address), address)

    async def turn(self, address: Address, turn_id: str, wait: float = 0) -> TurnState:
        """The turn's state once it is at rest, or as it is after `wait` seconds."""
        loop = asyncio.get_running_loop()
        give_up_at, pause = loop.time() + wait, None
        while True:
            left = max(0, give_up_at - loop.time())
            try:
                asked = self.hosting.turn(address, turn_id, min(left, _LONG_POLL))
                live = await self._ask_host(asked)
                # Those who sat out the same pause share a read, since it begins after they asked.
                read = partial(self._stored_turn, address, turn_id)
                turn = live or await self._turn_reads.call((turn_id, pause or object()), read)
            except Unavailable:
                if loop.time() >= give_up_at:
                    raise
                await asyncio.sleep(_STORE_POLL)
                continue
            if turn.at_rest or loop.time() >= give_up_at:
                return turn
            pause = None if live else await self._pause(address, left)

    async def events(
        self, address: Address, after: str | None, follow: bool
    ) -> AsyncIterator[AnyEvent]:
        cursor, wait = Cursor.parse(after) if after else Cursor(), 0.0
        page = Page()
        while (page := await self._page(address, cursor, wait, page, follow)) or follow:
            wait = _LONG_POLL if follow else 0
            for cursor, item in page:
                if event := _event(cursor, item):
                    yield event

    async def turn_events(
        self, address: Address, turn_id: str, after: str | None
    ) -> AsyncIterator[AnyEvent]:
        """One turn's events, until it ends or waits for a person."""
        start = m.Position.of_turn(turn_id)
        if start is None:
            raise _no_turn(address, turn_id)
        cursor = Cursor.parse(after) if after else Cursor(start.previous())
        state = await self.turn(address, turn_id)
        followed, at_rest = {turn_id, state.steered_into}, state.at_rest
        page = Page()
        # Once it is at rest, all that is left is to catch up.
        while (
            page := await self._page(address, cursor, 0 if at_rest else _LONG_POLL, page)
        ) or not at_rest:
            for cursor, item in page:
                event = _event(cursor, item)
                if isinstance(event, events.SessionDeleted):
                    raise _no_turn(address, turn_id)
                if isinstance(event, events.InputReceived) and event.input_id == turn_id:
                    followed.add(event.turn_id)
                if event and event.turn_id in followed:
                    yield event
                    if isinstance(event, events.TurnFinished):
                        return
                    if event.type in ("turn.waiting", "input.received"):
                        at_rest = (await self.turn(address, turn_id)).at_rest

    async def messages(
        self, address: Address, after: str | None = None, limit: int | None = None
    ) -> tuple[list[Message], str | None]:
        start = Cursor.parse(after).position if after else m.Position()
        messages, onward = await read_messages(self._journal(address), start, limit)
        return messages, onward and str(Cursor(onward))

    async def stored_state(self, address: Address) -> State:
        return (await self._journal(address).load()).state

    async def image(self, address: Address, blob: str) -> Image:
        data = await self._journal(address).blob(blob) if _BLOB.fullmatch(blob) else None
        with suppress(InvalidInput):
            return Image(data or b"")
        raise NotFound(f"The {address} has no image {blob[:80]!r}.")

    async def files(self, address: Address) -> list[File]:
        files = sorted((await self.stored_state(address)).files.items())
        return [File(path=path, size=each.size, kind=each.kind) for path, each in files]

    async def file(self, address: Address, path: str) -> bytes:
        journal = self._journal(address)
        missing = None
        # A blob can be removed between the two reads, if the file is replaced just then.
        while (file := (await journal.load()).state.files.get(path)) and file != missing:
            if (data := await journal.blob(file.blob) if file.blob else b"") is not None:
                return data
            missing = file
        raise NotFound(f"The {address} has no file {path[:200]!r}.")

    async def folder(self, address: Address, prefix: str) -> AsyncIterator[tuple[str, NewFile]]:
        journal, contents = self._journal(address), {}
        files = sorted((await journal.load()).state.files.items())
        inside = [each for path, each in files if path.startswith(prefix)]
        if prefix and not inside and prefix[:-1] not in (p for p, e in files if e.kind == "folder"):
            raise NotFound(f"The {address} has no folder {prefix[:200]!r}.")

        async def fetch(file: m.FileWritten) -> None:
            data = await journal.blob(file.blob) if file.blob else b""
            contents[file.path] = await self.file(address, file.path) if data is None else data

        for group in transfers.groups(inside, lambda each: each.size):
            await for_each(group, fetch)
            for each in group:
                yield each.path.removeprefix(prefix), NewFile(contents.pop(each.path), each.kind)

    async def diff(self, address: Address, turn_id: str) -> list[FileChange]:
        journal = self._journal(address)
        if await find_input(journal, turn_id) is None:
            raise _no_turn(address, turn_id)
        return await diffs.of_turn(await since_opening(journal), turn_id, journal.blob)

    async def trajectory(self, address: Address) -> Trajectory:
        return await trajectories.read(self._journal(address))

    async def _stored_turn(self, address: Address, turn_id: str) -> TurnState:
        journal = self._journal(address)
        if (accepted := await find_input(journal, turn_id)) is None:
            raise _no_turn(address, turn_id)
        position, followed = accepted.position, turn_id
        while True:
            async for page in journal.pages(position):
                followed, ended = views.trace_turn(page, followed)
                if ended:
                    return views.seen_from(turn_id, ended)
                position = page[-1].position if page else position
            state = (await journal.load()).state
            if state.origin > accepted.position.entry:
                raise _no_turn(address, turn_id)
            # Otherwise it moved on between the two reads.
            if turn := views.open_turn(state, followed):
                return views.seen_from(turn_id, turn)

    async def _page(
        self,
        address: Address,
        cursor: Cursor,
        wait: float,
        last: Page,
        waits_out_outage: bool = True,
    ) -> Page:
        # Entries tell their size only once they are read, so go by the last page.
        is_large = sum(text_size(item) for _, item in last) > PAGE_TEXT
        entries = 4 if is_large else min(64, 4 + 4 * len(last))
        read = partial(self._next_page, address, cursor, wait, entries)
        while True:
            try:
                # Only readers who wait can share a read that began before they asked. To the
                # others, an empty page means that there is no more.
                return await (self._watches.call((address, cursor), read) if wait else read())
            except Unavailable:
                if not waits_out_outage:
                    raise
                await asyncio.sleep(_STORE_POLL)

    async def _next_page(self, address: Address, cursor: Cursor, wait: float, entries: int) -> Page:
        if (page := await self._ask_host(self.hosting.read(address, cursor, wait))) is not None:
            return page
        async with aclosing(self._journal(address).pages(cursor.position, entries)) as pages:
            async for records in pages:
                if records:
                    return [(cursor._replace(position=each.position), each) for each in records]
        if wait:
            await self._until_change(address, _STORE_POLL)
        return []

    async def _pause(self, address: Address, at_most: float) -> object | None:
        """Wait for a change beside the session's other waiters, who all get the same token."""

        async def pause() -> object:
            await self._until_change(address, _STORE_POLL)
            return object()

        with suppress(TimeoutError):
            async with asyncio.timeout(at_most):
                return await self._pauses.call(address, pause)
        return None

    async def _until_change(self, address: Address, timeout: float) -> None:
        # The pause keeps a host that has the session, but cannot answer for it, from being spun on.
        await asyncio.gather(self.hosting.until_awake(address, timeout), asyncio.sleep(0.01))

    async def _ask_host(self, request: Awaitable[T | None]) -> T | None:
        """A reader is not turned away because a session failed to wake: the store can answer."""
        with suppress(Unavailable):
            return await request
        return None

    def _journal(self, address: Address) -> Journal:
        return Journal(self.store, session_prefix(address))


def _event(cursor: Cursor, item: m.Record | Live) -> AnyEvent | None:
    if isinstance(item, Live):
        return events.delta_event(item.delta, item.turn, item.call, item.at, str(cursor))
    return events.milestone_event(item, str(cursor))


def _no_turn(address: Address, turn_id: str) -> NotFound:
    return NotFound(f"The {address} has no turn {turn_id[:80]!r}, or was deleted.")
