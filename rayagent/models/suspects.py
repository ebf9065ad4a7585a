"""Which part of a request a provider has refused, as far as the wording of its error tells.

This is only a first guess. The rules try the request without these suspects and then without
others, and keep a change only if the model then answers.
"""

import re
from dataclasses import replace

from rayagent.core.messages import AssistantMessage
from rayagent.core.replies import Prompt, Suspicion

_SCHEMA = re.compile(
    r"schema|function_?declarations|\btools(\[|\.)\d|invalid (function|tool) (name|param)|grammar",
    re.IGNORECASE,
)
_IMAGE = re.compile(
    r"image|\bvision\b|multi-?modal|media[ _]type|download|\bpdf\b|file_data|content\[\]\.type",
    re.IGNORECASE,
)
_LINK = re.compile(r"download|fetch|retriev|(?<!image_)\burl\b|invalid_image_url", re.IGNORECASE)
_FILTERED = re.compile(
    r"content[ _-]?(filter|management|policy|exists risk)|usage polic|moderation|flagged"
    r"|invalid_prompt|_policy\b|policy_?violation|\bsafety\b|prohibited|guardrail"
    r"|inappropriate|data_?inspection",
    re.IGNORECASE,
)
_TOOL_NUMBER = re.compile(r"(?:\btools|function_?declarations)[\[.](\d{1,4})", re.IGNORECASE)
_TOOL_NAME = re.compile(r"(?:(?:function|tool):? |['\"`])([\w-]+)")


def suspicion_in(wording: str, status: int, prompt: Prompt) -> Suspicion | None:
    suspicion = _hinted_at(wording, prompt)
    if status < 500:
        return suspicion or (Suspicion("unknown") if status in (400, 422) else None)
    # Servers such as llama.cpp answer an image or a schema that they cannot read with a 500. But a
    # 5xx that speaks of a content filter means that the filter is down.
    if suspicion is None or suspicion.kind == "message":
        return None
    return replace(suspicion, server_error=True)


def _hinted_at(wording: str, prompt: Prompt) -> Suspicion | None:
    if prompt.tools and _SCHEMA.search(wording) and "response_format" not in wording:
        return Suspicion("tool", _tools_named(wording, prompt))
    if _FILTERED.search(wording):
        return Suspicion("message")
    pictured = (each for each in prompt.messages if not isinstance(each, AssistantMessage))
    images = [image for message in pictured for image in message.images]
    links = tuple(image.url for image in images if image.url)
    named = tuple(link for link in links if link.partition("?")[0] in wording)
    if named or (images and _IMAGE.search(wording)):
        return Suspicion("image", named or (links if _LINK.search(wording) else ()))
    return None


def _tools_named(wording: str, prompt: Prompt) -> tuple[str, ...]:
    # In Google's tools[0].function_declarations[3], only the second number counts.
    numbered = re.sub(r"tools\[0\]\.(?=function_?[dD]ecl)", "", wording)
    numbers = {int(number) for number in _TOOL_NUMBER.findall(numbered)}
    names = set() if numbers else set(_TOOL_NAME.findall(wording))
    listed = enumerate(tool.name for tool in prompt.tools)
    return tuple(name for number, name in listed if number in numbers or name in names)
