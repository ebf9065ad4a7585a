"""A session's files on a node's disk: brought up to date before a command, and compared after it.

Neither step reads a file that has not changed. For each, the copy remembers its content's digest
and its inode, size and ctime. No program can set a ctime, so while those three are the same, so is
the content. That also finds whatever an attempt changed whose result was never stored.
"""

import os
import pickle
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from stat import S_IMODE, S_ISDIR
from typing import TYPE_CHECKING

from rayagent.concurrency import for_each, in_thread
from rayagent.core.workspace import FileKind, NewFile, check_room_for, content_digest, digest_in
from rayagent.errors import InvalidInput, NotFound
from rayagent.shell import cache as node_cache
from rayagent.tools.files import MAX_WRITTEN_BYTES, Fetch
from rayagent.workspace import folders

if TYPE_CHECKING:
    from rayagent.core.milestones import FileWritten

_LONGEST_NAME = 255
_LONGEST_STEP_NS = 2 * 10**9

_Stamp = tuple[int, int, int]
_Known = dict[str, tuple[str, FileKind, _Stamp]]


class WorkingCopy:
    def __init__(
        self,
        home: Path,
        stored: "Mapping[str, FileWritten]",
        excludes: folders.Excludes,
        owner: int | None,
    ) -> None:
        self.root, self.size = home / "files", 0
        self._home, self._stored, self._excludes, self._owner = home, stored, excludes, owner
        self._in_use, self._index = home / "in-use", home / "index"
        self._writer = folders.Writer(self.root, owner)
        self._known: _Known = {}
        self._shown: dict[str, FileWritten] = {}

    async def restore(self, fetch: Fetch) -> None:
        async def create(numbered: "tuple[int, FileWritten]") -> None:
            number, file = numbered
            if (data := await fetch(file.blob)) is None:
                raise NotFound(f"The contents of {file.path!r} are gone from the store.")
            self._writer.create(file.path, NewFile(data, file.kind))
            # In the order in which they were written, since make goes by that.
            moment = began - len(missing) + number
            os.utime(self.root / file.path, ns=(moment, moment), follow_symlinks=False)
            self._note(file.path, digest_in(file.blob), file.kind)

        missing = await in_thread(self._remove_what_differs)
        began = self._in_use.stat().st_mtime_ns
        await for_each(list(enumerate(missing)), create)
        await in_thread(self._wait_for_the_clock)

    def changes(self, most_bytes: int) -> dict[str, NewFile | None]:
        """Raises `InvalidInput` if the workspace cannot hold them all."""
        scanned = self._scan()
        self._measure(scanned)
        if self.size > most_bytes:
            raise InvalidInput(f"The files take over {most_bytes >> 20:,} MiB. Delete some.")
        empty = set(scanned.empty_folders())
        present = {path for path in self._shown if self._is_unchanged(path, scanned, empty)}
        changes: dict[str, NewFile | None] = {}
        by_digest, new_bytes = None, 0
        others = [each for each in scanned.found.items() if each[0] not in present]
        for path, stat in sorted(others, key=lambda each: each[1].st_mtime_ns):
            if (kind := folders.kind_of(stat)) is None:
                continue
            self._reset_mode(path, stat, kind)
            is_hidden = path in self._stored and path not in self._shown
            if kind == "folder" and (path not in empty or is_hidden):
                continue
            if (name := folders.stored_path(path, stat.st_size)) in changes or name in present:
                raise folders.spelt_twice(name)
            changes[name] = file = folders.read(self.root, path, kind)
            if kind != "folder":
                self._note(path, digest := content_digest(file.data), kind)
                by_digest = by_digest or {digest_in(e.blob): e for e in self._stored.values()}
                if same := by_digest.get(digest):
                    changes[name] = NewFile(kind=kind, stored=(same.blob, same.size))
                elif (new_bytes := new_bytes + len(file.data)) > MAX_WRITTEN_BYTES:
                    limit = f"{MAX_WRITTEN_BYTES >> 20} MiB of new content"
                    raise InvalidInput(f"One command stores at most {limit}. Split the work.")
        deleted = sorted(self._shown.keys() - present - changes.keys())
        check_room_for(len(self._stored) - len(deleted) + len(changes.keys() - self._stored.keys()))
        return changes | dict.fromkeys(deleted)

    def close(self, most_bytes: int, is_measured: bool) -> None:
        """Once nothing runs in it any more."""
        if not is_measured:
            self.size = node_cache.DiskUse(self._home).measure()
        if self.size > most_bytes:
            self._empty()
        self._index.write_bytes(pickle.dumps(self._known))
        node_cache.note_use(self._home, self.size)
        self._in_use.unlink(missing_ok=True)

    def _remove_what_differs(self) -> "list[FileWritten]":
        """Returns the files to fetch."""
        self._shown, wanted_folders = _layout(self._stored, self._excludes)
        remembered, scanned = self._open()
        for path, stat in reversed(scanned.found.items()):
            if not S_ISDIR(stat.st_mode):
                file, known = self._shown.get(path), remembered.get(path)
                # Hard links are taken apart, since another node would not have them.
                is_same = file and known == (digest_in(file.blob), file.kind, _stamp(stat))
                if known and is_same and stat.st_nlink == 1:
                    self._known[path] = known
                else:
                    (self.root / path).unlink()
            elif path not in wanted_folders:
                try:
                    (self.root / path).rmdir()
                except OSError:  # It holds something that is excluded.
                    node_cache.remove(self.root / path)
        for path in wanted_folders - {p for p, e in scanned.found.items() if S_ISDIR(e.st_mode)}:
            self._writer.make_folder(path)
        return [e for path, e in self._shown.items() if e.blob and path not in self._known]

    def _open(self) -> tuple[_Known, folders.Scan]:
        # If its last user was killed, that command might still be writing to it.
        was_abandoned = self._in_use.exists()
        self._in_use.touch()
        if not was_abandoned:
            with suppress(OSError, EOFError, pickle.UnpicklingError, InvalidInput):
                scanned = self._scan()
                for path, stat in scanned.found.items():
                    if S_ISDIR(stat.st_mode):
                        self._reset_mode(path, stat, "folder")
                return pickle.loads(self._index.read_bytes()), scanned
        self._empty()
        return {}, folders.Scan({}, [])

    def _empty(self) -> None:
        with suppress(FileNotFoundError):
            node_cache.remove(self.root.rename(self._home / secrets.token_hex(8)))
        folders.Writer(self._home, self._owner).make_folder(self.root.name)
        self._known, self.size = {}, 0

    def _scan(self) -> folders.Scan:
        self.root.chmod(folders.MODES["folder"])
        try:
            return folders.scan(self.root, self._excludes)
        except PermissionError:
            node_cache.unlock(self.root)
            return folders.scan(self.root, self._excludes)

    def _measure(self, scanned: folders.Scan) -> None:
        if scanned.excluded:
            self.size = node_cache.DiskUse(self.root).measure()
        else:
            self.size = sum(each.st_blocks for each in scanned.found.values()) * 512

    def _is_unchanged(self, path: str, scanned: folders.Scan, empty: set[str]) -> bool:
        if (known := self._known.get(path)) is None:
            return path in empty
        return (stat := scanned.found.get(path)) is not None and _stamp(stat) == known[2]

    def _reset_mode(self, path: str, stat: os.stat_result, kind: FileKind) -> None:
        """Only the executable bit is stored, and every node must show the same."""
        if kind != "link" and S_IMODE(stat.st_mode) != folders.MODES[kind]:
            (self.root / path).chmod(folders.MODES[kind])

    def _note(self, path: str, digest: str, kind: FileKind) -> None:
        self._known[path] = digest, kind, _stamp((self.root / path).lstat())

    def _wait_for_the_clock(self) -> None:
        """A disk's clock moves in steps. A change within the step of the last would go unseen."""
        latest = max((stamp[2] for _, _, stamp in self._known.values()), default=0)
        self._in_use.touch()
        while 0 <= latest - self._in_use.stat().st_ctime_ns < _LONGEST_STEP_NS:
            time.sleep(0.001)
            self._in_use.touch()


def _stamp(stat: os.stat_result) -> _Stamp:
    return stat.st_ino, stat.st_size, stat.st_ctime_ns


def _layout(
    stored: "Mapping[str, FileWritten]", excludes: folders.Excludes
) -> "tuple[dict[str, FileWritten], set[str]]":
    """The files that a command gets to see, and all their folders. It cannot change the others.

    A workspace can hold what a disk cannot: a longer name, or both `a` and `a/b`. The folder wins
    there, so no path ever leads through a link.
    """
    all_folders: set[str] = set()

    def fits(path: str) -> bool:
        parent, _, name = path.rpartition("/")
        is_short = len(name.encode()) <= _LONGEST_NAME
        return is_short and not excludes(path) and (not parent or fits_as_a_folder(parent))

    @cache
    def fits_as_a_folder(path: str) -> bool:
        if does_fit := fits(path):
            all_folders.add(path)
        return does_fit

    fitting = [
        each
        for path, each in stored.items()
        if (fits_as_a_folder if each.kind == "folder" else fits)(path)
    ]
    shown = {e.path: e for e in fitting if e.kind == "folder" or e.path not in all_folders}
    return shown, all_folders
