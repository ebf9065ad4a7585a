"""Many conversations with one agent, for evals and training: what is behind `Runtime.map`."""

from rayagent.batches.export import Export
from rayagent.batches.results import Rollout, RowResult
from rayagent.batches.running import BATCH_SCALING, Batch
from rayagent.batches.summary import Summary
from rayagent.batches.trainers import to_skyrl, to_verl

__all__ = [
    "BATCH_SCALING",
    "Batch",
    "Export",
    "Rollout",
    "RowResult",
    "Summary",
    "to_skyrl",
    "to_verl",
]
