"""A node's copies of workspaces, which spare a command from fetching files that it had before.

Any copy may be lost or out of date. A process locks the one that it uses, so a command that is run
again while its first attempt lingers gets another.
"""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from stat import S_ISDIR

from rayagent.errors import ConfigError

FOLDER_VARIABLE = "RAYAGENT_SHELL_CACHE"
_KEPT_FOR = 3600
_LEAST_SIZE = 16 << 20
"""What even an empty copy counts as, so that there are never many to look through."""


def folder() -> Path:
    base = os.environ.get(FOLDER_VARIABLE) or tempfile.gettempdir()
    path = Path(base).resolve() / f"rayagent-shell-{os.geteuid()}"
    path.mkdir(0o700, parents=True, exist_ok=True)
    # Its name is easy to guess, and anybody can make a folder in /tmp.
    if not S_ISDIR((stat := path.lstat()).st_mode) or stat.st_uid != os.geteuid():
        raise ConfigError(f"{path} is another user's. Remove it, or set {FOLDER_VARIABLE}.")
    path.chmod(0o711)
    return path


@contextmanager
def locked_copy(key: str, user: int | None) -> Iterator[Path]:
    """A folder that only we can enter, and the sandbox's `user` if there is one."""
    for number in count():
        path = folder() / f"{key}-{number}"
        path.mkdir(0o700, exist_ok=True)
        with _lock(path) as is_ours:
            if is_ours:
                if user is not None:
                    os.chown(path, -1, user)
                    path.chmod(0o710)
                yield path
                return


def note_use(copy: Path, size: int) -> None:
    (copy / "size").write_text(str(size))


def shrink(most_bytes: int) -> None:
    """Remove the copies that were used longest ago. Those in use stay, whatever their size."""
    total = 0
    for used_at, size, copy in sorted(map(_last_use, folder().iterdir()), reverse=True):
        total += max(size, _LEAST_SIZE)
        if total > most_bytes or used_at < time.time() - _KEPT_FOR:
            with _lock(copy) as is_ours:
                if is_ours:
                    remove(copy)


def remove(path: Path) -> None:
    """Not `shutil.rmtree`, which a command can defeat by nesting or by taking away permissions."""
    unlock(path)
    _quietly("rm", "-rf", path)


def unlock(path: Path) -> None:
    if not path.is_symlink():
        _quietly("chmod", "-R", "u+rwX", path)


class DiskUse:
    def __init__(self, path: Path) -> None:
        self._path, self._free = path, shutil.disk_usage(path).free

    def measure(self) -> int:
        done = _quietly("du", "-sk", self._path)
        size = int((done.stdout.split() or [b"0"])[0]) << 10
        if b"Permission denied" in done.stderr:  # It could hide anything in there.
            size += max(0, self._free - shutil.disk_usage(self._path).free)
        return size


def _last_use(copy: Path) -> tuple[float, int, Path]:
    with suppress(OSError, ValueError):
        return (copy / "size").stat().st_mtime, int((copy / "size").read_text()), copy
    return 0, 0, copy


@contextmanager
def _lock(path: Path) -> Iterator[bool]:
    with ExitStack() as stack:
        try:
            stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Whoever held the lock before may have removed the folder.
            is_ours = os.path.samestat(os.fstat(descriptor), path.stat())
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        yield is_ours


def _quietly(*arguments: str | Path) -> "subprocess.CompletedProcess[bytes]":
    return subprocess.run(arguments, capture_output=True, env={"PATH": os.defpath}, check=False)
