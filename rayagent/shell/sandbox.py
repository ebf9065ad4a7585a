"""What a sandbox has to do: run one command on a local folder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rayagent.errors import ConfigError

Output = Callable[[bytes], None]


class LimitExceeded(Exception):
    """Stops a command. Its message completes "The command was stopped, because ..."."""


@dataclass(frozen=True)
class Command:
    text: str
    workspace: Path
    """On this node, with the session's files in it. The command sees it as /workspace."""
    folder: str
    """The working directory, as the command sees it. It may no longer exist."""
    variables: Mapping[str, str]
    """Those that earlier commands exported. The model chose them, so never give them to a process
    outside the sandbox."""
    network: bool
    max_file_bytes: int
    hidden: tuple[Path, ...]
    """Paths on this node that it must not see, such as the store."""


@dataclass(frozen=True)
class Exit:
    """The next command gets `folder` and `variables`. None leaves them as they were."""

    status: int
    folder: str | None = None
    variables: Mapping[str, str] | None = None


class Sandbox(ABC):
    """It is pickled, and sent to the nodes that run commands."""

    description: str = ""
    """Tells the model which programs there are."""
    remedy: str = ""
    """Tells the operator what to do if it does not start."""

    @property
    def user(self) -> int | None:
        """Who must own the files, if it is not the user of this process."""
        return None

    @abstractmethod
    async def run(self, command: Command, output: Output) -> Exit:
        """Give `output` what the command prints, and let its exceptions pass.

        A timeout or a cancel cancels this. However it ends, nothing that the command started may
        still be running, since its files are read next.
        """


def check_memory(memory: int) -> None:
    if type(memory) is not int or memory < 64 << 20:
        raise ConfigError("memory= is in bytes, and at least 64 << 20.")
