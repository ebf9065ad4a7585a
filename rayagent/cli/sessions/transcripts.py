"""A session's history as Chat Completions messages, which evaluation and tuning tools read."""

import json
from base64 import b64encode
from collections.abc import Awaitable, Callable
from typing import Any

from rayagent.core.api.schemas import Message
from rayagent.core.messages import ImageRef
from rayagent.handles import Session

ReadBlob = Callable[[str], Awaitable[bytes | None]]


async def transcript(session: Session, read: ReadBlob) -> dict[str, Any]:
    messages = [await _chat_message(message, read) for message in await session.messages()]
    whose = {"tenant": session.tenant} if session.tenant else {}
    return {"agent": session.agent, "session": session.id, **whose, "messages": messages}


async def _chat_message(message: Message, read: ReadBlob) -> dict[str, Any]:
    chat: dict[str, Any] = {"role": message.role, "content": await _content(message, read)}
    if message.calls:
        chat["tool_calls"] = [
            {
                "id": call.call_id,
                "type": "function",
                "function": {"name": call.tool, "arguments": json.dumps(call.arguments)},
            }
            for call in message.calls
        ]
    if message.call_id:
        chat["tool_call_id"] = message.call_id
    return chat


async def _content(message: Message, read: ReadBlob) -> list[dict[str, Any]] | None:
    """Never a plain string: Arrow, and so Ray Data, refuses a column that is of two types."""
    if message.calls and not message.content:
        return None
    urls = [await _url(image, read) for image in message.images]
    files = [
        {"filename": one.name, "file_data": await _url(one, read)} for one in message.documents
    ]
    return [
        {"type": "text", "text": message.content},
        *({"type": "file", "file": each} for each in files if each["file_data"]),
        *({"type": "image_url", "image_url": {"url": url}} for url in urls if url),
    ]


async def _url(image: ImageRef, read: ReadBlob) -> str:
    data = await read(image.blob) if image.blob else None
    return f"data:{image.media_type};base64,{b64encode(data).decode()}" if data else image.url
