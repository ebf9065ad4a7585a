"""What the end of a call's attempt means: a result, another attempt, or an unknown outcome."""

from dataclasses import replace

from rayagent.core import milestones as m
from rayagent.core.api.schemas import Pending
from rayagent.core.messages import Outcome
from rayagent.core.output import Output
from rayagent.core.results import NOT_KEPT, Interruption, ToolResult
from rayagent.core.rules import background
from rayagent.core.rules.context import RuleContext
from rayagent.core.rules.endings import fail
from rayagent.core.state import CallState
from rayagent.core.text import quote_call

_MAX_LOST_WORKERS = 3
_UNKNOWN = (
    "The outcome of this call is unknown: it may or may not have taken effect. Do not repeat it. "
    "Check with a read if you can, and tell the user. What happened: "
)
_REPEAT = (
    "A repeat, so nothing ran now: this is done only once, and above is the result of the earlier "
    "call, whose other arguments may have differed."
)


def rerun(call: CallState, ending: ToolResult | Interruption) -> m.CallInterrupted | None:
    """The milestone that allows another attempt, if one cannot do anything twice."""
    if isinstance(ending, ToolResult) or ending.cause not in ("lost", "void"):
        return None
    lost = ending.cause == "lost"
    if ending.began and call.check.effect == "write":
        return None
    if lost and call.losses + 1 >= _MAX_LOST_WORKERS:
        return None
    return m.CallInterrupted(call.turn, call.id, ending.began, lost)


def judge(call: CallState, ending: ToolResult | Interruption) -> tuple[Outcome, ToolResult]:
    changes_things = call.check.effect != "read"
    if isinstance(ending, ToolResult):
        if ending.is_success(call.check.effect):
            return "ok", ending
        uncertain, result = ending.status != "error", ending
    else:
        uncertain, result = ending.began, ToolResult(ending.message, "error")
    if changes_things and (uncertain or call.tainted):
        return "unknown", result
    stopped = isinstance(ending, Interruption) and ending.cause == "stopped"
    return "cancelled" if stopped else "error", result


def end_call(
    ctx: RuleContext,
    call: CallState,
    outcome: Outcome,
    output: Output,
    duplicate_of: str = "",
    repeat_of: str = "",
) -> list[m.Milestone]:
    text = output.text
    # No note is added to a result that a script parses, or that is the turn's final answer.
    is_for_the_model = not (call.check.final or call.script)
    if repeat_of and is_for_the_model:
        text = f"{text}\n[{_REPEAT}]"
    # An earlier attempt may have taken effect, and the failure of a later one does not rule that
    # out.
    if call.tainted and outcome not in ("ok", "background"):
        outcome = "unknown"
    if outcome == "unknown":
        text = _UNKNOWN + text
    spec = ctx.policy.tools.get(call.tool)
    if spec and spec.changes_files and call.attempts and outcome not in ("ok", "background"):
        text = f"{text}\n[{NOT_KEPT}]"
    if call.in_background:
        return background.conclude(ctx.state, call, outcome, replace(output, text=text))
    if call.check.runs_on == "script" and outcome != "ok":
        text += _what_it_changed(ctx, call)
    if call.check.repairs and is_for_the_model:
        text = f"{text}\n[{call.check.repairs}]"
    ended = result_of(call, outcome, replace(output, text=text), duplicate_of)
    ended = replace(ended, repeat_of=repeat_of)
    return [*output.files, ended, *(_escalate(ctx, call) if outcome == "unknown" else [])]


def result_of(
    call: CallState, outcome: Outcome, output: Output, duplicate_of: str = ""
) -> m.CallEnded:
    ended = m.CallEnded(
        call.turn, call.id, call.tool, outcome, output.text, output.images, duplicate_of
    )
    if not call.script:
        return ended
    blob = output.files[0].blob if output.files else ""
    return replace(ended, script=call.script, blob=blob, structured=output.structured)


def _what_it_changed(ctx: RuleContext, script: CallState) -> str:
    done = [
        quote_call(call.tool, call.arguments)
        for call in ctx.turn.step.calls
        if call.script == script.id and call.check.effect != "read"
        if call.ended and call.ended.outcome in ("ok", "background")
    ]
    return f"\nThese calls of it did run, so do not repeat them: {', '.join(done)}" if done else ""


def _escalate(ctx: RuleContext, call: CallState) -> list[m.Milestone]:
    turn, on_unknown = ctx.turn, ctx.policy.on_unknown
    if turn.stopping or on_unknown == "tell":
        return []
    if on_unknown == "ask":
        pending = Pending(
            call_id=call.id, tool=call.tool, arguments=call.arguments, kind="settlement"
        )
        return [m.CallHeld(turn.id, pending)]
    message = (
        f"The outcome of the call to {call.tool} is unknown. Check the outside system for its "
        f"effect, then settle call {call.id}."
    )
    return [fail(turn, "unknown_outcome", message, call_id=call.id, tool=call.tool)]
