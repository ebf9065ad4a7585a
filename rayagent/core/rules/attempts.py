"""What a model's attempt comes to: a reply, another attempt, or the end of the turn."""

from dataclasses import replace
from itertools import takewhile

from rayagent.core import milestones as m
from rayagent.core.limits import overload_timeout
from rayagent.core.messages import AssistantMessage, ModelMessage
from rayagent.core.replies import Failure, Reply, Suspicion
from rayagent.core.rules import refusals
from rayagent.core.rules.context import RuleContext
from rayagent.core.rules.endings import fail
from rayagent.core.rules.prompts import output_limit

_RETRY_PAUSE = 0.25
_MAX_BACKOFF = 30.0
LONGEST_WAIT_WITH_A_FALLBACK = 10.0
# These do not show that anything is wrong with the model's server.
_NO_FAULT_OF_THE_SERVER = ("truncated", "context_overflow", "withheld")

# The limit that counts each reason's attempts, and what else helps once they are spent.
_BUDGETS = {
    "first_token_timeout": ("first_token_attempts", "allow more with first_token_timeout"),
    "stalled": ("stall_attempts", "allow longer pauses with stall_timeout"),
    "transient": ("transient_attempts", "send the input again once the provider has recovered"),
    "server_tool_timeout": ("server_tool_attempts", "ask for less work of the provider's tools"),
    "truncated": ("truncation_attempts", "set a higher Model(max_output_tokens=)"),
}


def failure_of(ctx: RuleContext, reply: Reply) -> Failure | None:
    """Why the reply cannot be accepted, if it cannot.

    One that hit the output limit is still accepted if it has some text or calls, and no call was
    cut short.
    """
    empty = not reply.text.strip() and not reply.calls
    if _is_empty_refusal(reply):
        # A content filter would refuse every later request that holds the same item, so look for
        # that item.
        asked = ctx.policy.summary_model if ctx.turn.step.trials.cut else ctx.policy.model
        message = f"{asked.name} refused to answer."
        refusal = Failure("fatal", "bad_request", message, suspicion=Suspicion("content"))
        if refusals.next_repair(ctx, refusal):
            return refusal
    if reply.failure or not (reply.broken_call or (reply.finish == "length" and empty)):
        return reply.failure
    model = ctx.policy.model
    limit, source = output_limit(ctx, model, ctx.context_tokens)
    what = "in the middle of a tool call" if reply.broken_call else "before it said anything"
    message = f"{model.name} hit its output limit of {limit:,} tokens (from {source}) {what}."
    return Failure("truncated", "truncated", message)


def end_probe(ctx: RuleContext, reply: Reply) -> m.AttemptFailed | None:
    """If the attempt was a probe and the provider accepted it, the step goes on with another."""
    if not ctx.turn.step.trials.is_probe or reply.failure or _is_empty_refusal(reply):
        return None
    repair = refusals.after_probe(ctx)
    message = f"The provider accepted that request. {refusals.describe(ctx, repair)}"
    return m.AttemptFailed(
        ctx.turn.id,
        "refused",
        message,
        usage=reply.usage,
        next_attempt=_next_trial(ctx),
        repair=repair,
        answered=True,
    )


def retry_summary(ctx: RuleContext, reply: Reply) -> m.AttemptFailed | None:
    """Another attempt at a summary that was refused, if anything is left to try."""
    failure = failure_of(ctx, reply)
    if failure is None or failure.reason != "fatal":
        return None
    return _after_refusal(ctx, failure, m.AttemptFailed(ctx.turn.id, "refused", usage=reply.usage))


def whole_answer(ctx: RuleContext, reply: Reply) -> str:
    """The reply's text, after that of the attempts which it continues."""
    pieces = takewhile(
        lambda each: isinstance(each, AssistantMessage) and each.partial,
        reversed(ctx.state.messages),
    )
    return "".join(each.text for each in reversed(list(pieces))) + reply.text


def accept(
    ctx: RuleContext, reply: Reply, checks: tuple[m.Check, ...], author: str
) -> m.ModelReplied:
    """`reply.calls` have their ids by now, and `checks` has one entry for each."""
    model = ctx.policy.model.identity
    return m.ModelReplied(
        ctx.turn.id,
        author,
        reply.text,
        reply.calls,
        checks,
        reply.native,
        reply.finish,
        reply.usage,
        repair_for=model if ctx.turn.step.trials.repair.size and model != author else "",
    )


