"""Reading and writing a local folder. No symbolic link in it is ever followed."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG, S_IXUSR
from typing import NamedTuple

from rayagent.core.workspace import (
    MAX_FILE_BYTES,
    MAX_FILES,
    MAX_PATH_CHARACTERS,
    FileKind,
    NewFile,
    canonical_path,
    check_room_for,
)
from rayagent.errors import InvalidInput

MODES = {"file": 0o644, "executable": 0o755, "folder": 0o755, "link": 0o777}
_MOST_SCANNED = 4 * MAX_FILES
"""Folders count too, so this leaves room for any workspace."""

Excludes = Callable[[str], bool]


class Scan(NamedTuple):
    found: dict[str, os.stat_result]
    """By path, with each folder before what is in it."""
    excluded: list[str]

    def empty_folders(self) -> list[str]:
        parents = {path.rpartition("/")[0] for path, stat in self.found.items() if kind_of(stat)}
        return [p for p, stat in self.found.items() if S_ISDIR(stat.st_mode) and p not in parents]


def excluding(patterns: Sequence[str]) -> Excludes:
    """A pattern with a slash is matched against the whole path, and any other against a name."""
    if isinstance(patterns, str) or not all(isinstance(each, str) and each for each in patterns):
        raise InvalidInput("exclude is a list of patterns, such as ['__pycache__', '*.log'].")
    return _excluding(tuple(each.rstrip("/") for each in patterns))


@lru_cache(maxsize=64)
def _excluding(patterns: tuple[str, ...]) -> Excludes:
    def any_of(some: list[str]) -> Callable[[str], object]:
        return re.compile("|".join(map(fnmatch.translate, some)) or "(?!)").match

    is_name = any_of([each for each in patterns if "/" not in each])
    is_path = any_of([e.removeprefix("./").lstrip("/") for e in patterns if "/" in e])
    return lambda path: bool(is_name(path.rpartition("/")[2]) or is_path(path))


def scan(root: Path, excludes: Excludes) -> Scan:
    found: dict[str, os.stat_result] = {}
    excluded, prefixes = [], [""]
    for prefix in prefixes:  # It grows meanwhile.
        with _entries(f"{root}/{prefix}") as entries:
            for entry in entries:
                if excludes(path := prefix + entry.name):
                    excluded.append(path)
                else:
                    found[path] = stat = entry.stat(follow_symlinks=False)
                    if len(path) > MAX_PATH_CHARACTERS:
                        canonical_path(path)  # It refuses the path, before the walk goes deeper.
                    if S_ISDIR(stat.st_mode):
                        prefixes.append(f"{path}/")
                check_room_for(len(found) + len(excluded), most=_MOST_SCANNED)
    return Scan(found, excluded)


@contextmanager
def _entries(folder: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """By descriptor, so that the kernel does not walk the whole path again for each entry."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as entries:
            yield entries
    finally:
        os.close(descriptor)


def kind_of(stat: os.stat_result) -> FileKind | None:
    """None for a pipe, a socket or a device, which has no content to keep."""
    if S_ISREG(mode := stat.st_mode):
        return "executable" if mode & S_IXUSR else "file"
    return "folder" if S_ISDIR(mode) else "link" if S_ISLNK(mode) else None


def stored_path(path: str, size: int) -> str:
    """What a workspace calls a local or archived file. Raises if it cannot hold it."""
    if size > MAX_FILE_BYTES:
        raise InvalidInput(
            f"{path[:200]!r} has {size:,} bytes, and a file holds at most "
            f"{MAX_FILE_BYTES >> 20} MiB. Split it, or leave it out.",
            code="too_large",
        )
    if "\\" in path:
        raise InvalidInput(f"{path[:200]!r} has a backslash in its name. Rename it.")
    return canonical_path(path)


def read(root: Path, path: str, kind: FileKind) -> NewFile:
    if kind == "folder":
        return NewFile(kind=kind)
    if kind == "link":
        # Not Path.readlink(), which would respell the target.
        return NewFile(os.readlink(os.fsencode(root / path)), kind)  # noqa: PTH115
    with os.fdopen(os.open(root / path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return NewFile(file.read(MAX_FILE_BYTES + 1), kind)


def contents(root: Path, excludes: Excludes) -> Iterator[tuple[str, NewFile]]:
    """Every name and size is checked before the first file is given."""
    scanned = scan(root, excludes)
    empty = set(scanned.empty_folders())
    wanted: dict[str, tuple[str, FileKind]] = {}
    for path, stat in scanned.found.items():
        if (kind := kind_of(stat)) and (kind != "folder" or path in empty):
            if (name := stored_path(path, stat.st_size)) in wanted:
                raise spelt_twice(name)
            wanted[name] = path, kind
    check_room_for(len(wanted))
    return ((name, read(root, *wanted[name])) for name in sorted(wanted))


def spelt_twice(path: str) -> InvalidInput:
    return InvalidInput(f"Two files are named {path!r}, in two forms of Unicode. Rename one.")


class Writer:
    """Raises `FileExistsError` where a link or a file stands in a folder's place."""

    def __init__(self, root: Path, owner: int | None = None) -> None:
        self._root, self._owner = root, owner
        self._folders = {""}

    def make_folder(self, path: str) -> None:
        if path not in self._folders:
            self.make_folder(path.rpartition("/")[0])
            try:
                (self._root / path).mkdir(MODES["folder"])
            except FileExistsError:
                if not S_ISDIR((self._root / path).lstat().st_mode):
                    raise
            else:
                self._hand_over(path)
            self._folders.add(path)

    def create(self, path: str, file: NewFile) -> None:
        if file.kind == "folder":
            return self.make_folder(path)
        self.make_folder(path.rpartition("/")[0])
        if file.kind == "link":
            (self._root / path).symlink_to(os.fsdecode(file.data))
        else:
            flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, MODES[file.kind or "file"]
            with os.fdopen(os.open(self._root / path, flags, mode), "wb") as opened:
                opened.write(file.data)
        return self._hand_over(path)

    def replace(self, path: str, file: NewFile) -> None:
        self.make_folder(path.rpartition("/")[0])
        if file.kind != "folder":
            with suppress(FileNotFoundError):
                (self._root / path).unlink()
        self.create(path, file)

    def _hand_over(self, path: str) -> None:
        if self._owner is not None:
            os.lchown(self._root / path, self._owner, self._owner)
