"""Many conversations with one agent: what is behind `Runtime.map`."""

from rayagent.batches.results import RowResult
from rayagent.batches.running import BATCH_SCALING

__all__ = ["BATCH_SCALING", "RowResult"]
