"""The kinds, names and sizes that a session's files may have."""

import unicodedata
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal, NamedTuple

from rayagent.core.text import encodable
from rayagent.errors import InvalidInput

MAX_FILE_BYTES = 32 << 20
MAX_FILES = 10_000
MAX_PATH_CHARACTERS = 512
MOUNT_POINT = "/workspace"
"""Where a shell sees the files."""

FileKind = Literal["file", "executable", "link", "folder"]
"""A link's content is its target. A folder is listed only while it is empty, and has no blob."""


class NewFile(NamedTuple):
    data: bytes = b""
    kind: FileKind | None = None
    """None for a plain file, which stays executable if it replaces one that is."""
    stored: tuple[str, int] | None = None
    """In place of `data`: the name and size of a blob of the session that has that content."""


@dataclass(frozen=True, slots=True)
class ShellState:
    """What one command leaves to the next, other than files."""

    folder: str = MOUNT_POINT
    variables: dict[str, str] = field(default_factory=dict)


def content_digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


def digest_in(blob: str) -> str:
    """A blob's name is `origin-digest`, with perhaps a third part."""
    return blob and blob.split("-")[1]


def for_another_session(blob: str, origin: int) -> str:
    return blob and f"{origin}-{blob.partition('-')[2]}"


def folder_prefix(folder: str) -> str:
    """What the paths in a folder begin with."""
    return "" if folder in ("", ".", "/", "./") else f"{canonical_path(folder)}/"


def canonical_path(path: object) -> str:
    """One spelling for each file. It is safe to join to a folder, should an application do that."""
    if isinstance(path, str) and len(path) <= MAX_PATH_CHARACTERS:
        names = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
        names = [name for name in names if name not in ("", ".")]
        if names and ".." not in names and ":" not in names[0][1:2] and _is_printable(path):
            return "/".join(names)
    raise InvalidInput(
        f"{str(path)[:100]!r} is not a path inside the workspace. Use up to "
        f"{MAX_PATH_CHARACTERS} printable characters with no '..', as in 'notes/plan.md'."
    )


def _is_printable(path: str) -> bool:
    """With every kind of space, such as the narrow one in the name of a screenshot."""
    return path.isprintable() or all(
        e.isprintable() or unicodedata.category(e) == "Zs" for e in path
    )


def file_content(data: object) -> bytes:
    if isinstance(data, str):
        data = encodable(data, "file").encode()
    if not isinstance(data, bytes | bytearray):
        raise InvalidInput(f"A file's content is bytes or a string, not a {type(data).__name__}.")
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(
            f"A file holds at most {MAX_FILE_BYTES >> 20} MiB. Split it.", code="too_large"
        )
    return bytes(data)


def check_room_for(count: int, most: int = MAX_FILES) -> None:
    """`most` is higher while entries are counted of which not all become files."""
    if count > most:
        raise InvalidInput(
            f"A workspace holds at most {MAX_FILES:,} files. Delete some first.", code="too_large"
        )
