"""The names and format numbers under which things are stored.

Each stored object states the lowest format that can read it, and a release refuses an entry whose
format is above its own. After a rollback, only the sessions that used something new are refused.
"""

from rayagent.core import milestones as m
from rayagent.core.messages import DocumentRef, UserMessage

FORMAT = 2
"""The highest format that this release reads."""

FIRST_FORMAT = 1
"""What snapshots, markers, leases and emptied entries state, since none of them has changed."""

MILESTONES: dict[str, tuple[type, int]] = {
    "AttemptAbandoned": (m.AttemptAbandoned, 1),
    "AttemptFailed": (m.AttemptFailed, 1),
    "AttemptStarted": (m.AttemptStarted, 1),
    "BackgroundEnded": (m.BackgroundEnded, 1),
    "BatchAdjusted": (m.BatchAdjusted, 2),
    "CallAnswered": (m.CallAnswered, 1),
    "CallDeferred": (m.CallDeferred, 1),
    "CallEnded": (m.CallEnded, 1),
    "CallHalted": (m.CallCancelled, 1),
    "CallHeld": (m.CallHeld, 1),
    "CallInterrupted": (m.CallInterrupted, 1),
    "CallStarted": (m.CallStarted, 1),
    "CallWaiting": (m.CallWaiting, 1),
    "ChildReported": (m.ChildReported, 1),
    "Claimed": (m.Acquired, 1),
    "Compacted": (m.Compacted, 1),
    "CompactionFailed": (m.CompactionFailed, 1),
    "DoubtShared": (m.UnknownWriteShared, 1),
    "ErrandBegan": (m.DelegationBegan, 1),
    "ErrandStopped": (m.DelegationStopped, 1),
    "FileDeleted": (m.FileDeleted, 1),
    "FileWritten": (m.FileWritten, 1),
    "Forked": (m.Forked, 1),
    "HandedOff": (m.HandedOff, 2),
    "Imported": (m.Imported, 2),
    "InputAccepted": (m.InputAccepted, 1),
    "InputPassed": (m.InputPassed, 2),
    "Instructed": (m.Instructed, 2),
    "LetterDelivered": (m.MessageDelivered, 1),
    "ModelDescribed": (m.ModelDescribed, 1),
    "ModelReplied": (m.ModelReplied, 1),
    "Noted": (m.Noted, 1),
    "Released": (m.Released, 1),
    "Rewound": (m.Rewound, 2),
    "Scored": (m.Scored, 2),
    "ScriptCalled": (m.ScriptCalled, 1),
    "SecretsGiven": (m.SecretsGiven, 2),
    "SessionDeleted": (m.SessionDeleted, 1),
    "SessionOpened": (m.SessionOpened, 1),
    "SessionScrubbed": (m.SessionScrubbed, 1),
    "ShellChanged": (m.ShellChanged, 2),
    "Steered": (m.Steered, 1),
    "TimerCancelled": (m.TimerCancelled, 1),
    "TimerFired": (m.TimerFired, 1),
    "TimerSet": (m.TimerSet, 1),
    "TurnEnded": (m.TurnEnded, 1),
    "TurnParked": (m.TurnParked, 1),
    "TurnStarted": (m.TurnStarted, 1),
    "TurnStopping": (m.TurnStopping, 1),
    "WrapUpBegan": (m.WrapUpBegan, 1),
}
"""Stored tag -> the class, and the lowest format that can read it. A tag never changes."""

STORED_FIELD_NAMES = {
    "fork_snapshot": "heritage",
    "runs_on": "place",
    "unknown_write": "doubt",
    "unknown_writes": "doubts",
}
"""Python name -> stored name, for the dataclass fields of milestones at any depth.

Every other field is stored under its own name.
"""

_NO_FILES = ("link", "folder")


def format_of(tag: str, milestone: m.Milestone) -> int:
    """The lowest format that can read it."""
    return 2 if _has_a_field_of_format_2(milestone) else MILESTONES[tag][1]


def _has_a_field_of_format_2(milestone: m.Milestone) -> bool:
    """Only those count that format 1 would refuse, or would do harm by ignoring."""
    match milestone:
        case m.CallHeld():
            return milestone.pending.kind == "secrets"
        case m.InputAccepted():
            sample = milestone.sample
            is_tuned = sample is not None and bool(sample.sampling or sample.instructions)
            return milestone.purpose == "retry" or bool(milestone.documents) or is_tuned
        case m.TurnStarted():
            return milestone.unchecked
        case m.FileWritten():
            return milestone.kind in _NO_FILES
        case m.CallStarted():
            return milestone.gives_files
        case m.Forked(inherited):
            if any(kind in _NO_FILES for kind in inherited.file_kinds.values()):
                return True
            asked = (each for each in inherited.messages if isinstance(each, UserMessage))
            attached = (one for each in asked for one in each.images)
            return bool(inherited.active_agent) or DocumentRef in map(type, attached)
    return False
