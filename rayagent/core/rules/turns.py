"""The course of a turn. The driver asks three things, after every change and after every restart:

what follows from the state (`advance`), what should be running (`jobs`), and when to ask again
(`next_deadline`).
"""

from dataclasses import dataclass, field

from rayagent.core import milestones as m
from rayagent.core.output import Output
from rayagent.core.replies import Capacity
from rayagent.core.rules import (
    background,
    budgets,
    calls,
    compaction,
    guards,
    handoffs,
    ownership,
    rollouts,
    timers,
)
from rayagent.core.rules.context import ModelSpec, RuleContext
from rayagent.core.rules.endings import end, fail
from rayagent.core.rules.outcomes import end_call
from rayagent.core.state import CallState, State


@dataclass(frozen=True, slots=True)
class _Job:
    after_commit: bool = field(default=False, compare=False, kw_only=True)
    """It may start only once all that has been recorded is stored. Others run ahead of that."""


@dataclass(frozen=True, slots=True)
class LookUp(_Job):
    turn: str
    """Part of its identity: a look-up can fail its turn, and the next turn must start its own."""
    model: str


@dataclass(frozen=True, slots=True)
class CheckInput(_Job):
    turn: str
    input: str


@dataclass(frozen=True, slots=True)
class Instruct(_Job):
    turn: str
    agent: str


@dataclass(frozen=True, slots=True)
class Ask(_Job):
    turn: str
    attempt: int


@dataclass(frozen=True, slots=True)
class Run(_Job):
    call: str
    interruptions: int
    cancel: bool = False
    """Stop the call and learn how it ended."""


@dataclass(frozen=True, slots=True)
class Erase(_Job):
    origin: int


@dataclass(frozen=True, slots=True)
class Deliver(_Job):
    call: str
    number: int


Job = LookUp | CheckInput | Instruct | Ask | Run | Erase | Deliver


def advance(ctx: RuleContext) -> list[m.Milestone]:
    """The next milestones that need nothing from outside; none when there are no more."""
    state, policy = ctx.state, ctx.policy
    turn = state.turn
    if apart := timers.fire(state, ctx.now, ctx.limits) or _end_background_calls(ctx):
        return apart
    if turn is None:
        return [
            m.TurnStarted(
                each.id, policy.model.name, policy.version, guards.needs_check(ctx, each.accepted)
            )
            for each in state.queue[:1]
        ]
    if turn.stopping:
        return _wind_down(ctx)
    if turn.answered:
        return [end(ctx.state, turn)]
    if exhausted := budgets.exhausted(ctx):
        return [exhausted]
    if turn.flaw:
        return [budgets.correct_answer(ctx)]
    if turn.step.calls or turn.pending:
        return calls.advance(ctx)
    if turn.attempt:
        return []
    if state.batch_settings.paused:
        return rollouts.pause(ctx)
    if taken_back := handoffs.take_back(ctx):
        return taken_back
    if _preparations(ctx):
        return []
    if described := _describe_models(ctx):
        return described
    if turn.input.accepted.purpose == "compact":
        return _compact_on_request(ctx)
    if turn.step.retry is None:
        return _at_step_boundary(ctx) or _attempt(ctx)
    return _attempt(ctx) if ctx.now >= turn.step.retry.not_before else []


def jobs(ctx: RuleContext) -> list[Job]:
    """What should be running. The driver starts what is missing and cancels the rest."""
    state = ctx.state
    return [
        *(_run(state, call, call.cancel_requested) for call in state.running_in_background),
        *(Deliver(call, number) for call, number in state.undelivered_messages.items()),
        *_turn_jobs(ctx),
    ]


def cleanup_jobs(state: State) -> list[Job]:
    """The jobs that need no agent, so that any owner can do them."""
    return [Erase(state.origin)] if state.deletion else []


def holds_up_its_job(state: State, milestone: m.Milestone) -> bool:
    """Whether the job that has recorded this must wait until it is stored.

    A write never runs before its intent is stored, nor any call before its approval.
    """
    return isinstance(milestone, m.CallStarted) and bool(
        milestone.ticket or state.call(milestone.call).check.approval
    )


def may_share_a_commit(milestone: m.Milestone) -> bool:
    """Whether a commit that ends with this should wait a moment for more.

    A read runs ahead of its commit, and most have their result sooner than a PUT would take.
    """
    return isinstance(milestone, m.CallStarted) and not milestone.ticket


def _run(state: State, call: CallState, cancel: bool = False) -> Run:
    # A change of owner is stored first. Until then, a ticket may still be the old owner's to use,
    # and a hook or tool that took the last process down could do so again, uncounted.
    waits = bool(call.ticket or call.crashes or (state.turn and state.turn.crashes))
    return Run(call.id, call.interruptions, cancel, after_commit=waits)


def _turn_jobs(ctx: RuleContext) -> list[Job]:
    turn = ctx.state.turn
    if turn is None or turn.parked:
        return []
    if turn.stopping:
        open_calls = [c for c in turn.open_calls if c.ticket or (c.child and c.child.ending)]
        return [_run(ctx.state, call, cancel=True) for call in open_calls]
    if turn.attempt:
        # A first attempt changes nothing outside. A retry must be counted before it is made, and
        # a provider's own tools can have effects.
        waits = bool(turn.step.retry or turn.crashes or ctx.policy.model.has_server_tools)
        return [Ask(turn.id, turn.attempt.number, after_commit=waits)]
    if turn.step.calls or turn.pending:
        scripts = [turn.call(call.script) for call in turn.open_calls if call.script]
        return [_run(ctx.state, call) for call in scripts + calls.runnable(ctx)]
    return _preparations(ctx)


