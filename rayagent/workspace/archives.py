"""Files as a tar archive, which is how a folder travels over HTTP. None is unpacked to a disk."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Iterator
from typing import IO

from rayagent.core.workspace import MAX_FILE_BYTES, MAX_FILES, NewFile, check_room_for
from rayagent.errors import InvalidInput
from rayagent.workspace.folders import MODES, stored_path

MEDIA_TYPE = "application/x-tar"
END = bytes(2 * tarfile.BLOCKSIZE)
_MAX_UNPACKED_BYTES = 128 << 20
_LONGEST_LINK = 1023
"""What every file system takes."""


def packed(path: str, file: NewFile) -> bytes:
    member = tarfile.TarInfo(path)
    member.mode, data = MODES[file.kind or "file"], file.data
    if file.kind == "folder":
        member.type = tarfile.DIRTYPE
    elif file.kind == "link":
        member.type, member.linkname = tarfile.SYMTYPE, data.decode(errors="surrogateescape")
        data = b""
    member.size = len(data)
    return member.tobuf(encoding="utf-8") + data + bytes(-len(data) % tarfile.BLOCKSIZE)


def uploaded(body: bytes) -> dict[str, NewFile]:
    """A caller's, which may be gzipped. It is taken whole or not at all."""
    files: dict[str, NewFile] = {}
    try:
        if body.startswith(b"\x1f\x8b"):
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(_MAX_UNPACKED_BYTES + 1)
        _check_size(len(body))
        size = 0
        for count, (path, file) in enumerate(unpacked(io.BytesIO(body))):
            # Counted again, since a hard link or a sparse file takes no room in an archive.
            _check_size(size := size + len(file.data))
            check_room_for(count, most=4 * MAX_FILES)
            files[path] = file
    except (tarfile.TarError, OSError, EOFError, zlib.error, KeyError, RecursionError) as error:
        raise InvalidInput(
            f"The body is not a whole tar archive ({str(error)[:100]}). Make one with "
            "`tar czf - -C FOLDER .`"
        ) from None
    parents = {path.rpartition("/")[0] for path in files}
    return {p: each for p, each in files.items() if each.kind != "folder" or p not in parents}


def unpacked(archive: IO[bytes]) -> Iterator[tuple[str, NewFile]]:
    with tarfile.open(fileobj=archive, mode="r:", encoding="utf-8") as tar:
        for member in tar:
            if member.isdir() and not member.name.strip("./"):
                continue
            path = stored_path(member.name, member.size)
            if member.isdir():
                yield path, NewFile(kind="folder")
            elif member.issym():
                target = member.linkname.encode(errors="surrogateescape")
                if not 0 < len(target) <= _LONGEST_LINK or b"\0" in target:
                    raise InvalidInput(f"The link {path!r} has no target that a disk can hold.")
                yield path, NewFile(target, "link")
            elif (member.isfile() or member.islnk()) and (content := tar.extractfile(member)):
                data = content.read(MAX_FILE_BYTES + 1)
                stored_path(path, len(data))
                yield path, NewFile(data, "executable" if member.mode & 0o100 else "file")


def _check_size(size: int) -> None:
    if size > _MAX_UNPACKED_BYTES:
        raise InvalidInput(
            f"An archive holds at most {_MAX_UNPACKED_BYTES >> 20} MiB unpacked. Send several.",
            code="too_large",
        )
