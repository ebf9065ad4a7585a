"""What a turn changed in its session's files."""

import asyncio
import difflib
import io
import json
from collections.abc import Awaitable, Callable, Sequence
from itertools import islice

from rayagent.concurrency import for_each
from rayagent.core import milestones as m
from rayagent.core.api.schemas import FileChange
from rayagent.core.api.views import trace_turn
from rayagent.core.fold import apply
from rayagent.core.state import State
from rayagent.core.workspace import digest_in

_LARGEST_COMPARED, _MOST_COMPARED = 128 << 10, 200
_MODES = {"file": "100644", "executable": "100755", "link": "120000"}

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
            header = _header(path, before.get(path), after.get(path))
            patches[path] = header + await asyncio.to_thread(_hunks, old, new)

    # Git's own files, patched in part, would break a repository. Its settings can name programs.
    await for_each(
        [each for each in paths if ".git" not in each.lower().split("/")][:_MOST_COMPARED], compare
    )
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


def _header(path: str, old: m.FileWritten | None, new: m.FileWritten | None) -> str:
    """In Git's form, which has room for an empty file and for an executable bit."""
    lines = [f"diff --git {_quoted('a', path)} {_quoted('b', path)}"]
    if old and new and old.kind != new.kind:
        lines += [f"old mode {_MODES[old.kind]}", f"new mode {_MODES[new.kind]}"]
    elif (only := old or new) and not (old and new):
        lines += [f"{'new' if new else 'deleted'} file mode {_MODES[only.kind]}"]
    contents = {digest_in(each.blob) if each and each.size else "" for each in (old, new)}
    if len(contents) > 1:
        lines += [f"--- {_quoted('a', path) if old else '/dev/null'}"]
        lines += [f"+++ {_quoted('b', path) if new else '/dev/null'}"]
    return "".join(f"{each}\n" for each in lines)


def _quoted(side: str, path: str) -> str:
    name = f"{side}/{path}"
    return json.dumps(name, ensure_ascii=False) if " " in name or '"' in name else name


def _hunks(old: str, new: str) -> str:
    # Not splitlines(), which also splits at characters that `patch` does not.
    before, after = (list(io.StringIO(each, newline="\n")) for each in (old, new))
    lines = islice(difflib.unified_diff(before, after), 2, None)
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)
