"""One item that a provider refuses must not fail every later turn.

Errors seldom say which image, message or schema they mean, so it is found by trial:

1. The request is sent again unchanged, since the error may have been a stray one.
2. Suspects are left out until the model answers. The error's wording only decides their order.
3. If that took several items, they are put back, in halves and then in smaller parts, for as long
   as the model still answers.

A repair lasts only once the model has given the step's reply with it, and only for that model. So
nothing is lost if the cause was something else, such as a wrong setting.

The search assumes that leaving out more never hurts: once a request is refused, so is any that
leaves out only some of the same items, and those are not sent.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from rayagent.core import json_schemas
from rayagent.core.messages import AssistantMessage, ModelMessage, ToolMessage
from rayagent.core.repairs import Repair
from rayagent.core.replies import Failure, Suspicion
from rayagent.core.rules import prompts
from rayagent.core.rules.context import RuleContext

T = TypeVar("T")

_MAX_TRIALS = 64
"""For one request. After that, only the records of writes are still put back."""
_TRIED_ALONE = 4
"""How many of the likeliest items are each left out alone, which needs no narrowing down."""
_TOOLS_ALONE = 2
"""After this many tools, the provider is taken to refuse a keyword that any may have."""
_HURRY_AFTER = 3
"""Once this many turns have timed out in the search, an answer matters more than a small repair."""


def next_repair(ctx: RuleContext, failure: Failure) -> Repair | None:
    """What to leave out now that the attempt was refused. None when nothing is left to try."""
    if failure.suspicion is None:
        return None
    trials = ctx.turn.step.trials
    refused = [*trials.refused, trials.repair]
    if answered := _not_ruled_out(trials.answered[::-1], refused):
        return _narrowed(ctx, answered, refused)
    if len(refused) >= _MAX_TRIALS:
        return None
    candidate = _not_ruled_out(_candidates(ctx, failure, failure.suspicion), refused)
    is_first_refusal = not trials.refused
    return Repair() if candidate and is_first_refusal else candidate


def after_probe(ctx: RuleContext) -> Repair:
    """What to leave out now that a probe was answered: less, or the same for the real reply."""
    trials = ctx.turn.step.trials
    return _narrowed(ctx, trials.repair, trials.refused)


def describe(ctx: RuleContext, repair: Repair) -> str:
    levels = {name: repair.tools.get(ctx.policy.schema_key(name), 0) for name in ctx.policy.tools}
    simplified = [name for name, level in levels.items() if 0 < level < json_schemas.WITHHELD]
    withheld = [name for name, level in levels.items() if level == json_schemas.WITHHELD]
    changes = {
        f"has a note in place of {_count(len(repair.images), 'image')}": repair.images,
        f"has a note in place of {_count(len(repair.messages), 'message')}": repair.messages,
        f"has a simpler schema for {', '.join(simplified)}": simplified,
        f"does not offer {', '.join(withheld)}": withheld,
        "asks for the output type only in words": ctx.policy.output_key in repair.tools,
    }
    change = " and ".join(text for text, some in changes.items() if some)
    return f"The next attempt {change or 'is the same, in case that was a stray error'}."


def _not_ruled_out(repairs: Iterable[Repair], refused: list[Repair]) -> Repair | None:
    """The first that leaves out something more than each refused attempt did."""
    return next((each for each in repairs if not any(r.includes(each) for r in refused)), None)


# Finding a request that is answered


def _candidates(ctx: RuleContext, failure: Failure, suspicion: Suspicion) -> Iterator[Repair]:
    """The repairs to try, from the likeliest and smallest to one that leaves out every suspect."""
    trials = ctx.turn.step.trials
    images = _image_groups(ctx, suspicion)
    # A request that is too large gets a summary next, if leaving out images does not help.
    too_large = failure.reason == "context_overflow"
    schemas = [] if too_large or trials.cut or suspicion.kind == "content" else _schema_levels(ctx)
    messages = [] if too_large or suspicion.server_error else _message_groups(ctx, suspicion)
    every_suspect = Repair(
        images[-1] if images else (),
        messages[-1] if messages else (),
        schemas[-1] if schemas else {},
    )

    yield ctx.state.last_probe.within(every_suspect)
    if ctx.state.unfinished_searches >= _HURRY_AFTER:
        yield every_suspect
    # What the error points to is tried alone, and then on top of the repair in force. The request
    # may have two faults, of which that repair has mended one.
    if suspicion.kind == "tool" and (levels := _reduced_further(ctx, suspicion.named)):
        yield from (Repair(tools=levels), replace(trials.repair, tools=levels))
    yield from (Repair(images=each) for each in images)
    if suspicion.kind == "image" and images:
        yield replace(trials.repair, images=images[-1])
    by_schema = [Repair(tools=each) for each in schemas]
    by_message = [Repair(messages=each) for each in messages]
    yield from by_message + by_schema if suspicion.kind == "message" else by_schema + by_message
    yield every_suspect


def _image_groups(ctx: RuleContext, suspicion: Suspicion) -> list[tuple[tuple[int, int], ...]]:
    """The last group has them all."""
    urls, unanswered = _images(ctx), _unanswered(ctx)
    named = [key for key, url in urls.items() if url in suspicion.named]
    older = [key for key in urls if key[0] not in unanswered]
    new = [key for key in urls if key[0] in unanswered]
    # Under a limit on the number or size of images, leaving out any would do. So the oldest go
    # first, and those that the model has yet to see go last.
    return _groups(*_alone(named), older[:1], older, *_alone(new), older + new)


def _images(ctx: RuleContext) -> dict[tuple[int, int], str]:
    """Those that the model is still sent, oldest first, each with its URL if it is a link."""
    if ctx.turn.step.trials.cut:  # A summary's request is only text.
        return {}
    model = ctx.policy.model.identity
    return {
        (index, position): image.url
        for index, message in enumerate(ctx.state.messages)
        if not isinstance(message, AssistantMessage) and model not in message.refused_by
        for position, image in enumerate(message.images)
        if (model, position) not in message.refused_images
    }


def _message_groups(ctx: RuleContext, suspicion: Suspicion) -> list[tuple[int, ...]]:
    """The last group has them all."""
    messages, turn, trials = ctx.state.messages, ctx.turn, ctx.turn.step.trials
    end = trials.cut or len(messages)
    unanswered = _unanswered(ctx)
    # A request can have several faults, and an error names only one. So a message that was
    # suspected stays so, whatever the latest error points to.
    tried = {index for each in (*trials.refused, trials.repair) for index in each.messages}
    has_a_hint = suspicion.kind == "message" or any(i >= turn.earlier_messages for i in tried)
    if not (has_a_hint or trials.cut):
        # With nothing to go by, the turn's own input is the likeliest cause, and an error serves
        # its sender best. Messages are suspected once an earlier turn has gone unanswered too.
        end = min(end, turn.earlier_messages)
        if not (tried or any(index < turn.earlier_messages for index in unanswered)):
            return []
    every = [i for i in range(end) if ctx.policy.model.identity not in messages[i].refused_by]
    new = [index for index in every if index in unanswered]
    return _groups(*_alone(new), new, every)


def _schema_levels(ctx: RuleContext) -> list[dict[str, int]]:
    """No schema for the answer, then every tool's simplified, and then every tool's in prose."""
    policy, kept = ctx.policy, ctx.state.reduced_schemas
    keys = list(map(policy.schema_key, policy.tools)) if prompts.offered_tools(ctx) else []
    plain = _without_output_schema(ctx)
    steps = (
        plain | {key: level for key in keys if kept.get(key, 0) < level}
        for level in (0, json_schemas.SIMPLIFIED, json_schemas.IN_PROSE)
    )
    return list(filter(None, steps))


def _without_output_schema(ctx: RuleContext) -> dict[str, int]:
    """It goes before any tool's schema is reduced, since the instructions have it too."""
    key = ctx.policy.output_key
    is_suspect = prompts.enforces_schema(ctx) or key in ctx.turn.step.trials.repair.tools
    return {key: json_schemas.IN_PROSE} if is_suspect else {}


