"""The default sandbox: bashkit, an interpreter with its own commands that starts no program.

It gets a process of its own, so that it can be killed and its memory bounded like any other.
"""

import json
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryFile

from rayagent.core.workspace import MOUNT_POINT
from rayagent.errors import ConfigError
from rayagent.shell import processes
from rayagent.shell.sandbox import Command, Exit, LimitExceeded, Output, Sandbox, check_memory

_PROGRAM = Path(__file__).with_name("bashkit_main.py")


@dataclass(frozen=True, kw_only=True)
class Bashkit(Sandbox):
    """Needs no privileges, and runs no real programs.

    Args:
        memory: How many bytes a command may use.
    """

    memory: int = 1 << 30

    description = (
        "It is an emulation, with the usual commands (grep, sed, awk, find, diff, patch, tar, jq, "
        "sqlite3 and more) and a python3 that runs a subset of Python. It has no git, compiler or "
        "package manager, and ln always makes a symbolic link."
    )

    def __post_init__(self) -> None:
        check_memory(self.memory)
        _library()

    async def run(self, command: Command, output: Output) -> Exit:
        request = {
            "library": _library(),
            "text": command.text,
            "workspace": str(command.workspace),
            "mount_point": MOUNT_POINT,
            "folder": command.folder,
            "variables": dict(command.variables),
            "network": command.network,
            "max_file_bytes": command.max_file_bytes,
        }
        with TemporaryFile(buffering=0) as asked, TemporaryFile(buffering=0) as answered:
            asked.write(json.dumps(request).encode())
            asked.seek(0)
            # Isolated and without site-packages, it starts in a few milliseconds.
            program = [sys.executable, "-I", "-S", str(_PROGRAM)]
            program += [str(each.fileno()) for each in (asked, answered)]
            status = await processes.run(
                program, output, memory=self.memory, files=(asked, answered)
            )
            answered.seek(0)
            answer = json.loads(answered.read()) if status == 0 else {}
        if not answer or answer["limit"]:
            raise LimitExceeded(answer.get("limit") or f"the interpreter crashed ({status})")
        return Exit(answer["status"], answer["folder"], answer["variables"])


def _library() -> str:
    if (spec := find_spec("bashkit")) is None or spec.origin is None:
        raise ConfigError("The shell needs its sandbox: pip install 'rayagent[shell]'")
    return str(Path(spec.origin).parents[1])
