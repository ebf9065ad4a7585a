"""Records of the `tokens` format, under the names that two trainers have for them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rayagent.errors import InvalidInput


def to_verl(record: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of verl's `AgentLoopOutput`."""
    labels = ("group", "sample", "segment", "segments", "versions")
    return {
        "prompt_ids": list(record["prompt_ids"]),
        "response_ids": list(record["response_ids"]),
        "response_mask": list(record["loss_mask"]),
        "response_logprobs": list(record["logprobs"]),
        "reward_score": record["reward"],
        "num_turns": 2 * record["steps"],  # Each reply, and what was sent before it.
        "metrics": {},
        "extra_fields": {name: record[name] for name in labels},
    }


def to_skyrl(
    records: Iterable[Mapping[str, Any]], trajectory_id: Callable[[str, int], Any] | None = None
) -> dict[str, Any]:
    """SkyRL's `GeneratorOutput`, with a row's samples together.

    Rollouts of several segments need its step-wise training, where the last has the reward.

    Args:
        trajectory_id: SkyRL's `TrajectoryID`, which that needs.
    """
    ordered = sorted(records, key=lambda each: (each["group"], each["sample"], each["segment"]))
    if unscored := [each["session"] for each in ordered if each["reward"] is None]:
        raise InvalidInput(f"The rollout {unscored[0]!r} has no score. Score it, or leave it out.")
    is_last = [each["segment"] == each["segments"] - 1 for each in ordered]
    return {
        "prompt_token_ids": [list(each["prompt_ids"]) for each in ordered],
        "response_ids": [list(each["response_ids"]) for each in ordered],
        "rewards": [e["reward"] if last else 0.0 for e, last in zip(ordered, is_last, strict=True)],
        "loss_masks": [list(each["loss_mask"]) for each in ordered],
        "stop_reasons": [each["finish"] for each in ordered],
        "rollout_metrics": {},
        "rollout_logprobs": [list(each["logprobs"]) for each in ordered],
        "trajectory_ids": trajectory_id
        and [trajectory_id(e["group"], e["sample"]) for e in ordered],
        "is_last_step": is_last,
    }
