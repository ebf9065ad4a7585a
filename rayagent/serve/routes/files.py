"""A session's workspace. Files travel as raw bytes."""

from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Header, Request, Response

from rayagent.core.api import inputs
from rayagent.core.api.schemas import File
from rayagent.core.workspace_paths import canonical_path
from rayagent.errors import InvalidInput
from rayagent.serve.bodies import FileList
from rayagent.serve.context import (
    MayRead,
    MaySend,
    Name,
    Route,
)
from rayagent.serve.routes.parameters import SESSION, MissingOk

router = APIRouter(prefix=SESSION + "/files", tags=["files"], route_class=Route)

_BYTES = "application/octet-stream"
_CONTENT = {"content": {_BYTES: {"schema": {"type": "string", "format": "binary"}}}}
# A tool or another user wrote it, so a browser must never take it for a page of this origin.
_DOWNLOAD = {
    "content-disposition": "attachment",
    "content-security-policy": "default-src 'none'; sandbox",
    "x-content-type-options": "nosniff",
}

_Metadata = Annotated[
    str | None,
    Header(alias="Rayagent-Metadata", description="A JSON object, if this creates the session."),
]


@router.get("")
async def list_files(authorized: MayRead, missing_ok: MissingOk = False) -> FileList:
    """The workspace, with any tool output that was too long to show the model."""
    if not (files := await authorized.session.files()):
        await authorized.existing(missing_ok)
    return FileList(files=files)


@router.get("/{path:path}", response_class=Response, responses={200: {"content": {_BYTES: {}}}})
async def get_file(authorized: MayRead, path: Name) -> Response:
    return Response(await authorized.session.file(path), headers=_DOWNLOAD, media_type=_BYTES)


@router.put("/{path:path}", openapi_extra={"requestBody": _CONTENT})
async def put_file(
    authorized: MaySend, request: Request, path: Name, metadata: _Metadata = None
) -> File:
    """Store or replace a file, creating the session if need be."""
    data = await request.body()
    await authorized.session.put_file(path, data, metadata=_parsed(metadata))
    return File(path=canonical_path(path), size=len(data))


@router.delete("/{path:path}", status_code=204)
async def delete_file(authorized: MaySend, path: Name) -> None:
    await authorized.session.delete_file(path)


def _parsed(header: str | None) -> dict[str, Any]:
    try:
        return inputs.metadata(orjson.loads(header.encode("latin-1")) if header else None)
    except orjson.JSONDecodeError as error:
        raise InvalidInput(f"The header Rayagent-Metadata is not valid JSON: {error}.") from None
