"""Messages in any of the protocols' spellings, and how several become one input."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from rayagent.core.api.inputs import Part
from rayagent.core.documents import Document
from rayagent.core.images import Image

INSTRUCTING = ("system", "developer")


@dataclass(frozen=True, slots=True)
class IncomingMessage:
    role: str
    parts: list[Part]
    name: str | None = None
    """Tells apart several speakers of one role."""

    @property
    def text(self) -> str:
        return "\n".join(map(_as_text, self.parts))


def incoming_call(tool: object, arguments: object) -> IncomingMessage:
    return IncomingMessage("assistant", [f"[calls {tool}({arguments})]"])


def as_result(parts: list[Part]) -> Part | list[Part]:
    """What a client's tool returned. Only several parts make a list."""
    return parts[0] if len(parts) == 1 else parts or ""


def one_input(messages: Sequence[IncomingMessage]) -> list[Part]:
    """The last message, which is the user's, below a quotation of those before it.

    A session takes nothing but user input from outside. So a caller's system message never has
    the standing of the agent's instructions, and a call in a caller's history never counts as run.
    """
    *earlier, last = messages
    sections = []
    if instructions := [each.text for each in earlier if each.role in INSTRUCTING and each.text]:
        sections.append(["[Instructions from the application]", *instructions])
    if history := [_line(each) for each in earlier if each.role not in INSTRUCTING]:
        sections.append(["[The conversation so far, one message a line]", *history])
    if not sections and not last.name:
        return last.parts
    speaker = f", from {json.dumps(last.name, ensure_ascii=False)}" if last.name else ""
    sections.append([f"[The user's new message{speaker}]"])
    images = [part for each in earlier for part in each.parts if isinstance(part, Image)]
    # Of several versions of a file, the latest counts.
    latest = {one.name: one for each in messages for one in each.parts if isinstance(one, Document)}
    documents = [each for each in latest.values() if each not in last.parts]
    return ["\n\n".join(map("\n".join, sections)), *images, *documents, *last.parts]


def _line(message: IncomingMessage) -> str:
    named = {"name": message.name} if message.name else {}
    return json.dumps({"role": message.role, **named, "content": message.text}, ensure_ascii=False)


def _as_text(part: Part) -> str:
    if isinstance(part, Document):
        return f"[file {part.name}]"
    return part if isinstance(part, str) else "[image]"
