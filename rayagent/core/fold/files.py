"""Changes to the workspace, and which of its blobs nothing can reach any more.

A fork can begin at any message or at the end of any turn, with the files of that moment. So a
replaced file is kept unless it came and went between two such points.
"""

from rayagent.core import milestones as m
from rayagent.core.state import State

_FORK_POINTS = (m.TurnStarted, m.Steered, m.ModelReplied, m.AttemptFailed, m.TurnEnded)


def apply(state: State, milestone: m.Milestone) -> None:
    match milestone:
        case m.FileWritten(path, blob):
            if state.files.get(path) != milestone:
                _forget_failures(state)
            _let_go(state, path)
            state.files.pop(path, None)  # They are kept in the order of their last writes.
            state.files[path] = milestone
            state.file_writes += 1
            state.unreachable.pop(blob, None)
            if milestone.shared:
                state.new_blobs.pop(blob, None)
            elif blob.count("-") > 1:  # Other names go by content alone, so they may be shared.
                state.new_blobs[blob] = None
        case m.FileDeleted(path):
            _let_go(state, path)
            del state.files[path]
            _forget_failures(state)
        case _ if isinstance(milestone, _FORK_POINTS):
            state.new_blobs.clear()


def _let_go(state: State, path: str) -> None:
    old = state.files.get(path)
    if old and old.blob in state.new_blobs:
        del state.new_blobs[old.blob]
        state.unreachable[old.blob] = None


def _forget_failures(state: State) -> None:
    """A call that kept failing may work now."""
    if state.turn:
        state.turn.failures.clear()
