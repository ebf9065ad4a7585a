"""The course of a turn. The driver asks three things, after every change and after every restart:

what follows from the state (`advance`), what should be running (`jobs`), and when to ask again
(`alarm`).
"""

from dataclasses import dataclass

from rayagent.core import milestones as m
from rayagent.core.output import Output
from rayagent.core.replies import Capacity
from rayagent.core.rules import background, budgets, calls, compaction, ownership, timers
from rayagent.core.rules.endings import end, fail
from rayagent.core.rules.outcomes import end_call
from rayagent.core.scene import ModelSpec, Scene
from rayagent.core.state import State


@dataclass(frozen=True, slots=True)
class LookUp:
    model: str


@dataclass(frozen=True, slots=True)
class Ask:
    turn: str
    attempt: int


@dataclass(frozen=True, slots=True)
class Run:
    call: str
    interruptions: int
    halt: bool = False
    """Stop the call and learn how it ended."""


@dataclass(frozen=True, slots=True)
class Scrub:
    origin: int


@dataclass(frozen=True, slots=True)
class Deliver:
    call: str
    number: int


Job = LookUp | Ask | Run | Scrub | Deliver


def advance(scene: Scene) -> list[m.Milestone]:
    """The next milestones that need nothing from outside; none when there are no more."""
    state, policy = scene.state, scene.policy
    turn = state.turn
    if apart := timers.fire(state, scene.now) or _end_background_calls(scene):
        return apart
    if turn is None:
        return [
            m.TurnStarted(each.id, policy.model.name, policy.version) for each in state.queue[:1]
        ]
    if turn.stopping:
        return _wind_down(scene)
    if turn.answered:
        return [end(turn)]
    if exhausted := budgets.exhausted(scene):
        return [exhausted]
    if turn.flaw:
        return [budgets.correct_answer(scene)]
    if turn.step.calls or turn.pending:
        return calls.advance(scene)
    if turn.attempt or _unlisted(scene):
        return []
    if described := _describe_models(scene):
        return described
    if turn.input.accepted.purpose == "compact":
        return _compact_on_request(scene)
    if turn.step.retry is None:
        return _at_step_boundary(scene) or _attempt(scene)
    return _attempt(scene) if scene.now >= turn.step.retry.not_before else []


def jobs(scene: Scene) -> list[Job]:
    """What should be running. The driver starts what is missing and cancels the rest."""
    state = scene.state
    return [
        *(Run(call.id, call.interruptions, call.halted) for call in state.running_in_background),
        *(Deliver(call, number) for call, number in state.letters_owed.items()),
        *_turn_jobs(scene),
    ]


def chores(state: State) -> list[Job]:
    """The jobs that need no agent, so that any owner can do them."""
    return [Scrub(state.origin)] if state.deletion else []


def _turn_jobs(scene: Scene) -> list[Job]:
    turn = scene.state.turn
    if turn is None or turn.parked:
        return []
    if turn.stopping:
        open_calls = [c for c in turn.open_calls if c.ticket or (c.child and c.child.ending)]
        return [Run(call.id, call.interruptions, halt=True) for call in open_calls]
    if turn.attempt:
        return [Ask(turn.id, turn.attempt.number)]
    if turn.step.calls or turn.pending:
        scripts = [turn.call(call.script) for call in turn.open_calls if call.script]
        return [Run(call.id, call.interruptions) for call in scripts + calls.runnable(scene)]
    return [LookUp(model.identity) for model in _unlisted(scene)]


def alarm(scene: Scene) -> float | None:
    """When time alone will next give `advance` something to say."""
    turn, times = scene.state.turn, ownership.deadlines(scene.state)
    if turn is None or turn.stopping:
        return min(times, default=None)
    moves = (background.moves_at(scene, call) for call in turn.open_calls)
    times += [moment for moment in moves if moment is not None]
    if turn.working_since is not None:
        times.append(scene.now + scene.time_left)
    # Even if it is past: the clock may have moved on since `advance` found it too early.
    if turn.step.retry and not turn.attempt and not _unlisted(scene):
        times.append(turn.step.retry.not_before)
    return min(times, default=None)


def _wind_down(scene: Scene) -> list[m.Milestone]:
    turn = scene.turn
    if turn.attempt:
        return [m.AttemptFailed(turn.id, "stopped", kept=scene.streamed())]
    return calls.wind_down(scene) if turn.open_calls else [end(turn)]


def _end_background_calls(scene: Scene) -> list[m.Milestone]:
    """Those that are not to go on, and that no keeper has to be asked about."""
    for call in scene.state.background.values():
        if call.halted and not call.ticket:
            stopped = "Nobody waits for its job any more." if call.handle else "It was stopped."
            return end_call(scene, call, "cancelled", Output(stopped))
        spec = scene.policy.tools.get(call.tool)
        changed = spec is None or spec.signature != call.check.signature
        if changed and not call.ticket and call.handle is None:
            return end_call(scene, call, "error", Output("Its tool was changed or removed."))
    return []


def _at_step_boundary(scene: Scene) -> list[m.Milestone]:
    state, turn = scene.state, scene.turn
    if state.notices:
        return [m.Noted(turn.id, state.notices[0])]
    if turn.wrap_up and turn.wrap_up_steps < budgets.WRAP_UP_STEPS:
        return []
    if turn.wrap_up and scene.policy.typed:
        message = f"The turn reached {turn.wrap_up} with no answer of its output type. Raise that."
        return [fail(turn, "invalid_output", message)]
    if turn.wrap_up:
        return [end(turn)]
    return budgets.warn_or_wrap_up(scene) or [
        m.Steered(turn.id, each.id) for each in state.queue if each.accepted.steers == turn.id
    ]


def _attempt(scene: Scene) -> list[m.Milestone]:
    turn = scene.turn
    cut = compaction.cut_now(scene)
    if turn.step.overflowed and not cut:
        return [compaction.give_up(scene)]
    return [_start_attempt(scene, cut)]


def _start_attempt(scene: Scene, cut: int) -> m.AttemptStarted:
    model = scene.policy.summary_model if cut else scene.policy.model
    return m.AttemptStarted(scene.turn.id, cut, model.provider)


def _compact_on_request(scene: Scene) -> list[m.Milestone]:
    turn = scene.turn
    if turn.summary_error:
        return [fail(turn, "compaction_failed", f"The summary failed: {turn.summary_error}")]
    cut = 0 if turn.step.summarized else compaction.cut_now(scene)
    return [_start_attempt(scene, cut) if cut else end(turn)]


def _underspecified(scene: Scene) -> dict[ModelSpec, None]:
    """Those with a limit that the user has left to the catalog."""
    return dict.fromkeys(
        model
        for model in (scene.policy.model, scene.policy.summary_model)
        if not (model.stated.context_window and model.stated.max_output_tokens)
    )


def _unlisted(scene: Scene) -> list[ModelSpec]:
    return [model for model in _underspecified(scene) if model.identity not in scene.catalog]


def _describe_models(scene: Scene) -> list[m.Milestone]:
    # A catalog that did not answer this time leaves what it said before.
    return [
        m.ModelDescribed(model.identity, listed)
        for model in _underspecified(scene)
        if (listed := scene.catalog[model.identity])
        not in (Capacity(), scene.state.capacities.get(model.identity))
    ]