def recover(ctx: RuleContext, reply: Reply, failure: Failure) -> list[m.Milestone]:
    turn, reason = ctx.turn, failure.reason
    reset = reason == "server_tool_timeout"
    # No ids come with a reply that broke off, so to go on from its text would leave a gap in them.
    discarded = failure.void or reset or ctx.policy.model.records_tokens
    nothing_came_out = reason == "truncated" and not reply.text.strip() and not reply.broken_call
    failed = m.AttemptFailed(
        turn.id,
        reason,
        failure.message,
        kept="" if discarded else reply.text,
        discarded=discarded,
        usage=reply.usage,
        lower_effort=nothing_came_out and turn.truncations == 0,
        # Changed even when no attempt follows, or the next turn would be routed to the same stuck
        # server.
        provider_session=ctx.token() if reset else "",
        voids_signatures=failure.code == "bad_signature",
        overloaded=failure.overloaded and overload_timeout(ctx.limits) > 0,
    )
    made = 1 + (turn.truncations if reason == "truncated" else turn.step.failures.get(reason, 0))
    delay = _delay(ctx, failure, made)
    advice = _why_not_again(ctx, failure, made, delay)
    next_model = ctx.policy.next_model
    if next_model and _is_failing(ctx, failure, delay):
        return [_fall_back(failed, made, next_model)]
    # Some servers answer a bad image with a 500, so a transient failure gets its retries first.
    if (advice is not None or reason == "context_overflow") and (
        repaired := _after_refusal(ctx, failure, failed)
    ):
        return [repaired]
    if advice is None:
        return [replace(failed, next_attempt=made + 1, delay=delay)]
    if next_model:
        return [_fall_back(failed, made, next_model)]
    message = f"{failure.message} {advice}".strip()
    return [
        failed,
        fail(turn, failure.code, message, reason=reason, attempts=made, model=turn.model),
    ]


def _is_failing(ctx: RuleContext, failure: Failure, delay: float) -> bool:
    """Whether to go to the next model though this one has attempts left.

    A refused request is mended first, if it can be. Otherwise one item in it would send every later
    turn of the session to the next model.
    """
    suspicion, step = failure.suspicion, ctx.turn.step
    is_refusal = suspicion and not suspicion.server_error
    if is_refusal or step.trials.answered or failure.reason in _NO_FAULT_OF_THE_SERVER:
        return False
    has_failed_before = any(each not in _NO_FAULT_OF_THE_SERVER for each in step.failures)
    return has_failed_before or delay > LONGEST_WAIT_WITH_A_FALLBACK


def _fall_back(failed: m.AttemptFailed, made: int, model: str) -> m.AttemptFailed:
    message = f"{failed.message} The next attempt goes to {model}."
    return replace(failed, message=message, next_attempt=made + 1, fallback=model)


def _after_refusal(
    ctx: RuleContext, failure: Failure, failed: m.AttemptFailed
) -> m.AttemptFailed | None:
    """Another attempt without what the provider has refused, if anything is left to try."""
    repair = refusals.next_repair(ctx, failure)
    if repair:
        change = refusals.describe(ctx, repair)
    elif failed.voids_signatures and any(map(_is_signed, ctx.state.messages)):
        change = "The next attempt leaves that out."
    else:
        return None
    return replace(
        failed,
        reason="refused",
        message=f"{failure.message} {change}",
        next_attempt=_next_trial(ctx),
        repair=repair,
        server_error=bool(failure.suspicion and failure.suspicion.server_error),
    )


def _next_trial(ctx: RuleContext) -> int:
    return ctx.turn.step.failures.get("refused", 0) + 2


def _is_empty_refusal(reply: Reply) -> bool:
    return reply.finish == "refusal" and not (reply.text.strip() or reply.calls or reply.failure)


def _is_signed(message: ModelMessage) -> bool:
    if not isinstance(message, AssistantMessage) or message.unsigned:
        return False
    return bool(message.native or any(call.native for call in message.calls))


def _delay(ctx: RuleContext, failure: Failure, made: int) -> float:
    if failure.reason == "first_token_timeout":
        return _RETRY_PAUSE
    if failure.reason != "transient":
        return 0
    jitter = int(ctx.token()[:4], 16) / 0xFFFF
    backoff = min(_MAX_BACKOFF, _RETRY_PAUSE * 2.0 ** min(made, 16)) * (1 + jitter) / 2
    return round(max(backoff, failure.retry_after or 0), 3)


def _why_not_again(ctx: RuleContext, failure: Failure, made: int, delay: float) -> str | None:
    """None to try again. Otherwise advice for the error, which may be empty."""
    if failure.reason == "fatal":
        return ""
    if failure.reason == "context_overflow":
        if made == 1:
            return None
        return "It is still too long after a summary. Set Model(context_window=), or send less."
    setting, remedy = _BUDGETS[failure.reason]
    step, allowed = ctx.turn.step, getattr(ctx.limits, setting)
    if failure.overloaded and (timeout := overload_timeout(ctx.limits)):
        if made >= allowed and step.overload_wait + delay > timeout:
            return f"That was attempt {made}. Raise Limits(overload_timeout=), or {remedy}."
    elif made - (step.overloads if failure.reason == "transient" else 0) >= allowed:
        return f"That was attempt {made} of {made}. Raise Limits({setting}=), or {remedy}."
    silent = failure.reason == "first_token_timeout"
    needed = delay + (ctx.limits.first_token_timeout if silent else 0)
    if needed > ctx.time_left:
        return (
            f"Another attempt could take {needed:g} s, and the turn has {ctx.time_left:.0f} s "
            "left. Raise Limits(turn_timeout=), or try again later."
        )
    return None
