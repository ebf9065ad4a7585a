"""What the application's own functions decide about a turn: its input, instructions and replies.

Each is asked by a job and its verdict is stored, so it need not give the same one after a restart.
"""

from dataclasses import replace

from rayagent.core import milestones as m
from rayagent.core.api.schemas import Pending
from rayagent.core.replies import Reply
from rayagent.core.rules import budgets
from rayagent.core.rules.context import RuleContext
from rayagent.core.rules.endings import end, fail
from rayagent.core.state import Input


def needs_check(ctx: RuleContext, accepted: m.InputAccepted) -> bool:
    """The result of a background call is not checked here, since `after_tool` has seen it."""
    return ctx.policy.checks_input and accepted.purpose == "answer" and not accepted.call


def steer_to_check(ctx: RuleContext) -> Input | None:
    """One that the turn would take in now, were it not for `before_turn`."""
    turn = ctx.turn
    if not ctx.policy.checks_input or turn.input.accepted.purpose == "compact":
        return None
    if turn.step.retry or turn.wrap_up or ctx.state.notices or budgets.warn_or_wrap_up(ctx):
        return None
    steers = (each for each in ctx.state.queue if each.accepted.steers == turn.id)
    return next((each for each in steers if needs_check(ctx, each.accepted)), None)


def after_check(ctx: RuleContext, checked: Input, objection: str) -> m.Milestone:
    turn = ctx.turn
    if checked is turn.input:
        blocked = replace(end(ctx.state, turn), stop_reason="blocked", output=objection)
        return blocked if objection else m.InputPassed(turn.id)
    if objection:  # The turn that it would have steered goes on.
        return m.TurnEnded(checked.id, "completed", "blocked", checked.at, output=objection)
    return m.Steered(turn.id, checked.id)


def needs_instructions(ctx: RuleContext) -> bool:
    state, accepted = ctx.state, ctx.turn.input.accepted
    if not ctx.policy.computes_instructions or accepted.purpose == "compact":
        return False
    return state.active_agent not in ctx.turn.instructed


def instructed(ctx: RuleContext, text: str) -> m.Instructed:
    is_stored = ctx.state.instructions.get(ctx.state.active_agent) == text
    return m.Instructed(ctx.turn.id, None if is_stored else text)


def no_instructions(ctx: RuleContext, raised: str) -> m.TurnStopping:
    message = f"The agent's instructions function failed with {raised}. The log has the details."
    return fail(ctx.turn, "instructions_failed", message)


def send_back(ctx: RuleContext, reply: Reply, reason: str) -> list[m.Milestone]:
    """Nothing of the reply is stored, so the model learns only the reason."""
    turn = ctx.turn
    made = 1 + turn.step.failures.get("withheld", 0)
    withheld = m.AttemptFailed(turn.id, "withheld", reason, discarded=True, usage=reply.usage)
    if made < ctx.limits.output_attempts:
        note = f"Your reply was withheld, and none of its calls ran. Write another. Why: {reason}"
        return [replace(withheld, next_attempt=made + 1), m.Noted(turn.id, note)]
    message = (
        f"after_reply sent back {made} replies of {turn.model}. Change the instructions, or raise "
        "Limits(output_attempts=)."
    )
    return [withheld, fail(turn, "reply_withheld", message, attempts=made)]


def withhold(ctx: RuleContext, reply: Reply, raised: str) -> list[m.Milestone]:
    message = (
        f"The reply is withheld: after_reply, or what makes its deps, raised {raised}. See the log."
    )
    return [
        m.AttemptFailed(ctx.turn.id, "withheld", discarded=True, usage=reply.usage),
        fail(ctx.turn, "guard_failed", message),
    ]


def wait_for_secrets(ctx: RuleContext, hook: str, reply: Reply | None = None) -> list[m.Milestone]:
    """The hook asked for one that a restart has lost. It is called again once that is given."""
    turn = ctx.turn
    pending = Pending(call_id=f"hook_{ctx.token()}", tool=hook, arguments={}, kind="secrets")
    if reply is None:
        return [m.CallHeld(turn.id, pending)]
    again = 2 + turn.step.failures.get("withheld", 0)
    withheld = m.AttemptFailed(
        turn.id, "withheld", discarded=True, usage=reply.usage, next_attempt=again
    )
    return [withheld, m.CallHeld(turn.id, pending)]
