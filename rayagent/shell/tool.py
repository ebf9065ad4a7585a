"""The shell as a tool: restore the session's files, run one command, and return what it changed.

Without a network a command touches only the workspace, and its changes travel with its result. So
it is run like a read: if anything is lost, it runs again from the stored files.
"""

import asyncio
import codecs
import os
import re
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Never
from weakref import WeakSet

import psutil

from rayagent.concurrency import first_of, in_thread
from rayagent.core.digests import digest
from rayagent.core.results import NOT_KEPT, ResultWithFiles, ToolResult
from rayagent.core.workspace import ShellState
from rayagent.errors import ConfigError, InvalidInput
from rayagent.shell import cache
from rayagent.shell.bashkit import Bashkit
from rayagent.shell.bubblewrap import Bubblewrap
from rayagent.shell.sandbox import Command, Exit, LimitExceeded, Sandbox
from rayagent.shell.working_copy import WorkingCopy
from rayagent.tools.context import ToolContext, without_secrets
from rayagent.tools.definition import Tool
from rayagent.tools.files import stored_in
from rayagent.tools.options import Approval, ToolOptions
from rayagent.tools.text import explain
from rayagent.workspace.folders import excluding

_SANDBOXES: dict[str, Callable[[], Sandbox]] = {"bashkit": Bashkit, "bubblewrap": Bubblewrap}
_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")
_MAX_OUTPUT_BYTES, _MAX_STREAMED_BYTES = 4 << 20, 256 << 10
_SHOWN_START, _SHOWN_END = 2000, 6000
_MAX_STATE_CHARACTERS = 32_000
_NOT_CARRIED = ("_", "PWD", "OLDPWD", "SHLVL")
_TIME_TO_COLLECT, _TIME_TO_START = 120, 30

_known_to_start: "WeakSet[ShellTool]" = WeakSet()


class ShellSession(NamedTuple):
    """What a command is told of its session, as `ctx.state`."""

    store: str
    origin: int
    created_at: float | None
    shell: ShellState


class ShellTool(Tool[..., Any]):
    def __init__(
        self,
        sandbox: Sandbox,
        network: bool,
        seconds: float,
        exclude: Sequence[str],
        disk: int,
        cache_size: int,
        options: ToolOptions,
    ) -> None:
        self.sandbox, self.network, self.seconds = sandbox, network, seconds
        self.exclude, self.disk, self.cache_size = exclude, disk, cache_size
        super().__init__(shell, **options)
        self.timeout = seconds + _TIME_TO_COLLECT
        self.spec = replace(self.spec, changes_files=True)

    async def check(self) -> None:
        """Raises `ConfigError` unless the sandbox runs a command on this node."""
        if self in _known_to_start:
            return None
        printed = bytearray()
        try:
            with cache.locked_copy(digest("check", self.sandbox.user), self.sandbox.user) as home:
                command = self._command("true", home, ShellState(), hidden=())
                async with asyncio.timeout(_TIME_TO_START):
                    if (await self.sandbox.run(command, printed.extend)).status == 0:
                        return _known_to_start.add(self)
        except Exception as error:
            printed += (explain(error)).encode()
        why = printed.decode(errors="replace").strip()[-500:].rstrip(".")
        name = type(self.sandbox).__name__
        raise ConfigError(f"The sandbox {name} cannot start: {why}. {self.sandbox.remedy}".strip())

    async def run_remotely(
        self, arguments: dict[str, Any], context: ToolContext, begin: Callable[[], Awaitable[bool]]
    ) -> ToolResult | None:
        session: ShellSession = context.state
        (stored, fetch), user = stored_in(context.files), self.sandbox.user
        whose = context.agent, context.session_id, context.tenant, *session[:3]
        # After a power cut, a file can have the right size and times and still be lost.
        key = digest(*whose, list(self.exclude), user, psutil.boot_time())
        has_begun, result = False, None
        try:
            await self.check()
            if sum(each.size for each in stored.values()) > self.disk:
                raise InvalidInput(
                    f"The workspace is larger than the shell's disk of {self.disk >> 20:,} MiB."
                )
            with cache.locked_copy(key, user) as home:
                copy = WorkingCopy(home, stored, excluding(self.exclude), user)
                try:
                    await copy.restore(fetch)
                    if has_begun := await begin():
                        result = await self._run(arguments["command"], copy, context)
                finally:
                    await in_thread(self._tidy, copy, isinstance(result, ResultWithFiles))
        except Exception as error:
            why = explain(error)
            what = "The sandbox failed" if has_begun else "The command did not run"
            return ToolResult(f"{what}: {why}", "uncertain" if has_begun else "error")
        return result

    async def _run(self, text: str, copy: WorkingCopy, context: ToolContext) -> ToolResult:
        session: ShellSession = context.state
        printed = _Printed(context)
        command = self._command(text, copy.root, session.shell, (Path(session.store),))
        try:
            running = self.sandbox.run(command, printed.add)
            ended = await first_of(running, self._watch_the_time(), self._watch_the_disk(copy.root))
        except LimitExceeded as limit:
            return printed.under(f"The command was stopped, because {limit}.", "uncertain")
        heading = f"Exit status {ended.status}."
        try:
            files = await in_thread(copy.changes, self.disk)
        except InvalidInput as refusal:
            return printed.under(f"{heading} {NOT_KEPT} {refusal.message}")
        if (shell := _carried(session.shell, ended, context)) is None:
            heading += " Its folder and variables are too long to keep."
        result = printed.under(heading)
        return ResultWithFiles(result.text, trimmed=result.trimmed, files=files, shell=shell)

    def _command(
        self, text: str, root: Path, shell: ShellState, hidden: tuple[Path, ...]
    ) -> Command:
        token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home())
        hidden += (Path.home(), cache.folder(), token)
        return Command(text, root, shell.folder, shell.variables, self.network, self.disk, hidden)

    async def _watch_the_time(self) -> Never:
        await asyncio.sleep(self.seconds)
        raise LimitExceeded(f"it ran for over {self.seconds:g} s")

    async def _watch_the_disk(self, root: Path) -> Never:
        use, took = cache.DiskUse(root), 0.0
        while True:
            await asyncio.sleep(max(0.1, 3 * took))
            began = time.monotonic()
            if await asyncio.to_thread(use.measure) > self.disk:
                raise LimitExceeded(f"its files took over {self.disk >> 20:,} MiB of disk")
            took = time.monotonic() - began

    def _tidy(self, copy: WorkingCopy, is_measured: bool) -> None:
        """The result does not depend on this, and a copy that is not closed is not trusted."""
        try:
            copy.close(self.disk, is_measured)
        except OSError:  # The disk is full.
            cache.remove(copy.root)
        cache.shrink(self.cache_size)

    def _mistakes(self) -> Iterator[str]:
        yield from super()._mistakes()
        if type(self.seconds) not in (int, float) or not 0 < self.seconds <= 86_400:
            yield "timeout= must be seconds above zero, and at most a day."
        if type(self.disk) is not int or self.disk < 1 << 20:
            yield "disk= is in bytes, and at least 1 << 20."
        if type(self.cache_size) is not int or self.cache_size < 0:
            yield "cache_size= is in bytes."
        if type(self.network) is not bool:
            yield "network= must be True or False."


