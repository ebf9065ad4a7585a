"""Files that come with an input. Tools get them all, and the model is also shown some."""

import json
import mimetypes
from dataclasses import KW_ONLY, dataclass

from rayagent.core.messages import DocumentRef, ImageRef, UserMessage
from rayagent.core.workspace import MAX_FILE_BYTES, canonical_path
from rayagent.errors import InvalidInput

PDF, TEXT, OTHER = "application/pdf", "text/plain", "application/octet-stream"
MAX_SHOWN_TEXT_BYTES = 128 << 10


@dataclass(frozen=True, slots=True, repr=False)
class Document:
    """A file for the model and its tools: `Document(path.read_bytes(), name="report.pdf")`."""

    data: bytes
    _: KW_ONLY
    name: str
    """Its path in the session's workspace."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", canonical_path(self.name))
        if not isinstance(self.data, bytes) or not self.data:
            raise InvalidInput(f"The document {self.name} needs bytes, as from path.read_bytes().")
        if len(self.data) > MAX_FILE_BYTES:
            raise InvalidInput(
                f"A document holds at most {MAX_FILE_BYTES >> 20} MiB. Split {self.name}.",
                code="too_large",
            )
        named, actual = mimetypes.guess_type(f"/{self.name}")[0] or "", self.media_type
        if named == PDF and actual != PDF:
            raise InvalidInput(f"{self.name} is not a PDF. Export it again, or rename it.")
        if named.startswith("text/") and actual == OTHER:
            raise InvalidInput(f"{self.name} is not UTF-8 text. Save it as UTF-8.")

    def __repr__(self) -> str:
        return f"Document({self.name!r}, {len(self.data):,} bytes)"

    @property
    def media_type(self) -> str:
        if self.data.lstrip(b"\xef\xbb\xbf\r\n ").startswith(b"%PDF-"):
            return PDF
        try:
            return OTHER if "\0" in self.data.decode() else TEXT
        except UnicodeDecodeError:
            return OTHER


def user_message(
    text: str, images: tuple[ImageRef, ...], documents: tuple[DocumentRef, ...]
) -> UserMessage:
    """The text names each document, so that the model can have a tool open one that it lacks."""
    if not documents:
        return UserMessage(text, images)
    notes = [
        f"[Attached, and stored in the workspace: {json.dumps(each.name, ensure_ascii=False)}, "
        f"{each.size:,} bytes.]"
        for each in documents
    ]
    return UserMessage(
        "\n".join([text, *notes]).lstrip("\n"), (*images, *filter(_is_shown, documents))
    )


def split(attached: tuple[ImageRef, ...]) -> tuple[tuple[ImageRef, ...], tuple[DocumentRef, ...]]:
    documents = tuple(each for each in attached if isinstance(each, DocumentRef))
    return tuple(each for each in attached if each not in documents), documents


def _is_shown(document: DocumentRef) -> bool:
    is_short_text = document.media_type == TEXT and document.size <= MAX_SHOWN_TEXT_BYTES
    return is_short_text or document.media_type == PDF
