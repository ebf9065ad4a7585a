"""What the rules know of a tool, and what a call to it gives back."""

from dataclasses import dataclass, field
from typing import Literal

from rayagent.core.images import Image
from rayagent.core.replies import ToolSchema
from rayagent.core.workspace import NewFile, ShellState

Effect = Literal["read", "idempotent", "write"]
ToolLocation = Literal["worker", "client", "session", "agent", "script"]
"""Where a call is carried out: on a worker, by the application, beside the journal, by a child
session, or in the sandbox."""
ResultStatus = Literal["ok", "error", "uncertain", "ambiguous", "discarded"]

INLINE_BYTES = 32 << 10
"""The most text of one result that a model is shown at once."""

NOT_KEPT = "None of its changes to the workspace were kept."


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool without its code."""

    schema: ToolSchema
    effect: Effect
    parallel: bool
    final: bool
    runs_on: ToolLocation
    background_after: float | None
    signature: str
    """A short digest of what a person approves: the parameters, the effect and where it runs."""
    claims: bool = False
    """Whether it has `once_per`."""
    changes_files: bool = False
    """Though it may be a read, which it is to the outside world, changing them is its purpose."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    """How one run of a tool ended."""

    text: str
    status: ResultStatus = "ok"
    """`uncertain`: a failure that could follow a delivered request. `ambiguous`: either such a
    failure, or data that is only about one, such as a line of a log. `discarded`: the tool
    returned, but its output cannot be passed on, and the text says why."""
    images: tuple[Image, ...] = ()
    trimmed: str | None = None
    """What the model gets in place of an oversized `text`, if the tool asked for trimming."""
    structured: bool = False
    """The text is JSON that stands for a value, which is what a script gets."""
    deferred: bool = False
    """The text is the handle of an outside job, whose result will be delivered."""

    def is_success(self, effect: Effect) -> bool:
        """An ambiguous result is data if the call only read.

        For any other call it counts as a failure, because the model may take it for one and repeat
        the call, and only an unknown outcome bars that. A read whose output is discarded has
        failed, while a write has still been made.
        """
        return self.status in ("ok", "ambiguous" if effect == "read" else "discarded")


@dataclass(frozen=True, slots=True)
class ResultWithFiles(ToolResult):
    """A class apart, since write supervisors pass plain results between releases."""

    files: dict[str, NewFile | None] = field(default_factory=dict)
    """By path, what the tool wrote. None is for a file that it deleted."""
    shell: ShellState | None = None


@dataclass(frozen=True, slots=True)
class Interruption:
    """How an attempt ended that gave no result."""

    cause: Literal["lost", "void", "timeout", "stopped", "unschedulable"]
    """`void`: its ticket was never used, and now cannot be."""
    began: bool
    """False only when it is certain that the function was not entered."""
    message: str