def shell_tool(
    *,
    sandbox: Literal["bashkit", "bubblewrap"] | Sandbox = "bashkit",
    network: bool = False,
    timeout: float = 120,
    exclude: Sequence[str] = _CACHES,
    disk: int = 1 << 30,
    cache_size: int = 4 << 30,
    approval: Approval = False,
    name: str = "shell",
    num_cpus: float | None = None,
    resources: dict[str, float] | None = None,
) -> Tool[..., Any]:
    """A tool that runs a command on the session's files. Its changes are stored with its result.

    Args:
        sandbox: A name, or a `rayagent.shell.Sandbox` with settings of its own.
        network: Lets a command reach the world, which makes it a write.
        timeout: Seconds for one command.
        exclude: Patterns for names or paths that are never stored.
        disk: How many bytes the files may take while a command runs, with the excluded ones.
        cache_size: How many bytes of workspaces each node keeps between commands.
    """
    if not isinstance(sandbox, Sandbox):
        if not isinstance(sandbox, str) or sandbox not in _SANDBOXES:
            raise ConfigError("sandbox= is 'bashkit', 'bubblewrap' or a rayagent.shell.Sandbox.")
        sandbox = _SANDBOXES[sandbox]()
    try:
        excluding(exclude)
    except InvalidInput as mistake:
        raise ConfigError(mistake.message) from None
    facts = (
        "Run a bash command. Your files are in /workspace, where you start. They carry over to the "
        "next command, as do the working directory and exported variables, but no process does.",
        sandbox.description,
        f"There is {'a' if network else 'no'} network. A command is stopped after {timeout} s.",
        exclude
        and f"These are not stored, and may be gone by the next command: {', '.join(exclude)}.",
    )
    options: ToolOptions = {
        "name": name,
        "description": " ".join(str(each) for each in facts if each),
        "effect": "write" if network else "read",
        "parallel": False,
        "failures": "raised",
        "approval": approval,
        "num_cpus": num_cpus,
        "resources": resources,
    }
    return ShellTool(sandbox, network, timeout, tuple(exclude), disk, cache_size, options)


async def shell(ctx: ToolContext, command: str) -> None:
    raise ConfigError("shell is not a Python function. Give it to an Agent.")


class _Printed:
    def __init__(self, context: ToolContext) -> None:
        self._context, self._data = context, bytearray()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes) -> None:
        if len(self._data) < _MAX_STREAMED_BYTES and (text := self._decoder.decode(data)):
            self._context.progress(text)
        self._data += data
        if len(self._data) > _MAX_OUTPUT_BYTES:
            raise LimitExceeded(f"it printed over {_MAX_OUTPUT_BYTES >> 20} MiB")

    def under(self, heading: str, status: Literal["ok", "uncertain"] = "ok") -> ToolResult:
        output = self._data.decode(errors="replace")
        text = without_secrets(self._context, f"{heading}\n{output}" if output else heading)
        # A build or a test run says at its end how it went.
        trimmed = f"{text[:_SHOWN_START]}\n[...]\n{text[-_SHOWN_END:]}"
        return ToolResult(text, status, trimmed=trimmed if len(trimmed) < len(text) else None)


def _carried(before: ShellState, ended: Exit, context: ToolContext) -> ShellState | None:
    """None if it is too long to store."""
    variables = {
        name: without_secrets(context, value).replace("\0", "")
        for name, value in (
            before.variables if ended.variables is None else ended.variables
        ).items()
        if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and name not in _NOT_CARRIED
    }
    after = ShellState(without_secrets(context, ended.folder or before.folder), variables)
    return after if len(repr(after)) <= _MAX_STATE_CHARACTERS else None
