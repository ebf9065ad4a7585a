"""The console's files. They hold no data, so they are served to anyone."""

from functools import cache
from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, Request, Response

from rayagent.errors import NotFound

PATH = "/console"

_FOLDER = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' blob:",  # A session's images are fetched with the key, and shown from memory.
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With these the browser refuses to parse a string as markup, unless the sanitizer does it.
    "require-trusted-types-for 'script'",
    "trusted-types dompurify",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "x-dns-prefetch-control": "off",  # Or a link that a model wrote would be looked up unasked.
    # Checked on every load, so that an upgrade never mixes old modules with new ones.
    "cache-control": "no-cache",
}

router = APIRouter(prefix=PATH, include_in_schema=False)


def is_console_path(path: str) -> bool:
    return path == PATH or path.startswith(f"{PATH}/")


@router.get("")
async def console_page(request: Request) -> Response:
    return _file(request, "index.html")


@router.get("/{name:path}")
async def console_file(request: Request, name: str) -> Response:
    if name in ("", "index.html"):
        # Every address in the page is relative to /console, so that it works under any prefix.
        return Response(status_code=307, headers={"location": f"..{PATH}"})
    return _file(request, name)


def _file(request: Request, name: str) -> Response:
    if (content := _contents().get(name)) is None:
        raise NotFound(f"The console has no file {name[:80]!r}.")
    headers = _HEADERS | {"etag": f'"{sha256(content).hexdigest()[:32]}"'}
    if request.headers.get("if-none-match") == headers["etag"]:
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[Path(name).suffix])


@cache
def _contents() -> dict[str, bytes]:
    """A request picks from these, so its path never reaches the file system."""
    return {
        path.relative_to(_FOLDER).as_posix(): path.read_bytes()
        for path in _FOLDER.rglob("*")
        if path.suffix in _MEDIA_TYPES
    }
