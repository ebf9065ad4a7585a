"""The names and sizes that a session's files may have."""

import unicodedata

from rayagent.core.text import encodable
from rayagent.errors import InvalidInput

MAX_FILE_BYTES = 32 << 20
MAX_FILES = 10_000
_MAX_PATH_CHARACTERS = 512


def canonical_path(path: object) -> str:
    """One spelling for each file. It is safe to join to a folder, should an application do that."""
    if isinstance(path, str) and len(path) <= _MAX_PATH_CHARACTERS:
        names = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
        names = [name for name in names if name not in ("", ".")]
        if names and ".." not in names and ":" not in names[0][1:2] and path.isprintable():
            return "/".join(names)
    raise InvalidInput(
        f"{str(path)[:100]!r} is not a path inside the workspace. Use up to "
        f"{_MAX_PATH_CHARACTERS} printable characters with no '..', as in 'notes/plan.md'."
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


def check_room_for(count: int) -> None:
    if count > MAX_FILES:
        raise InvalidInput(
            f"A workspace holds at most {MAX_FILES:,} files. Delete some first.", code="too_large"
        )
