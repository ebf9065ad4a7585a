"""A prompt as a Responses request."""

import re

from rayagent.core.messages import AssistantMessage, DocumentRef, ImageRef, ToolCall, ToolMessage
from rayagent.core.replies import Prompt
from rayagent.models.block_order import fill, is_opaque
from rayagent.models.history import effort, image_url, sendable
from rayagent.models.lenient_json import Json
from rayagent.models.model import Model
from rayagent.models.providers import provider_at

_VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MIN_OUTPUT_TOKENS = 16
"""OpenAI refuses a lower limit."""


def responses_request(model: Model, prompt: Prompt) -> Json:
    body: Json = {
        "model": model.name,
        "input": _input(model, prompt),
        "stream": True,
        "max_output_tokens": max(prompt.max_output_tokens, _MIN_OUTPUT_TOKENS),
        "store": False,
    }
    if prompt.instructions:
        body["instructions"] = prompt.instructions
    if provider_at(model.host) == "openai":
        body["prompt_cache_key"] = prompt.provider_session
    if prompt.tools or model.server_tools:
        body["tools"] = [
            {
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
                "strict": False,  # Strict mode would make every optional argument required.
            }
            for tool in prompt.tools
        ] + list(model.server_tools)
        if not prompt.allow_calls:
            body["tool_choice"] = "none"
    if schema := prompt.output_schema:
        named = {"name": "answer", "schema": schema, "strict": True}
        body["text"] = {"format": {"type": "json_schema", **named}}
    if level := effort(model, prompt):
        body["reasoning"] = {"effort": level}
    # OpenAI's models without reasoning refuse to be asked for it.
    if not model.name.startswith(("gpt-3", "gpt-4")):
        body["include"] = ["reasoning.encrypted_content"]
    return body


def _input(model: Model, prompt: Prompt) -> list[Json]:
    items: list[Json] = []
    for message in sendable(model, prompt, _VALID_ID):
        if isinstance(message, AssistantMessage):
            items += _assistant(message)
        elif isinstance(message, ToolMessage):
            output = _content(message.text, message.images, prompt)
            items.append(
                {"type": "function_call_output", "call_id": message.call_id, "output": output}
            )
        else:
            content = _content(message.text, message.images, prompt)
            items.append({"type": "message", "role": "user", "content": content})
    return items


def _content(text: str, images: tuple[ImageRef, ...], prompt: Prompt) -> str | list[Json]:
    if not images:
        return text
    parts = [{"type": "input_text", "text": text}] if text else []
    return parts + [_attachment(image, prompt) for image in images]


def _attachment(image: ImageRef, prompt: Prompt) -> Json:
    url = image_url(image, prompt)
    if isinstance(image, DocumentRef):
        return {"type": "input_file", "filename": image.name, "file_data": url}
    return {"type": "input_image", "image_url": url, "detail": "auto"}


def _assistant(message: AssistantMessage) -> list[Json]:
    layout: list[Json] = message.native or []
    reasoning = [item for item in layout if item.get("type") == "reasoning"]
    if message.unsigned or not all(map(_can_be_replayed, reasoning)):
        # An item with an id is refused without the reasoning that came before it.
        layout = [
            {name: value for name, value in item.items() if name != "id"}
            for item in layout
            if not is_opaque(item)
        ]
    items: list[Json] = []
    for part, fields in fill(layout, message):
        if isinstance(part, str) and "id" not in fields:  # Without one, it is no output item.
            items.append({"type": "message", **fields, "role": "assistant", "content": part})
        elif isinstance(part, str):
            content = [{"type": "output_text", "text": part, "annotations": []}]
            own = {"role": "assistant", "status": "completed", "content": content}
            items.append({"type": "message", **fields, **own})
        elif isinstance(part, ToolCall):
            call = {"call_id": part.id, "name": part.name, "arguments": part.arguments}
            items.append({"type": "function_call", **fields, **call})
        else:
            items.append(fields)
    while items and items[-1]["type"] == "reasoning":  # It is refused without what it led to.
        items.pop()
    return items


def _can_be_replayed(reasoning: Json) -> bool:
    """With only an id, it would be looked for in the provider's storage."""
    return bool(reasoning.get("encrypted_content") or reasoning.get("content"))
