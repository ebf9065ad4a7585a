"""The sandboxes that `shell_tool` can use, and the interface for one of your own."""

from rayagent.shell.bashkit import Bashkit
from rayagent.shell.bubblewrap import Bubblewrap
from rayagent.shell.sandbox import Command, Exit, LimitExceeded, Sandbox

__all__ = ["Bashkit", "Bubblewrap", "Command", "Exit", "LimitExceeded", "Sandbox"]
