"""A session's workspace as a tool or a hook sees it."""

import asyncio
import builtins
import threading
from collections.abc import Callable, Coroutine, Mapping
from typing import TYPE_CHECKING, Any

from rayagent.core.workspace import NewFile, canonical_path, check_room_for, file_content
from rayagent.errors import ConfigError, InvalidInput, NotFound

if TYPE_CHECKING:
    from rayagent.core.milestones import FileWritten

Fetch = Callable[[str], Coroutine[Any, Any, bytes | None]]
"""From the name of a blob to its bytes."""

MAX_WRITTEN_BYTES = 64 << 20
"""By one call, since they are held in memory and travel with its result."""


class Files:
    """The files as they were when the call began, with its own changes.

    Those are stored together with its result, and not at all if it raises. A method that starts
    with `a` is the awaitable form. `Files()` is an empty workspace, for a test of a tool.
    """

    def __init__(
        self,
        stored: "Mapping[str, FileWritten] | None" = None,
        fetch: Fetch | None = None,
        *,
        read_only: bool = False,
    ) -> None:
        self._stored, self._fetch, self._read_only = stored or {}, fetch, read_only
        self._loop = asyncio.get_running_loop() if fetch else None
        self._loop_thread = threading.get_ident() if fetch else None
        self._changes: dict[str, bytes | None] = {}
        self._count, self._written = len(self._stored), 0

    def __repr__(self) -> str:
        return f"Files({self._count} files)"

    def read(self, path: str) -> bytes:
        if threading.get_ident() == self._loop_thread:
            raise ConfigError("In an async function, use `await ctx.files.aread(path)`.")
        if (data := self._changes.get(self._existing(path))) is not None:
            return data
        assert self._loop
        return asyncio.run_coroutine_threadsafe(self.aread(path), self._loop).result()

    def write(self, path: str, data: bytes | str) -> None:
        self._change(canonical_path(path), file_content(data))

    def delete(self, path: str) -> None:
        """Does nothing if there is no such file."""
        self._change(canonical_path(path), None)

    def list(self) -> builtins.list[str]:
        """The paths, in order."""
        return sorted(filter(self._has, {*self._stored, *self._changes}))

    async def aread(self, path: str) -> bytes:
        if (data := self._changes.get(path := self._existing(path))) is not None:
            return data
        assert self._fetch
        if (data := await self._fetch(self._stored[path].blob)) is None:
            raise NotFound(f"The contents of {path!r} are gone from the store.")
        return data

    async def awrite(self, path: str, data: bytes | str) -> None:
        self.write(path, data)

    async def adelete(self, path: str) -> None:
        self.delete(path)

    async def alist(self) -> builtins.list[str]:
        return self.list()

    def _has(self, path: str) -> bool:
        return self._changes[path] is not None if path in self._changes else self._is_stored(path)

    def _is_stored(self, path: str) -> bool:
        return path in self._stored and self._stored[path].kind in ("file", "executable")

    def _existing(self, path: str) -> str:
        if not self._has(path := canonical_path(path)):
            some = ", ".join(self.list()[:20]) or "none"
            raise NotFound(f"There is no file {path!r}. The workspace has: {some}.")
        return path

    def _change(self, path: str, data: bytes | None) -> None:
        if self._read_only:
            raise ConfigError("Only a tool can change files. A hook may read them.")
        was_there = self._has(path) if path in self._changes else path in self._stored
        count = self._count + (data is not None) - was_there
        written = self._written + len(data or b"") - len(self._changes.get(path) or b"")
        if count > self._count:
            check_room_for(count)
        if written > MAX_WRITTEN_BYTES:
            raise InvalidInput(
                f"One call writes at most {MAX_WRITTEN_BYTES >> 20} MiB. Split the work.",
                code="too_large",
            )
        self._changes[path], self._count, self._written = data, count, written


def changes_in(files: Files, redact: Callable[[str], str]) -> dict[str, NewFile | None]:
    """Bytes that are no text pass through unchanged, unless a secret is among them."""

    def redacted(data: bytes) -> NewFile:
        text = redact(data.decode(errors="surrogateescape"))
        return NewFile(text.encode(errors="surrogateescape"))

    changes = dict(files._changes).items()
    return {redact(path): None if data is None else redacted(data) for path, data in changes}


def stored_in(files: Files) -> "tuple[Mapping[str, FileWritten], Fetch]":
    """For the shell, which needs links and folders too."""
    assert files._fetch
    return files._stored, files._fetch
