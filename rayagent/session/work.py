"""The supervisors of release 563d6ac pickle their signals under this module's name.

Without it, a write that is in flight during an upgrade from that release would become unknown.
"""

from rayagent.execution.work import Began, Waiting

__all__ = ["Began", "Waiting"]
