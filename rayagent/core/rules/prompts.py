"""The next request to the model. It depends on the state alone, so a rebuild sends the same."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from rayagent.core import json_schemas, repairs
from rayagent.core.messages import AssistantMessage, ModelMessage, UserMessage
from rayagent.core.replies import Capacity, Prompt, ToolSchema
from rayagent.core.rules.context import ModelSpec, RuleContext

_DEFAULT_OUTPUT_TOKENS = 16_384
_MAX_LISTED_OUTPUT_TOKENS = 65_536
_MIN_OUTPUT_TOKENS = 256

_GO_ON = UserMessage(
    "[Your reply broke off there. Continue from that very point, without repeating anything.]"
)
_SMALLER_PARTS = UserMessage(
    "[Your last attempt hit the output limit before it was complete, and no tool call of it ran. "
    "Think more briefly, and work in smaller parts.]"
)


def next_prompt(ctx: RuleContext) -> Prompt:
    turn = ctx.turn
    messages = list(_with_bridges(repaired_messages(ctx)))
    if turn.step.hit_output_limit:
        messages.append(_SMALLER_PARTS)
    # A provider's own tools can have effects, and a probe's reply is thrown away.
    would_act_unseen = turn.step.trials.is_probe and ctx.policy.model.has_server_tools
    return Prompt(
        instructions=ctx.instructions,
        messages=messages,
        provider_session=ctx.state.provider_session,
        max_output_tokens=output_limit(ctx, ctx.policy.model, ctx.context_tokens)[0],
        tools=offered_tools(ctx),
        allow_calls=not (turn.wrap_up or would_act_unseen),
        lower_effort=turn.step.lower_effort,
        first_token_timeout=ctx.limits.first_token_timeout,
        stall_timeout=ctx.limits.stall_timeout,
        output_schema=ctx.policy.output_schema if enforces_schema(ctx) else None,
    )


def repaired_messages(ctx: RuleContext, *other_readers: str) -> list[ModelMessage]:
    """The live context without what the turn's model, or one of these others, refuses."""
    model = ctx.policy.model.identity
    messages = repairs.marked(ctx.state.messages, ctx.turn.step.trials.repair, model)
    return [repairs.as_sent(message, model, *other_readers) for message in messages]


def without_images(prompt: Prompt, lost: set[str]) -> Prompt:
    """A blob that has gone from the store must not fail every later request."""
    return replace(prompt, messages=[repairs.without_images(m, lost) for m in prompt.messages])


def enforces_schema(ctx: RuleContext) -> bool:
    """Whether the next request asks the provider to make the answer fit the output type."""
    policy, state = ctx.policy, ctx.state
    if policy.output_schema is None or policy.model.has_server_tools:
        return False
    if policy.output_key in state.reduced_schemas | ctx.turn.step.trials.repair.tools:
        return False
    # The rest of an answer that broke off is not a whole JSON value.
    continues = any(
        isinstance(each, AssistantMessage) and each.partial for each in state.messages[-1:]
    )
    return not continues and (policy.model.enforces_schema_beside_tools or not offered_tools(ctx))


def offered_tools(ctx: RuleContext) -> tuple[ToolSchema, ...]:
    """The tools to list in the next request.

    `workspace_read` is listed from the start, since any tool can return a long output, and changing
    the list later would empty prompt caches and void signed reasoning.

    An agent with no tools gets it only for a file, because its server may take no tools at all.
    """
    policy = ctx.policy
    if not (policy.has_tools or ctx.state.files):
        return ()
    if not (ctx.state.reduced_schemas or ctx.turn.step.trials.repair.tools):
        return tuple(spec.schema for spec in policy.tools.values())
    tools = (json_schemas.reduced(s.schema, schema_level(ctx, n)) for n, s in policy.tools.items())
    return tuple(filter(None, tools))


def schema_level(ctx: RuleContext, tool: str) -> int:
    key = ctx.policy.schema_key(tool)
    return ctx.turn.step.trials.repair.tools.get(key) or ctx.state.reduced_schemas.get(key, 0)


def output_limit(ctx: RuleContext, model: ModelSpec, prompt_tokens: int) -> tuple[int, str]:
    """The most that a reply may hold, and where that figure comes from."""
    if stated := model.stated.max_output_tokens:
        return stated, "Model(max_output_tokens=)"
    listed = ctx.state.capacities.get(model.identity, Capacity()).max_output_tokens
    limit, source = (
        (min(listed, _MAX_LISTED_OUTPUT_TOKENS), "the model's catalog")
        if listed
        else (_DEFAULT_OUTPUT_TOKENS, "rayagent's default")
    )
    if window := ctx.window(model):
        # The prompt's size is partly an estimate, and some servers refuse a sum over the window.
        left = window - prompt_tokens
        room = max(left - prompt_tokens // 4 - 64, left // 2)
        if room < limit:
            return min(limit, max(room, _MIN_OUTPUT_TOKENS)), "what is left of the context window"
    return limit, source


def _with_bridges(messages: list[ModelMessage]) -> Iterator[ModelMessage]:
    """Follow each broken-off reply with a user message, as several providers demand."""
    for message, following in zip_longest(messages, messages[1:]):
        if not (isinstance(message, UserMessage) and message.resent):
            yield message
        broke_off = isinstance(message, AssistantMessage) and message.partial
        if broke_off and not isinstance(following, UserMessage):
            yield _GO_ON
