"""What a hosted model takes and refuses, as far as its name tells.

A name that is newer than any known here is treated like the newest.
"""

import re

_GPT = re.compile(r"(?:ft:|openai\.)?gpt-(\d+)(?:\.(\d+))?(?![\d.])")
_O_SERIES = re.compile(r"(?:ft:)?o\d")
_ONLY_RESPONSES = re.compile(
    r"(gpt-\d|o\d).*-(pro|codex|deep-research|cyber|rosalind|law|healthcare)\b"
    r"|gpt-(daybreak|rosalind)|codex-mini|computer-use-preview"
)
# In claude-opus-4-20250514 the second number is a date. In claude-3-5-sonnet the family is last.
_CLAUDE = re.compile(r"claude-(?:[a-z]+-)?(\d)(?:[.-](\d)(?!\d))?|claude-(mythos|fable)")


def is_openai_reasoner(name: str) -> bool:
    return _gpt_version(name) >= (5, 0) or bool(_O_SERIES.match(name) or needs_responses(name))


def needs_responses(name: str) -> bool:
    """Whether OpenAI serves it on Responses alone."""
    return bool(_ONLY_RESPONSES.match(name))


def refuses_tools_on_chat(name: str, effort: str | None) -> bool:
    """From GPT-5.4, Chat Completions takes tools only without reasoning. From 5.6 that is not the
    default."""
    return effort != "none" and _gpt_version(name) >= ((5, 4) if effort else (5, 6))


def refuses_sampling(name: str, effort: str | None) -> bool:
    """Neither OpenAI nor Anthropic takes a temperature or the like from a model that reasons."""
    if is_openai_reasoner(name):
        off_by_default = (5, 1) <= _gpt_version(name) <= (5, 4) and not needs_responses(name)
        return effort != "none" if effort else not off_by_default
    claude = _claude_version(name)
    return claude is not None and (claude >= (4, 7) or effort not in (None, "none"))


def refuses_top_p_with_temperature(name: str) -> bool:
    return (_claude_version(name) or (0, 0)) >= (4, 1)


def takes_thinking_budget(name: str) -> bool:
    """Claude up to 4.5 takes a budget in tokens, and no effort."""
    claude = _claude_version(name)
    return claude is not None and claude <= (4, 5)


def _gpt_version(name: str) -> tuple[int, int]:
    found = _GPT.match(name)
    # Azure spells GPT-3.5 as gpt-35.
    return (int(found[1]), int(found[2] or 0)) if found and found[1] != "35" else (0, 0)


def _claude_version(name: str) -> tuple[int, int] | None:
    found = _CLAUDE.search(name)
    return (int(found[1] or 5), int(found[2] or 0)) if found else None
