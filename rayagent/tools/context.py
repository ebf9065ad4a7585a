"""What a running tool knows of its call."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Never

from typing_extensions import TypeVar

from rayagent.core.redaction import redact
from rayagent.errors import RayAgentError
from rayagent.tools.files import Files

Deps = TypeVar("Deps", default=Any)


class Secrets(dict[str, str]):
    """Asking for one that was lost raises, so that it is never taken for one that was not given."""

    def __init__(self, values: Mapping[str, str], lost: Iterable[str] = ()) -> None:
        super().__init__(values)
        self.lost = tuple(lost)

    def __repr__(self) -> str:
        return f"Secrets({list(self)})"

    def __missing__(self, name: str) -> Never:
        if name not in self.lost:
            raise KeyError(name)
        raise RayAgentError(
            f"The secret {name!r} went with the runtime that held it. Give it again with "
            "session.resume(secrets=...).",
            code="missing_secret",
        )

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name] if name in self or name in self.lost else default


@dataclass
class ToolContext(Generic[Deps]):
    """A tool gets this through a parameter of this type, which the model never sees.

    Hooks get one too. `ToolContext[Database]` gives `deps` that type.
    """

    agent: str
    """The session's own."""
    session_id: str
    turn_id: str
    call_id: str
    """Empty for a hook that is not about a call."""
    idempotency_key: str
    """The same for every attempt of this call. Pass it to services that accept one."""
    metadata: dict[str, Any]
    """What the application sent with the turn, such as a user id."""
    state: Any = None
    """The value of the tool's `setup`."""
    tenant: str | None = field(default=None, kw_only=True)
    secrets: Mapping[str, str] = field(default_factory=dict, kw_only=True, repr=False)
    """What the application sent with the turn and its answers. They are never stored."""
    deps: Deps = field(default=None, kw_only=True, repr=False)  # type: ignore[assignment]
    """The value of the agent's `lifespan`, or of its `deps` function."""
    files: Files = field(default_factory=Files, kw_only=True, repr=False, compare=False)
    active_agent: str | None = field(default=None, kw_only=True)
    """The agent that has taken over the conversation, if one has."""
    _report: Callable[[str], None] | None = field(
        default=None, kw_only=True, repr=False, compare=False
    )

    def progress(self, text: str) -> None:
        """Show whoever is watching how the call is going. Safe to call from any thread."""
        if self._report:
            self._report(without_secrets(self, str(text)))


def without_secrets(context: ToolContext, text: str) -> str:
    """For all that a tool or a hook says. An error often quotes the request that failed."""
    return redact(text, context.secrets.values(), "[secret]")
