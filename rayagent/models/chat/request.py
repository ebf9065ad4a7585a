"""A prompt as a Chat Completions request."""

import re

from rayagent.core.messages import AssistantMessage, DocumentRef, ImageRef, ToolCall, ToolMessage
from rayagent.core.replies import Prompt
from rayagent.models import names
from rayagent.models.chat import token_ids
from rayagent.models.history import effort, image_url, sendable
from rayagent.models.lenient_json import Json
from rayagent.models.model import Model, streams
from rayagent.models.providers import provider_at

_VALID_ID = re.compile(r"[!-~]{1,40}")
_MISTRAL_MODEL = re.compile(r"(mi[sx]|minis|magis|codes|devs|pix)tral", re.IGNORECASE)
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def chat_request(model: Model, prompt: Prompt) -> Json:
    provider = provider_at(model.host)
    # OpenAI's reasoning models refuse max_tokens, and Ollama reads nothing else.
    new_limit = provider in ("openai", "azure") or names.is_openai_reasoner(model.name)
    body: Json = {
        "model": model.name,
        "messages": _messages(model, prompt),
        "stream": streams(model),
        "max_completion_tokens" if new_limit else "max_tokens": prompt.max_output_tokens,
    }
    # Mistral sends usage unasked, and refuses fields that it does not know.
    if streams(model) and provider != "mistral":
        body["stream_options"] = {"include_usage": True}
    if model.record_tokens:
        body |= token_ids.ASKING
    if provider == "openai":
        body["prompt_cache_key"] = prompt.provider_session
    if prompt.tools or model.server_tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters,
                },
            }
            for tool in prompt.tools
        ] + list(model.server_tools)
        if not prompt.allow_calls:
            body["tool_choice"] = "none"
    if schema := prompt.output_schema:
        named = {"name": "answer", "schema": schema, "strict": True}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    if level := effort(model, prompt):
        if provider == "openrouter":
            body["reasoning"] = {"effort": level}
        else:
            body["reasoning_effort"] = level
    return body


def _messages(model: Model, prompt: Prompt) -> list[Json]:
    provider = provider_at(model.host)
    messages: list[Json] = []
    if prompt.instructions:
        messages.append({"role": "system", "content": prompt.instructions})
    # A tool message holds only text, so images follow all of their step's results.
    result_images: list[Json] = []

    def add_user(text: str, images: tuple[ImageRef, ...]) -> None:
        if messages and messages[-1]["role"] == "tool" and _MISTRAL_MODEL.search(model.name):
            # Mistral refuses a user message straight after a result.
            messages.append({"role": "assistant", "content": "I have the results."})
        parts = [*result_images, *_parts(text, images, prompt)]
        messages.append({"role": "user", "content": parts if images or result_images else text})
        result_images.clear()

    for message in sendable(model, prompt, _VALID_ID):
        if isinstance(message, ToolMessage):
            text = message.text or ("(see the images below)" if message.images else "(no output)")
            messages.append({"role": "tool", "tool_call_id": message.call_id, "content": text})
            if message.images:
                caption = f"Images from the tool call {message.call_id}:"
                result_images += _parts(caption, message.images, prompt)
        elif isinstance(message, AssistantMessage):
            if result_images:
                add_user("", ())
            _append_assistant(messages, _assistant(message, provider))
        else:
            add_user(message.text, message.images)
    if result_images:
        add_user("", ())
    if model.name.startswith("anthropic/") and "cache_control" not in model.extra_body:
        _mark_for_caching(messages)
    return messages


def _parts(text: str, images: tuple[ImageRef, ...], prompt: Prompt) -> list[Json]:
    parts: list[Json] = [{"type": "text", "text": text}] if text else []
    return parts + [_attachment(image, prompt) for image in images]


def _attachment(image: ImageRef, prompt: Prompt) -> Json:
    url = image_url(image, prompt)
    if isinstance(image, DocumentRef):
        return {"type": "file", "file": {"filename": image.name, "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


def _assistant(message: AssistantMessage, provider: str) -> Json:
    wire: Json = {"role": "assistant", "content": message.text or None}
    if provider == "deepseek":  # It wants the field even on another model's replies.
        wire["reasoning_content"] = ""
    if message.native:
        wire |= message.native
        if message.unsigned:
            wire.pop("reasoning_details", None)
        if message.unsigned or provider == "groq":  # Groq refuses what it has sent.
            wire.pop("reasoning", None)
    if message.calls:
        calls = [_call(call, message.unsigned) for call in message.calls]
        if provider in ("gemini", "vertex"):
            calls[0].setdefault("extra_content", _UNSIGNED)
        wire["tool_calls"] = calls
    return wire


def _call(call: ToolCall, signature_void: bool) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    wire: Json = {"id": call.id, "type": "function", "function": function}
    if call.native:
        is_void = signature_void and "google" in call.native
        wire["extra_content"] = _UNSIGNED if is_void else call.native
    return wire


def _append_assistant(messages: list[Json], wire: Json) -> None:
    if messages and messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]:
        wire["content"] = messages.pop()["content"] + (wire["content"] or "")
    messages.append(wire)


def _mark_for_caching(messages: list[Json]) -> None:
    """Claude behind a gateway such as OpenRouter caches only up to marked parts."""
    for message in messages[:1] + messages[1:][-1:]:
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
        if message["content"]:
            message["content"][-1]["cache_control"] = {"type": "ephemeral"}
