"""A prompt as a Messages request."""

import re
from urllib.parse import quote

import orjson

from rayagent.core.messages import AssistantMessage, DocumentRef, ImageRef, ToolCall, ToolMessage
from rayagent.core.replies import Prompt
from rayagent.models import names
from rayagent.models.block_order import fill
from rayagent.models.history import effort, image_data, sendable
from rayagent.models.lenient_json import Json
from rayagent.models.model import Effort, Model, provider_of
from rayagent.models.providers import VERTEX_CLAUDE_PATH

_VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_THINKING = ("thinking", "redacted_thinking")
_CACHE = {"type": "ephemeral"}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384}
_MAX_BUDGET = 32768


def messages_request(model: Model, prompt: Prompt) -> Json:
    body: Json = {
        "model": model.name,
        "messages": _messages(model, prompt),
        "stream": True,
        "max_tokens": prompt.max_output_tokens,
        "cache_control": _CACHE,
    }
    if is_on_vertex(model):  # There, the name is part of the path.
        body |= {"model": None, "anthropic_version": "vertex-2023-10-16"}
    if provider_of(model) in ("bedrock", "vertex") and "cache_control" not in model.extra_body:
        # Every Claude on these clouds takes a mark on a block, and not every one takes it here.
        _mark_last_block(body["messages"], body.pop("cache_control"))
    if prompt.instructions.strip():
        body["system"] = [{"type": "text", "text": prompt.instructions}]
        # A mark of their own lets all of an agent's sessions share its tools and instructions.
        if cache := model.extra_body.get("cache_control", _CACHE):
            body["system"][0]["cache_control"] = cache
    if prompt.tools or model.server_tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in prompt.tools
        ] + list(model.server_tools)
        if not prompt.allow_calls:
            body["tool_choice"] = {"type": "none"}
    if level := effort(model, prompt):
        body |= _thinking(model, level, prompt.max_output_tokens)
    if schema := prompt.output_schema:
        body.setdefault("output_config", {})["format"] = {"type": "json_schema", "schema": schema}
    return body


def messages_path(model: Model) -> str:
    return f"{quote(model.name, safe='@')}:streamRawPredict" if is_on_vertex(model) else "messages"


def is_on_vertex(model: Model) -> bool:
    return str(model.base_url).endswith(VERTEX_CLAUDE_PATH)


def _mark_last_block(messages: list[Json], cache: Json) -> None:
    if messages and (last := messages[-1])["role"] == "user":
        if isinstance(last["content"], str):
            last["content"] = [{"type": "text", "text": last["content"]}]
        last["content"][-1]["cache_control"] = cache


def _thinking(model: Model, level: Effort, max_output_tokens: int) -> Json:
    if level == "none":
        return {"thinking": {"type": "disabled"}}
    if not names.takes_thinking_budget(model.name):
        level = "low" if level == "minimal" else level
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}}
    budget = min(_BUDGETS.get(level, _MAX_BUDGET), max_output_tokens // 2)
    if budget < _BUDGETS["minimal"]:
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": budget}}


def _messages(model: Model, prompt: Prompt) -> list[Json]:
    parts: list[tuple[str, list[Json]]] = []
    for message in sendable(model, prompt, _VALID_ID):
        if isinstance(message, AssistantMessage):
            parts.append(("assistant", _assistant(message)))
        elif isinstance(message, ToolMessage):
            parts.append(("user", [_result(message, prompt)]))
        else:
            parts.append(("user", _content(message.text, message.images, prompt)))
    messages = _joined(_without_orphans(parts))
    if messages and messages[-1]["role"] == "assistant":
        last = messages[-1]["content"][-1]
        if last["type"] == "text":  # A final assistant message may not end in white space.
            last["text"] = last["text"].rstrip()
    for wire in messages:
        # Some servers' chat templates silently drop text that comes as a list of blocks.
        match wire["content"]:
            case [{"type": "text", "text": text, **others}] if not others:
                wire["content"] = text
    return messages


def _joined(parts: list[tuple[str, list[Json]]]) -> list[Json]:
    messages: list[Json] = []
    for role, blocks in parts:
        if all(block["type"] in _THINKING for block in blocks):
            continue
        if messages and messages[-1]["role"] == role:
            messages[-1]["content"] += blocks
        else:
            messages.append({"role": role, "content": blocks})
    return messages


def _without_orphans(parts: list[tuple[str, list[Json]]]) -> list[tuple[str, list[Json]]]:
    """Drop server tool blocks that lost their other half to a cancelled pause or a compaction."""
    used: set[str] = set()
    unanswered: set[str] = set()
    orphans: set[str] = set()
    for role, blocks in parts:
        if role == "user":
            if blocks[0]["type"] != "tool_result":
                orphans |= unanswered
            continue
        for block in blocks:
            if block["type"].endswith("_tool_use"):
                used.add(block["id"])
                unanswered.add(block["id"])
            elif use := block.get("tool_use_id"):
                unanswered.discard(use)
                if use not in used:
                    orphans.add(use)
    if not orphans:
        return parts
    return [
        (
            role,
            [block for block in blocks if block.get("tool_use_id", block.get("id")) not in orphans],
        )
        for role, blocks in parts
    ]


def _assistant(message: AssistantMessage) -> list[Json]:
    blocks: list[Json] = []
    for part, fields in fill(message.native or [], message):
        if isinstance(part, str):
            blocks.append({"type": "text", "text": part, **fields})
        elif isinstance(part, ToolCall):
            arguments = orjson.Fragment(part.arguments)
            blocks.append(
                {"type": "tool_use", "id": part.id, "name": part.name, "input": arguments}
            )
        elif not (message.unsigned and fields["type"] in _THINKING):
            blocks.append(fields)
    return blocks


def _result(message: ToolMessage, prompt: Prompt) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": message.call_id}
    if message.images:
        block["content"] = _content(message.text, message.images, prompt)
    else:
        block["content"] = message.text if message.text.strip() else "(no output)"
    if message.failed:
        block["is_error"] = True
    return block


def _content(text: str, images: tuple[ImageRef, ...], prompt: Prompt) -> list[Json]:
    blocks: list[Json] = [{"type": "text", "text": text}] if text.strip() else []
    return blocks + [_attachment(image, prompt) for image in images]


def _attachment(image: ImageRef, prompt: Prompt) -> Json:
    if isinstance(image, DocumentRef):
        return {"type": "document", "title": image.name, "source": _source(image, prompt)}
    return {"type": "image", "source": _source(image, prompt)}


def _source(image: ImageRef, prompt: Prompt) -> Json:
    if image.url:
        return {"type": "url", "url": image.url}
    return {"type": "base64", "media_type": image.media_type, "data": image_data(image, prompt)}
