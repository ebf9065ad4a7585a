"""The budgets of a turn."""

import math

from pydantic import (
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from rayagent.core.settings import Settings


class Limits(Settings):
    """Times are seconds. Every count lives in the journal, so a restart does not refill it."""

    max_queued: NonNegativeInt = 100

    first_token_timeout: NonNegativeFloat = 90
    """Zero disables it."""
    first_token_attempts: PositiveInt = 2
    stall_timeout: PositiveFloat = 240
    stall_attempts: PositiveInt = 2
    transient_attempts: PositiveInt = 5
    overload_timeout: NonNegativeFloat = 300
    """How long a step waits out a provider that is overloaded or limits its rate. Setting
    `transient_attempts` alone turns that off, so that it is the exact number of attempts."""
    server_tool_attempts: PositiveInt = 2
    truncation_attempts: PositiveInt = 3
    output_attempts: PositiveInt = 3
    """How many answers may fail the agent's `output_type`, or be sent back by `after_reply`."""

    turn_timeout: PositiveFloat = 600
    """Working time only: not time queued, down, or waiting for a person or a resource."""
    max_steps: PositiveInt = 100
    max_tool_calls: NonNegativeInt | None = None
    max_turn_tokens: PositiveInt | None = None
    max_cost: PositiveFloat | None = None
    """Dollars, with those of sub-agents. Every model that the turn can use needs a price."""
    max_handoffs: NonNegativeInt = 5
    max_crashes: PositiveInt = 5
    compact_at_tokens: PositiveInt | None = None

    tool_timeout: PositiveFloat = 300
    """For tools that state no timeout of their own."""
    background_after: NonNegativeFloat | None = None
    """A call that runs for longer moves to the background, unless its tool states otherwise."""
    max_parallel_tools: PositiveInt = 8
    max_parallel_agents: PositiveInt = 4
    max_depth: NonNegativeInt = 3
    """How many levels of sub-agents there may be below this one."""
    max_sub_agents: NonNegativeInt = 100
    """How many sub-agent sessions a turn may begin, at all levels together."""
    max_timer_turns: NonNegativeInt = 1000
    """How often the model's own timers may fire in a row, with no input from anybody else."""
    max_identical_failures: PositiveInt = 3
    max_tool_failures: PositiveInt = 8
    max_repeats: PositiveInt = 3
    """Identical steps with identical results before the model is told. Two more end the turn."""
    resource_timeout: PositiveFloat = 300
    """How long a call waits for a resource that no node has, so an autoscaler can add one."""
    approval_timeout: PositiveFloat | None = None
    """An approval or client-side result not given by then counts as denied."""


def overload_timeout(limits: Limits) -> float:
    stated = limits.model_fields_set
    counts_alone = "transient_attempts" in stated and "overload_timeout" not in stated
    return 0 if counts_alone else limits.overload_timeout


def stricter(ours: Limits, theirs: Limits) -> Limits:
    """Each limit that either states, and the lower one where both do."""

    def size(name: str, limits: Limits) -> float:
        value = getattr(limits, name)
        return math.inf if value is None or (name == "first_token_timeout" and not value) else value

    lower = {
        name: getattr(theirs, name)
        for name in theirs.model_fields_set
        if name not in ours.model_fields_set or size(name, theirs) < size(name, ours)
    }
    return ours.model_copy(update=lower)
