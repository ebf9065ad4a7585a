"""Moving a whole folder in or out of a session, with a bounded part of it in memory."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from rayagent.concurrency import in_thread
from rayagent.core.workspace import NewFile
from rayagent.errors import InvalidInput
from rayagent.workspace import folders

logger = logging.getLogger(__name__)
T = TypeVar("T")

_GROUP_FILES, _GROUP_BYTES = 500, 16 << 20

LocalPath = str | os.PathLike[str]


def groups(files: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Each is small enough for one request and one commit."""
    group: list[T] = []
    size = 0
    for file in files:
        if group and (len(group) == _GROUP_FILES or size + size_of(file) > _GROUP_BYTES):
            yield group
            group, size = [], 0
        group.append(file)
        size += size_of(file)
    if group:
        yield group


def to_put(files: Iterable[tuple[str, NewFile]], prefix: str) -> Iterator[dict[str, NewFile]]:
    for group in groups(files, lambda each: len(each[1].data)):
        yield {folders.stored_path(prefix + path, len(new.data)): new for path, new in group}


async def read(
    source: LocalPath, prefix: str, exclude: Sequence[str]
) -> AsyncIterator[dict[str, NewFile]]:
    folders.excluding(exclude)  # Refuses a string, which the next line would take apart.
    # The default store is in the working directory, which is the likeliest to be uploaded.
    root, excludes = Path(source).expanduser(), folders.excluding([".rayagent", *exclude])
    with _explained("read"):
        parts = to_put(await asyncio.to_thread(folders.contents, root, excludes), prefix)
    while True:
        with _explained("read"):
            part = await asyncio.to_thread(next, parts, None)
        if part is None:
            return
        yield part


async def write(target: LocalPath, files: AsyncIterator[tuple[str, NewFile]]) -> None:
    root = Path(target).expanduser().resolve()
    writer, links = folders.Writer(root), []
    with _explained("written"):
        root.mkdir(parents=True, exist_ok=True)
    try:
        async for path, file in files:
            links += [root / path] if file.kind == "link" else []
            with _explained("written"):
                await in_thread(writer.replace, path, file)
    finally:
        # Last, since where a link leads depends on the others.
        for link in [each for each in links if _leads_out(each, root)]:
            link.unlink()
            logger.warning("The link %r is left out: it leads out of the folder.", str(link))


def _leads_out(link: Path, root: Path) -> bool:
    is_ours = link.is_symlink() and os.path.realpath(link.parent) == str(link.parent)
    return is_ours and not Path(os.path.realpath(link)).is_relative_to(root)


@contextmanager
def _explained(verb: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path = error.filename2 or error.filename or "The folder"
        raise InvalidInput(f"{os.fsdecode(path)!r} cannot be {verb}: {error.strerror}.") from None