def _reduced_further(ctx: RuleContext, named: Sequence[str]) -> dict[str, int]:
    """The schema levels in force, with those of the named tools, or else of all, one further."""
    in_force = ctx.turn.step.trials.repair.tools
    levels = in_force | _without_output_schema(ctx)
    for tool in prompts.offered_tools(ctx):
        key, level = ctx.policy.schema_key(tool.name), prompts.schema_level(ctx, tool.name)
        if tool.name in named:
            levels[key] = level + 1
        elif not named:  # A tool is never taken away on a guess.
            levels[key] = min(level + 1, json_schemas.IN_PROSE)
        elif len(in_force) >= _TOOLS_ALONE:
            levels[key] = max(level, json_schemas.SIMPLIFIED)
    return levels


def _unanswered(ctx: RuleContext) -> set[int]:
    """The indexes of the messages that no model has answered yet, and so none has accepted."""
    messages = ctx.state.messages
    start = len(messages)
    while start and not _is_an_answer(messages[start - 1]):
        start -= 1
    indexes = range(start, len(messages))
    return {index for index in indexes if not isinstance(messages[index], AssistantMessage)}


def _is_an_answer(message: ModelMessage) -> bool:
    return isinstance(message, AssistantMessage) and bool(message.text.strip() or message.calls)


