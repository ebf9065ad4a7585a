"""What a batch asks of its rows' sessions, and what is kept of their replies for training."""

from dataclasses import asdict, replace

from rayagent.core import milestones as m
from rayagent.core import token_ids
from rayagent.core.commands import BatchSettings, Score
from rayagent.core.digests import digest
from rayagent.core.replies import Prompt, Reply
from rayagent.core.rules.context import RuleContext
from rayagent.core.state import State
from rayagent.errors import NotFound


def adjust(state: State, settings: BatchSettings | None, is_new: bool) -> list[m.Milestone]:
    """New settings are stored only for a row that has work left, or to unpause one."""
    # A later run of the batch knows nothing of the weights that an earlier one moved on to.
    if settings and not settings.model:
        settings = replace(state.batch_settings, paused=settings.paused)
    matters = is_new or state.turn or state.queue or state.background or state.batch_settings.paused
    if settings is None or settings == state.batch_settings or not matters:
        return []
    return [m.BatchAdjusted(settings)]


def pause(ctx: RuleContext) -> list[m.Milestone]:
    return [] if ctx.turn.parked else [m.TurnParked(ctx.turn.id, paused=True)]


def score(state: State, new: Score) -> list[m.Milestone]:
    """A scorer's first value for a turn stands. A failure does not."""
    if not state.session:
        raise NotFound("The row's session was deleted while it was being scored.")
    old = state.score
    stands = old and old.value is not None and (old.scorer, old.turn) == (new.scorer, new.turn)
    return [] if stands or old == new else [m.Scored(new)]


def settings_of_the_turn(state: State, own_model: str) -> m.InputAccepted | None:
    """`own_model` is what `BatchSettings.replaces` must be for its model to count."""
    current, batch = state.current_input, state.batch_settings
    if current and batch.model and batch.replaces == own_model and not current.accepted.model:
        return replace(current.accepted, model=batch.model)
    return current.accepted if current else None


def for_training(
    ctx: RuleContext, prompt: Prompt, reply: Reply, version: str | None
) -> m.ForTraining | None:
    state = ctx.state
    if not (state.in_batch or reply.tokens):
        return None
    offered = m.Offered(prompt.instructions, prompt.tools)
    return m.ForTraining(
        version or reply.version or ctx.policy.version,
        reply.reasoning,
        reply.tokens and token_ids.shortened(reply.tokens, state.last_tokens),
        None if digest(asdict(offered)) == state.last_offered else offered,
    )
