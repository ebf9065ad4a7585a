"""One item that a provider refuses must not fail every later turn.

Errors seldom say which image or message they mean, so it is found by trial. Each refused attempt
is followed by one that leaves out other suspects: first one at a time, then in larger groups. A
refusal costs no tokens. The repair becomes permanent only when the model answers, so nothing is
lost if the cause was something else, such as a wrong setting.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from rayagent.core import json_schemas
from rayagent.core.messages import AssistantMessage, ModelMessage
from rayagent.core.repairs import Repair, image_key
from rayagent.core.replies import Suspicion
from rayagent.core.rules import prompts
from rayagent.core.rules.context import RuleContext

T = TypeVar("T")

_MAX_TRIALS = 32
"""The most repairs to try in one step, whatever the provider says."""
_LIKELY_ALONE, _OTHERS_ALONE = 8, 4
_TOOLS_ALONE = 2
"""After this many tools, the provider is taken to refuse a keyword that any may have."""


def next_repair(ctx: RuleContext, suspicion: Suspicion) -> Repair | None:
    """What the next attempt leaves out. None when there is nothing more to try."""
    step = ctx.turn.step
    if len(step.repairs) >= _MAX_TRIALS:
        return None
    # Build on the repair in force, since the request may have two faults of different kinds.
    current = step.repair
    if suspicion.kind == "tool":
        candidates = [replace(current, tools=_reduced_further(ctx, suspicion.named))]
    elif suspicion.kind == "message":
        candidates = [replace(current, messages=each) for each in _message_groups(ctx)]
    else:
        candidates = [replace(current, images=each) for each in _image_groups(ctx, suspicion)]
    if suspicion.kind == "unknown":
        # With nothing to go by, a turn's own input is not given up. The next turn tries without it.
        earlier = [index for index in _unanswered(ctx) if index < ctx.turn.earlier_messages]
        candidates += [replace(current, images=(), messages=each) for each in _groups(earlier, [])]
    return next((each for each in candidates if each not in (current, *step.repairs)), None)


def describe(ctx: RuleContext, repair: Repair) -> str:
    levels = {name: repair.tools.get(ctx.policy.schema_key(name), 0) for name in ctx.policy.tools}
    simplified = [name for name, level in levels.items() if 0 < level < json_schemas.WITHHELD]
    withheld = [name for name, level in levels.items() if level == json_schemas.WITHHELD]
    changes = {
        f"has a note in place of {_count(len(repair.images), 'image')}": repair.images,
        f"has a note in place of {_count(len(repair.messages), 'message')}": repair.messages,
        f"has a simpler schema for {', '.join(simplified)}": simplified,
        f"does not offer {', '.join(withheld)}": withheld,
    }
    return f"The next attempt {' and '.join(text for text, some in changes.items() if some)}."


def _reduced_further(ctx: RuleContext, named: Sequence[str]) -> dict[str, int]:
    step, policy = ctx.turn.step, ctx.policy
    offered = [tool.name for tool in prompts.offered_tools(ctx)]
    levels = dict(step.repair.tools)
    for name in offered:
        key, level = policy.schema_key(name), prompts.schema_level(ctx, name)
        if name in named:
            levels[key] = level + 1
        elif not named:  # A tool is never taken away on a guess.
            levels[key] = min(level + 1, json_schemas.IN_PROSE)
        elif len(step.repair.tools) >= _TOOLS_ALONE:
            levels[key] = max(level, json_schemas.SIMPLIFIED)
    return levels


def _image_groups(ctx: RuleContext, suspicion: Suspicion) -> list[tuple[str, ...]]:
    messages = ctx.state.messages
    every = _images_in(messages)
    new = _images_in([messages[index] for index in _unanswered(ctx)])
    likely = [key for key in every if key in suspicion.named] or new
    return _groups(likely, [key for key in every if key not in likely])


def _message_groups(ctx: RuleContext) -> list[tuple[int, ...]]:
    new = _unanswered(ctx)
    older = range(min(new, default=len(ctx.state.messages)))
    # An input that has failed its own turn is likelier than the one that follows it.
    return _groups(new, list(reversed(older)))


def _groups(likely: list[T], others: list[T]) -> list[tuple[T, ...]]:
    """The sets of items to try leaving out, from the smallest loss to the largest."""
    half = len(others) // 2
    groups = [
        *([each] for each in likely[:_LIKELY_ALONE]),
        *(likely[:-1], likely),
        *([each] for each in others[:_OTHERS_ALONE]),
        *(others[:half], others[half:], others, likely + others),
    ]
    return [tuple(group) for group in groups if group]


def _unanswered(ctx: RuleContext) -> list[int]:
    """The indexes of the messages that no model has answered yet, and so none has accepted."""
    messages = ctx.state.messages
    start = len(messages)
    while start and not _is_an_answer(messages[start - 1]):
        start -= 1
    indexes = range(start, len(messages))
    return [index for index in indexes if not isinstance(messages[index], AssistantMessage)]


def _is_an_answer(message: ModelMessage) -> bool:
    return isinstance(message, AssistantMessage) and bool(message.text.strip() or message.calls)


def _images_in(messages: list[ModelMessage]) -> list[str]:
    pictured = (each for each in messages if not isinstance(each, AssistantMessage))
    return list(dict.fromkeys(image_key(image) for each in pictured for image in each.images))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
