"""A session's workspace. Files travel as raw bytes."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from rayagent.core.api import inputs
from rayagent.core.api.schemas import File
from rayagent.core.commands import PutFiles
from rayagent.core.workspace import canonical_path, check_room_for, folder_prefix
from rayagent.errors import InvalidInput
from rayagent.serve.bodies import Diff, FileList
from rayagent.serve.context import (
    MayRead,
    MaySend,
    Name,
    Route,
)
from rayagent.serve.routes.parameters import SESSION, MissingOk
from rayagent.workspace import archives, transfers

router = APIRouter(prefix=SESSION, tags=["files"], route_class=Route)

_BYTES = "application/octet-stream"
_CONTENT = {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}
# A tool or another user wrote it, so a browser must never take it for a page of this origin.
_DOWNLOAD = {
    "content-disposition": "attachment",
    "content-security-policy": "default-src 'none'; sandbox",
    "x-content-type-options": "nosniff",
}

_Folder = Annotated[str, Query(description="Of the workspace. Its top, unless given.")]
_Metadata = Annotated[
    str | None,
    Header(alias="Rayagent-Metadata", description="A JSON object, if this creates the session."),
]


@router.get("/files")
async def list_files(authorized: MayRead, missing_ok: MissingOk = False) -> FileList:
    """The workspace, with any tool output that was too long to show the model."""
    if not (files := await authorized.session.files()):
        await authorized.existing(missing_ok)
    return FileList(files=files)


@router.get(
    "/files/{path:path}", response_class=Response, responses={200: {"content": {_BYTES: {}}}}
)
async def get_file(authorized: MayRead, path: Name) -> Response:
    return Response(await authorized.session.file(path), headers=_DOWNLOAD, media_type=_BYTES)


@router.put("/files/{path:path}", openapi_extra={"requestBody": _CONTENT})
async def put_file(
    authorized: MaySend, request: Request, path: Name, metadata: _Metadata = None
) -> File:
    """Store or replace a file, creating the session if need be."""
    data = await request.body()
    await authorized.session.put_file(path, data, metadata=_parsed(metadata))
    return File(path=canonical_path(path), size=len(data))


@router.delete("/files/{path:path}", status_code=204)
async def delete_file(authorized: MaySend, path: Name) -> None:
    await authorized.session.delete_file(path)


@router.get(
    "/archive", response_class=Response, responses={200: {"content": {archives.MEDIA_TYPE: {}}}}
)
async def get_archive(
    authorized: MayRead, folder: _Folder = "", missing_ok: MissingOk = False
) -> Response:
    """The workspace, or a folder of it, as a tar archive."""
    files = authorized.caller.folder(authorized.address, folder_prefix(folder))
    # Read now, while a failure can still be answered with its status.
    if (first := await anext(files, None)) is None:
        await authorized.existing(missing_ok)

    async def members() -> AsyncIterator[bytes]:
        if first:
            yield archives.packed(*first)
        async for each in files:
            yield archives.packed(*each)
        yield archives.END

    return StreamingResponse(members(), headers=_DOWNLOAD, media_type=archives.MEDIA_TYPE)


@router.put("/archive", openapi_extra={"requestBody": _CONTENT})
async def put_archive(
    authorized: MaySend, request: Request, folder: _Folder = "", metadata: _Metadata = None
) -> FileList:
    """Store the files of a tar archive, which may be gzipped. Other files stay."""
    files = await asyncio.to_thread(archives.uploaded, await request.body())
    check_room_for(len(files))
    parts, stored = list(transfers.to_put(files.items(), folder_prefix(folder))), []
    for part in parts:
        await authorized.caller.submit(authorized.address, PutFiles(part, _parsed(metadata)))
        stored += [File(path=p, size=len(e.data), kind=e.kind or "file") for p, e in part.items()]
    return FileList(files=stored)


@router.get(
    "/images/{blob}", response_class=Response, responses={200: {"content": {"image/*": {}}}}
)
async def get_image(authorized: MayRead, blob: Name) -> Response:
    """An image of a message or an event, by its `blob`. It is a PNG, JPEG, GIF or WebP."""
    image = await authorized.caller.image(authorized.address, blob)
    return Response(image.data, headers=_DOWNLOAD, media_type=image.media_type)


@router.get("/turns/{turn}/diff")
async def get_diff(authorized: MayRead, turn: Name) -> Diff:
    """How the files changed while the turn ran, or have so far."""
    return Diff(changes=await authorized.session.turn(turn).diff())


def _parsed(header: str | None) -> dict[str, Any]:
    try:
        return inputs.metadata(orjson.loads(header.encode("latin-1")) if header else None)
    except orjson.JSONDecodeError as error:
        raise InvalidInput(f"The header Rayagent-Metadata is not valid JSON: {error}.") from None
