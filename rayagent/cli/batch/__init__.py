"""`rayagent batch`: a conversation for each line of a file."""

from rayagent.cli.batch.command import batch

__all__ = ["batch"]