def _preparations(ctx: RuleContext) -> list[Job]:
    """What has to be done before the next request to the model."""
    turn = ctx.turn
    waits = bool(turn.crashes)  # As for a call: the application's code may be what crashed.
    if unchecked := turn.input if turn.unchecked else guards.steer_to_check(ctx):
        return [CheckInput(turn.id, unchecked.id, after_commit=waits)]
    if guards.needs_instructions(ctx):
        return [Instruct(turn.id, ctx.state.active_agent, after_commit=waits)]
    return [LookUp(turn.id, model.identity) for model in _unlisted(ctx)]


def next_deadline(ctx: RuleContext) -> float | None:
    """When time alone will next give `advance` something to say."""
    turn, times = ctx.state.turn, ownership.deadlines(ctx.state)
    if turn is None or turn.stopping:
        return min(times, default=None)
    moves = (background.moves_at(ctx, call) for call in turn.open_calls)
    times += [moment for moment in moves if moment is not None]
    if turn.working_since is not None:
        times.append(ctx.now + ctx.time_left)
    # Even if it is past: the clock may have moved on since `advance` found it too early.
    if turn.step.retry and not (turn.attempt or turn.pending or turn.parked or _preparations(ctx)):
        times.append(turn.step.retry.not_before)
    return min(times, default=None)


def _wind_down(ctx: RuleContext) -> list[m.Milestone]:
    turn = ctx.turn
    if turn.attempt:
        return [m.AttemptFailed(turn.id, "stopped", kept=ctx.streamed())]
    return calls.wind_down(ctx) if turn.open_calls else [end(ctx.state, turn)]


def _end_background_calls(ctx: RuleContext) -> list[m.Milestone]:
    """End a background call that is cancelled or has lost its tool, unless it has a ticket."""
    for call in ctx.state.background.values():
        if call.cancel_requested and not call.ticket:
            stopped = "Nobody waits for its job any more." if call.handle else "It was stopped."
            return end_call(ctx, call, "cancelled", Output(stopped))
        spec = ctx.policy.tools_by_agent.get(call.agent, {}).get(call.tool)
        changed = spec is None or spec.signature != call.check.signature
        if changed and not call.ticket and call.handle is None:
            return end_call(ctx, call, "error", Output("Its tool was changed or removed."))
    return []


def _at_step_boundary(ctx: RuleContext) -> list[m.Milestone]:
    state, turn = ctx.state, ctx.turn
    if state.notices:
        return [m.Noted(turn.id, state.notices[0])]
    if turn.wrap_up and turn.wrap_up_steps < budgets.WRAP_UP_STEPS:
        return []
    if turn.wrap_up and ctx.policy.typed:
        message = f"The turn reached {turn.wrap_up} with no answer of its output type. Raise that."
        return [fail(turn, "invalid_output", message)]
    if turn.wrap_up:
        return [end(ctx.state, turn)]
    return budgets.warn_or_wrap_up(ctx) or [
        m.Steered(turn.id, each.id) for each in state.queue if each.accepted.steers == turn.id
    ]


def _attempt(ctx: RuleContext) -> list[m.Milestone]:
    turn = ctx.turn
    cut = compaction.cut_now(ctx)
    if turn.step.overflowed and not cut:
        return [compaction.give_up(ctx)]
    return [_start_attempt(ctx, cut)]


def _start_attempt(ctx: RuleContext, cut: int) -> m.AttemptStarted:
    model = ctx.policy.summary_model if cut else ctx.policy.model
    return m.AttemptStarted(ctx.turn.id, cut, model.provider, model.name)


def _compact_on_request(ctx: RuleContext) -> list[m.Milestone]:
    turn = ctx.turn
    if turn.summary_error:
        return [fail(turn, "compaction_failed", f"The summary failed: {turn.summary_error}")]
    cut = 0 if turn.step.summarized else compaction.cut_now(ctx)
    return [_start_attempt(ctx, cut) if cut else end(ctx.state, turn)]


def _underspecified(ctx: RuleContext) -> dict[ModelSpec, None]:
    """The models whose context window or output limit must be looked up in the catalog."""
    return dict.fromkeys(
        model
        for model in (ctx.policy.model, ctx.policy.summary_model)
        if not (model.stated.context_window and model.stated.max_output_tokens)
    )


def _unlisted(ctx: RuleContext) -> list[ModelSpec]:
    return [model for model in _underspecified(ctx) if model.identity not in ctx.catalog]


def _describe_models(ctx: RuleContext) -> list[m.Milestone]:
    # A catalog that did not answer this time leaves what it said before.
    return [
        m.ModelDescribed(model.identity, listed)
        for model in _underspecified(ctx)
        if (listed := ctx.catalog[model.identity])
        not in (Capacity(), ctx.state.capacities.get(model.identity))
    ]
