"""A model's tools for the files of its session."""

from typing import Annotated, Any

from pydantic import Field

from rayagent.core import milestones as m
from rayagent.core.output import READ_FILE
from rayagent.core.results import INLINE_BYTES
from rayagent.core.rules import files
from rayagent.core.workspace import (
    MOUNT_POINT,
    NewFile,
    canonical_path,
    file_content,
    folder_prefix,
)
from rayagent.errors import InvalidInput
from rayagent.tools.builtin.session_tools import SessionToolContext, session_tool
from rayagent.tools.context import ToolContext
from rayagent.tools.definition import Tool

_LARGEST_PAGE = INLINE_BYTES - 1024
_MAX_LISTED, _MAX_MATCHES, _SHOWN_OF_A_LINE = 200, 100, 200
_MAX_SEARCHED_BYTES = 64 << 20
_OTHER_KINDS = {"link": "a symbolic link", "folder": "an empty folder"}

_Text = Annotated[str, Field(min_length=1)]


def workspace_tools(*, read_only: bool = False) -> list[Tool[..., Any]]:
    """Tools to read, list, search, write, edit and delete the session's own files."""
    reading: list[Tool[..., Any]] = [read_file, list_files, search_files]
    return reading if read_only else [*reading, write_file, edit_file, delete_file]


@session_tool(effect="read", name=READ_FILE)
async def read_file(
    ctx: ToolContext,
    path: str,
    offset: Annotated[int, Field(ge=0)] = 0,
    length: Annotated[int, Field(ge=4, le=_LARGEST_PAGE)] = 16_384,
) -> str:
    """Read part of a stored file, such as a tool output that was too long to show.

    Args:
        offset: Where to start, in bytes.
        length: How many bytes to read.
    """
    session: SessionToolContext = ctx.state
    data = await session.read(_path(ctx.state, path))
    start, end = _character_start(data, offset), _character_start(data, offset + length)
    text = data[start:end].decode(errors="replace")
    if text and end - start == len(data):
        return text
    onward = f"Go on with offset={end}." if end < len(data) else "This is the end."
    return f"[Bytes {start} to {end} of {len(data)}. {onward}]\n{text}"


@session_tool(effect="read", name="workspace_list")
async def list_files(ctx: ToolContext, folder: str = "") -> str:
    """List the stored files with their sizes.

    Args:
        folder: Only those in this folder.
    """
    found = _within(ctx.state, folder)
    lines = [
        f"{each.path} ({_OTHER_KINDS.get(each.kind) or f'{each.size:,} bytes'})"
        for each in found[:_MAX_LISTED]
    ]
    if more := len(found) - len(lines):
        lines.append(f"[{more:,} more. Name a folder.]")
    return "\n".join(lines) or "There are no files."


@session_tool(effect="read", name="workspace_search")
async def search_files(ctx: ToolContext, text: _Text, path: str = "") -> str:
    """Find the lines of stored files that contain some text, in upper or lower case.

    Args:
        text: Plain text, not a pattern.
        path: Only in this file or folder.
    """
    session: SessionToolContext = ctx.state
    found = [each for each in _within(session, path) if each.kind not in _OTHER_KINDS]
    if sum(each.size for each in found) > _MAX_SEARCHED_BYTES:
        raise InvalidInput(f"That is over {_MAX_SEARCHED_BYTES >> 20} MiB to search. Name a path.")
    matches: list[str] = []
    wanted = text.lower()
    for file in found:
        content = (await session.read(file.path)).decode(errors="replace")
        for number, line in enumerate(content.splitlines() if wanted in content.lower() else (), 1):
            if (column := line.lower().find(wanted)) >= 0:
                start = max(0, column - _SHOWN_OF_A_LINE // 2)
                matches.append(f"{file.path}:{number}: {line[start : start + _SHOWN_OF_A_LINE]}")
                if len(matches) == _MAX_MATCHES:
                    return "\n".join([*matches, "[There may be more. Narrow the search.]"])
    return "\n".join(matches) or "No line contains that."


@session_tool(name="workspace_write")
async def write_file(ctx: ToolContext, path: str, content: str) -> str:
    """Store a text file, in place of any with that path."""
    return _store(ctx.state, _path(ctx.state, path), content.encode())


@session_tool(name="workspace_edit")
async def edit_file(ctx: ToolContext, path: str, old: _Text, new: str) -> str:
    """Replace one passage of a stored file.

    Args:
        old: The exact text, with enough around it to occur only once.
    """
    session: SessionToolContext = ctx.state
    data = await session.read(path := _path(ctx.state, path))
    before, after = old.encode(), new.encode()
    if data.count(b"\r\n") == data.count(b"\n") > 0:  # Models write LF, whatever they have read.
        before, after = (b"\r\n".join(e.replace(b"\r", b"").split(b"\n")) for e in (before, after))
    if (count := data.count(before)) != 1:
        remedy = "Quote more around it." if count else "Read the file, and quote it exactly."
        raise InvalidInput(f"Nothing was changed: that text occurs {count} times. {remedy}")
    return _store(session, path, data.replace(before, after))


@session_tool(name="workspace_delete")
async def delete_file(ctx: ToolContext, path: str) -> str:
    """Delete a stored file."""
    session: SessionToolContext = ctx.state
    if (path := _path(ctx.state, path)) not in session.files:
        raise session.no_file()
    session.changes.append(m.FileDeleted(path))
    return f"Deleted {path}."


def _path(session: SessionToolContext, path: str) -> str:
    return canonical_path(_without_the_mount_point(session, path))


def _without_the_mount_point(session: SessionToolContext, path: str) -> str:
    """A model that has a shell knows its files by that, unless it has a folder of the same name."""
    is_mounted = f"{path}/".startswith(f"{MOUNT_POINT}/")
    if is_mounted and not any(each.startswith(f"{MOUNT_POINT[1:]}/") for each in session.files):
        return path.removeprefix(MOUNT_POINT)
    return path


def _store(session: SessionToolContext, path: str, data: bytes) -> str:
    session.changes, session.blobs = files.put(session.state, {path: NewFile(file_content(data))})
    return f"Stored {path} ({len(data):,} bytes)."


def _within(session: SessionToolContext, path: str) -> list[m.FileWritten]:
    prefix = folder_prefix(_without_the_mount_point(session, path))
    return [session.files[each] for each in sorted(session.files) if f"{each}/".startswith(prefix)]


def _character_start(data: bytes, index: int) -> int:
    """UTF-8 has at most three bytes after a character's first."""
    index = min(index, len(data))
    starts = (
        i for i in range(index, index - 4, -1) if not (0 < i < len(data) and data[i] >> 6 == 2)
    )
    return next(starts, index)
