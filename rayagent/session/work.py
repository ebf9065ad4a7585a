"""The path under which signals are pickled, where actors of every release look for them."""

from rayagent.execution.work import Began, Waiting

__all__ = ["Began", "Waiting"]
