"""What a turn changed in its session's files."""

import asyncio
import difflib
import io
from collections.abc import Awaitable, Callable, Sequence

from rayagent.concurrency import for_each
from rayagent.core import milestones as m
from rayagent.core.api.schemas import FileChange
from rayagent.core.api.views import trace_turn
from rayagent.core.fold import apply
from rayagent.core.state import State
from rayagent.core.workspace import digest_in

_LARGEST_COMPARED, _MOST_COMPARED = 128 << 10, 200

_Files = dict[str, m.FileWritten]
_Fetch = Callable[[str], Awaitable[bytes | None]]


async def of_turn(records: Sequence[m.Record], turn_id: str, fetch: _Fetch) -> list[FileChange]:
    before, after = _around(records, trace_turn(records, turn_id)[0])
    paths = [
        path
        for path in sorted(before.keys() | after.keys())
        if _identity(before.get(path)) != _identity(after.get(path))
    ]
    patches: dict[str, str | None] = {}

    async def compare(path: str) -> None:
        old, new = await _text(before.get(path), fetch), await _text(after.get(path), fetch)
        if old is not None and new is not None:
            names = (f"a/{path}" if path in before else "", f"b/{path}" if path in after else "")
            patches[path] = await asyncio.to_thread(_patch, old, new, *names)

    # What Git keeps for itself would otherwise use up the comparisons.
    await for_each(sorted(paths, key=lambda p: ".git/" in p)[:_MOST_COMPARED], compare)
    return [
        FileChange(
            path=path,
            size=file.size,
            kind=file.kind,
            change="added" if path not in before else "modified" if path in after else "deleted",
            patch=patches.get(path),
        )
        for path in paths
        if (file := after.get(path) or before[path])
    ]


def _around(records: Sequence[m.Record], turn_id: str) -> tuple[_Files, _Files]:
    """The files when the turn began, and when it ended or else now."""
    state, before = State(), None
    for record in records:
        apply(state, record)
        match record.milestone:
            case m.TurnStarted(turn=turn) | m.InputPassed(turn=turn) if turn == turn_id:
                before = dict(state.files)  # With its documents, which it was given.
            case m.TurnEnded(turn=turn) if turn == turn_id:
                break
    return ({}, {}) if before is None else (before, state.files)


def _identity(file: m.FileWritten | None) -> object:
    return file and (digest_in(file.blob), file.kind)


async def _text(file: m.FileWritten | None, fetch: _Fetch) -> str | None:
    if file is None:
        return ""
    if file.kind == "folder" or file.size > _LARGEST_COMPARED:
        return None
    data = await fetch(file.blob)
    try:
        return None if data is None or b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return None


def _patch(old: str, new: str, old_name: str, new_name: str) -> str:
    # Not splitlines(), which also splits at characters that `patch` does not.
    before, after = (list(io.StringIO(each, newline="\n")) for each in (old, new))
    lines = difflib.unified_diff(before, after, old_name or "/dev/null", new_name or "/dev/null")
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)
