"""How a tool's output and a user's images are split between the journal and blobs."""

from dataclasses import dataclass, field, replace

from rayagent.core.documents import Document
from rayagent.core.images import Image
from rayagent.core.messages import DocumentRef, ImageRef
from rayagent.core.milestones import FileWritten
from rayagent.core.results import INLINE_BYTES, ToolResult
from rayagent.core.state import State
from rayagent.core.workspace import content_digest

READ_FILE = "workspace_read"
"""The built-in tool that pages through a stored file."""

_PREVIEW_CHARACTERS = 2048
_CAPTION_CHARACTERS = 4096


@dataclass(frozen=True, slots=True)
class Output:
    """A result as the model gets it. Its `blobs` must be stored before it is recorded."""

    text: str
    images: tuple[ImageRef, ...] = ()
    files: tuple[FileWritten, ...] = ()
    blobs: dict[str, bytes] = field(default_factory=dict)
    structured: bool = False
    documents: tuple[DocumentRef, ...] = ()


def blob_name(state: State, data: bytes) -> str:
    # The origin keeps a deleted session's blobs apart from those of the next under its id.
    return f"{state.origin}-{content_digest(data)}"


def attach(
    state: State, text: str, images: tuple[Image, ...], documents: tuple[Document, ...] = ()
) -> Output:
    refs = tuple(
        ImageRef(url=each.url)
        if each.url
        else ImageRef(blob_name(state, each.data), each.media_type)
        for each in images
    )
    blobs = {ref.blob: each.data for ref, each in zip(refs, images, strict=True) if ref.blob}
    attached = tuple(
        DocumentRef(
            blob_name(state, each.data), each.media_type, name=each.name, size=len(each.data)
        )
        for each in documents
    )
    blobs |= {ref.blob: each.data for ref, each in zip(attached, documents, strict=True)}
    return Output(text, refs, blobs=blobs, documents=attached)


def fit(state: State, call_id: str, result: ToolResult) -> Output:
    """Spill oversized text to a file of the session."""
    whole = replace(attach(state, result.text, result.images), structured=result.structured)
    data = result.text.encode()
    if len(data) <= INLINE_BYTES:
        return whole
    new = FileWritten(f"outputs/{call_id}.txt", blob_name(state, data), len(data))
    # The same output keeps its path, so that a model which repeats a step is seen to.
    file = next((each for each in state.files.values() if each.blob == new.blob), new)
    shown = _CAPTION_CHARACTERS if result.images else _PREVIEW_CHARACTERS
    what = "a trimmed copy" if result.trimmed else f"its first {shown:,} characters"
    text = (
        f"[The output has {len(data):,} bytes and is stored whole at {file.path}. "
        f"Page through it with {READ_FILE}. Here follows {what}.]\n"
        f"{result.trimmed or result.text[:shown]}"
    )
    return replace(whole, text=text, files=(file,), blobs={**whole.blobs, file.blob: data})
