"""A store in a local or shared folder, with the semantics of S3."""

import asyncio
import errno
import os
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

from rayagent.errors import ConfigError, InvalidInput, Unavailable

T = TypeVar("T")

_DRAFT_PREFIX = ".rayagent-draft-"
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_LASTING_ERRORS = {
    errno.EACCES,
    errno.EEXIST,
    errno.EISDIR,
    errno.ELOOP,
    errno.ENAMETOOLONG,
    errno.ENOTDIR,
    errno.ENOTSUP,
    errno.EPERM,
    errno.EROFS,
}

# Not the loop's own, whose few threads a tool may hold in local mode.
_threads = ThreadPoolExecutor(8, thread_name_prefix="rayagent-folder")


@dataclass(frozen=True)
class FolderStore:
    """One file for each key, readable by its owner alone."""

    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        object.__setattr__(self, "path", Path(os.path.realpath(Path(path).expanduser())))

    def __reduce__(self) -> tuple[Callable[[str], "FolderStore"], tuple[str]]:
        return _restore, (self.url,)

    @property
    def url(self) -> str:
        return str(self.path)

    async def get(self, key: str) -> bytes | None:
        return await self._in_thread(lambda: _read(self._locate(key)))

    async def put(self, key: str, data: bytes) -> None:
        await self._in_thread(lambda: _replace(self._locate(key), data))

    async def create(self, key: str, data: bytes) -> bool:
        return await self._in_thread(lambda: _create(self._locate(key), data))

    async def copy(self, source: str, target: str) -> None:
        await self._in_thread(lambda: _link(self._locate(source), self._locate(target)))

    async def delete(self, key: str) -> None:
        await self._in_thread(lambda: _remove(self._locate(key)))

    async def keys(self, prefix: str, *, after: str = "", limit: int | None = None) -> list[str]:
        keys = _walk(Path(self._locate(prefix)), prefix, after)
        return await self._in_thread(lambda: list(islice(keys, limit)))

    async def folders(self, prefix: str, *, after: str = "", limit: int | None = None) -> list[str]:
        names = _occupied_folders(Path(self._locate(prefix)), after)
        return await self._in_thread(lambda: list(islice(names, limit)))

    def _locate(self, key: str) -> str:
        if key.startswith("/") or "\0" in key or ".." in key.split("/"):
            raise InvalidInput(f"The key {key!r} does not name a file inside the store.")
        return f"{self.path}/{key}"

    async def _in_thread(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(_threads, work)
        except OSError as error:
            problem = f"Cannot use the folder {self.url}: {error.strerror}."
            if error.errno in _LASTING_ERRORS:
                raise ConfigError(
                    f"{problem} Choose a folder that this user can write to, "
                    "on a file system with hard links."
                ) from error
            raise Unavailable(f"{problem} Check its disk and the free space on it.") from error


def _restore(path: str) -> FolderStore:
    # Resolving the path again could give the store another name on another node.
    store = object.__new__(FolderStore)
    object.__setattr__(store, "path", Path(path))
    return store


# Plain calls on plain strings. Each system call hands the interpreter to another thread and waits
# to get it back, so the fewer the better.


def _read(file: str) -> bytes | None:
    try:
        with open(file, "rb", buffering=0) as opened:
            return opened.readall()
    except (FileNotFoundError, IsADirectoryError):
        return None


def _replace(file: str, data: bytes) -> None:
    with _draft(file, data) as draft:
        os.replace(draft, file)


def _create(file: str, data: bytes) -> bool:
    with _draft(file, data) as draft:
        try:
            os.link(draft, file)
        except FileExistsError:
            return False
        return True


def _link(source: str, target: str) -> None:
    _make_directory(Path(target).parent)
    try:
        with suppress(FileExistsError, FileNotFoundError):
            os.link(source, target)
    except OSError as error:
        if error.errno != errno.EMLINK:  # A file can only have so many names.
            raise
        if (data := _read(source)) is not None:
            _replace(target, data)
    _sync(os.path.dirname(target))


def _remove(file: str) -> None:
    # The directory stays even when empty: removing it would race with a writer about to use it.
    with suppress(FileNotFoundError):
        os.unlink(file)
        _sync(os.path.dirname(file))


@contextmanager
def _draft(beside: str, data: bytes) -> Iterator[str]:
    """A complete file under an unlisted name. Any name it is given is durable on exit."""
    directory = os.path.dirname(beside)
    draft = f"{directory}/{_DRAFT_PREFIX}{secrets.token_hex(8)}"
    try:
        descriptor = os.open(draft, _NEW_FILE, 0o600)
    except (FileNotFoundError, NotADirectoryError):
        _make_directory(Path(directory))
        descriptor = os.open(draft, _NEW_FILE, 0o600)
    try:
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        yield draft
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    _sync(directory)


def _make_directory(directory: Path) -> None:
    if not directory.is_dir():
        _make_directory(directory.parent)
        directory.mkdir(mode=0o700, exist_ok=True)
        _sync(directory.parent)


def _sync(directory: str | Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _entries(directory: Path) -> list[str]:
    """Names in key order. A directory's ends in a slash, which puts `a-b/` before `a/`."""
    try:
        with os.scandir(directory) as entries:
            return sorted(
                f"{entry.name}/" if entry.is_dir() else entry.name
                for entry in entries
                if not entry.name.startswith(_DRAFT_PREFIX)
            )
    except FileNotFoundError:
        return []


def _walk(directory: Path, prefix: str = "", after: str = "") -> Iterator[str]:
    for name in _entries(directory):
        key = prefix + name
        if name.endswith("/"):
            if key > after or after.startswith(key):
                yield from _walk(directory / name, key, after)
        elif key > after:
            yield key


def _occupied_folders(directory: Path, after: str) -> Iterator[str]:
    start = f"{after}/" if after else ""
    for name in _entries(directory):
        if name.endswith("/") and name > start and any(_walk(directory / name)):
            yield name.removesuffix("/")
