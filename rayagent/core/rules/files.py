"""A session's files. A path is only ever a key in the state: the bytes are in a blob."""

from collections.abc import Mapping

from rayagent.core import milestones as m
from rayagent.core.digests import digest
from rayagent.core.output import blob_name
from rayagent.core.state import State
from rayagent.core.workspace_paths import check_room_for, file_content


def write(state: State, path: str, data: bytes) -> m.FileWritten:
    check_room_for(len(state.files) + (path not in state.files))
    return m.FileWritten(path, _own_blob(state, path, file_content(data)), len(data))


def is_there(state: State, path: str, data: bytes) -> bool:
    return path in state.files and state.files[path].blob.startswith(blob_name(state, data))


def changed_by_a_tool(
    state: State, changes: Mapping[str, bytes | None]
) -> tuple[list[m.Milestone], dict[str, bytes]]:
    """The milestones and blobs for what it wrote and deleted. It has run, so none is refused."""
    milestones: list[m.Milestone] = []
    blobs = {}
    for path, data in changes.items():
        if data is not None:
            blobs[name := _own_blob(state, path, data)] = data
            milestones.append(m.FileWritten(path, name, len(data)))
        elif path in state.files:
            milestones.append(m.FileDeleted(path))
    return milestones, blobs


def _own_blob(state: State, path: str, data: bytes) -> str:
    """No later write gets this name, so a removal of it that lands late can take nothing else."""
    return f"{blob_name(state, data)}-{digest(state.session, path, state.file_writes)[:12]}"
