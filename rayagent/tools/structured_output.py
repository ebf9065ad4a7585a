"""Answers of an agent's `output_type`."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from rayagent.core.output_types import parse, schema_of
from rayagent.core.text import REASONING_TAGS, compact_json
from rayagent.tools.repairs import spell
from rayagent.tools.text import describe, shorten

_FENCED = re.compile(r"^```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE | re.MULTILINE)
_THOUGHT_START = re.compile(rf"\s*<({REASONING_TAGS})>", re.IGNORECASE)
_THOUGHT_END = re.compile(rf"</({REASONING_TAGS})>", re.IGNORECASE)
_MAX_LISTED = 8
_BRACKETS = {"array": ("[", "]"), "object": ("{", "}")}


def instructions(given: str, output_type: Any) -> str:
    if output_type is None:
        return given
    schema = compact_json(schema_of(output_type))
    return f"{given}\n\nYour final answer is JSON alone, and fits this schema: {schema}".lstrip()


def check(output_type: Any, answer: str) -> tuple[str | None, str]:
    """The answer's JSON, or else what to tell the model. Never raises, whatever validators do."""
    try:
        text = next(filter(_is_json, _candidates(output_type, answer)), answer)
        parse(output_type, text)
    except ValidationError as error:
        problems = [f"{spell(e['loc']) or 'it'}: {e['msg']}" for e in error.errors()[:_MAX_LISTED]]
    except BaseException as error:
        problems = [f"checking it raised {describe(error)}"]
    else:
        # As written, since what a model dumps need not be what it accepts.
        return text.strip(), ""
    listed = "; ".join(shorten(each, 400) for each in problems)
    return None, f"The answer does not fit the schema ({listed})."


def _candidates(output_type: Any, answer: str) -> Iterator[str]:
    """Where the JSON may be. The whole comes first, since its strings can hold tags and fences."""
    yield answer
    if fenced := _FENCED.fullmatch(answer.strip()):
        yield fenced[1]
    # Reasoning may hold drafts. Some servers put its opening tag in the prompt, so only the
    # closing one is in the answer.
    if end := _THOUGHT_END.search(answer):
        yield (answer := answer[end.end() :])
    elif _THOUGHT_START.match(answer):
        return
    if fenced := _FENCED.search(answer):
        yield fenced[1]
    # From the first bracket to the last, so that neither a fragment nor one of two is taken.
    schema = schema_of(output_type)
    kinds = {each.get("type", "object") for each in schema.get("anyOf", [schema])}
    pairs = [pair for kind, pair in _BRACKETS.items() if kind in kinds and pair[0] in answer]
    if pairs:
        opening, closing = min(pairs, key=lambda pair: answer.index(pair[0]))
        yield answer[answer.index(opening) : answer.rfind(closing) + 1]


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True
