"""A session's files. A path is only ever a key in the state: the bytes are in a blob."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate

from rayagent.core import milestones as m
from rayagent.core.digests import digest
from rayagent.core.results import ResultWithFiles, ToolResult
from rayagent.core.state import State
from rayagent.core.workspace import FileKind, NewFile, check_room_for, content_digest, digest_in
from rayagent.errors import InvalidInput

Changes = tuple[list[m.Milestone], dict[str, bytes]]
"""Milestones, and the blobs to store before them."""


def put(state: State, files: Mapping[str, NewFile]) -> Changes:
    """For a caller or a built-in tool, who can still be refused."""
    check_room_for(len(state.files) + sum(path not in state.files for path in files))
    for path in files:
        for parent in accumulate(path.split("/")[:-1], "{}/{}".format):
            if (found := files.get(parent) or state.files.get(parent)) and found.kind == "link":
                raise InvalidInput(f"{parent!r} is a symbolic link. Write to where it leads.")
    return change(state, files)


def changed_by(state: State, result: ToolResult | None) -> Changes:
    """The tool has run, so nothing is refused."""
    if not isinstance(result, ResultWithFiles):
        return [], {}
    milestones, blobs = change(state, result.files)
    if result.shell and result.shell != state.shell:
        milestones.append(m.ShellChanged(result.shell))
    return milestones, blobs


def change(state: State, files: Mapping[str, NewFile | None]) -> Changes:
    """None deletes a file. One that is there already is left alone, so a repeat changes nothing."""
    milestones: list[m.Milestone] = []
    blobs: dict[str, bytes] = {}
    by_content: dict[str, m.FileWritten] = {}
    for path, new in files.items():
        old = state.files.get(path)
        if new is None:
            milestones += [m.FileDeleted(path)] if old else []
            continue
        kind = _kind(new, old)
        content = digest_in(new.stored[0]) if new.stored else content_digest(new.data)
        if kind == "folder":
            file = m.FileWritten(path, "", 0, kind)
        elif same := old if old and digest_in(old.blob) == content else by_content.get(content):
            file = replace(same, path=path, kind=kind, shared=True)
        elif new.stored:
            file = m.FileWritten(path, *new.stored, kind, shared=True)
        else:
            blobs[blob := _own_blob(state, path, content)] = new.data
            file = by_content[content] = m.FileWritten(path, blob, len(new.data), kind)
        if old is None or (old.blob, old.kind) != (file.blob, file.kind):
            milestones.append(file)
    return milestones, blobs


def _kind(new: NewFile, old: m.FileWritten | None) -> FileKind:
    return new.kind or ("executable" if old and old.kind == "executable" else "file")


def _own_blob(state: State, path: str, content: str) -> str:
    """No later write gets this name, so a removal of it that lands late can take nothing else."""
    return f"{state.origin}-{content}-{digest(state.session, path, state.file_writes)[:12]}"