def _alone(items: list[T]) -> list[list[T]]:
    return [[each] for each in items[:_TRIED_ALONE]]


def _groups(*groups: list[T]) -> list[tuple[T, ...]]:
    return [tuple(group) for group in groups if group]


# Putting back what is harmless


def _narrowed(ctx: RuleContext, answered: Repair, refused: list[Repair]) -> Repair:
    """A part of the answered repair that is still worth trying, or else that repair itself."""
    return _not_ruled_out(_smaller(ctx, answered), refused) or answered


def _smaller(ctx: RuleContext, repair: Repair) -> Iterator[Repair]:
    """The repair with some of its items put back: many before few, and new before old."""
    trials = ctx.turn.step.trials
    has_trials_left = len(trials.refused) + len(trials.answered) < _MAX_TRIALS
    if ctx.state.unfinished_searches >= _HURRY_AFTER:
        has_trials_left &= ctx.time_left > ctx.limits.turn_timeout / 2
    # A model that cannot see that a write was made might make it again. So the records of writes
    # are put back first, and however many trials that takes.
    writes = _records_of_writes(ctx)
    messages = repair.messages if has_trials_left else sorted(writes.intersection(repair.messages))
    for part in _parts(sorted(messages, key=writes.__contains__)):
        yield replace(repair, messages=tuple(i for i in repair.messages if i not in part))
    if not has_trials_left:
        return
    # A message that cannot be put back whole may be refused only for its images.
    pictured = _images(ctx)
    for index in repair.messages:
        if own := {key for key in pictured if key[0] == index}:
            others = tuple(i for i in repair.messages if i != index)
            yield replace(repair, messages=others, images=tuple(sorted({*repair.images, *own})))
    if repair.tools:
        yield replace(repair, tools={})
    for images in _parts(repair.images):
        yield replace(repair, images=tuple(key for key in repair.images if key not in images))


def _parts(items: Sequence[T]) -> Iterator[set[T]]:
    """All the items, then halves, quarters and so on down to single ones, each from the end."""
    size = len(items)
    while size:
        yield from (set(items[end - size : end]) for end in range(len(items), size - 1, -size))
        size //= 2


def _records_of_writes(ctx: RuleContext) -> set[int]:
    """The indexes of the calls that may have changed something, and of their results."""
    reads = {
        name
        for name, spec in ctx.policy.tools.items()
        if spec.effect == "read" and spec.runs_on != "script" and not spec.changes_files
    }
    asked_at: dict[str, int] = {}
    records = set()
    for index, message in enumerate(ctx.state.messages):
        if isinstance(message, AssistantMessage):
            asked_at |= {call.id: index for call in message.calls if call.name not in reads}
        elif isinstance(message, ToolMessage) and message.call_id in asked_at:
            records |= {asked_at[message.call_id], index}
    return records


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
