"""What an `authorize` hook is asked, and what it answers."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from rayagent.core.api import inputs
from rayagent.errors import ConfigError, InvalidInput

Action = Literal["read", "send", "respond", "approve", "settle", "delete"]
TENANT_HEADER = "Rayagent-Tenant"


@dataclass(frozen=True, kw_only=True)
class Grant:
    """A yes from `authorize`, with what it knows of the caller.

    Args:
        tenant: The caller reaches only this tenant's sessions, whatever ids it sends.
        all_tenants: In place of `tenant`, for staff. The caller names a tenant in the header
            `Rayagent-Tenant`. Without that, the listings across agents cover every tenant.
        by: Recorded with its answers and in the audit log, in place of any name that it gives.
        metadata: Stored with its turns, and shown to whoever may read them. It overrides the
            caller's.
        secrets: Given to its turns' tools, hooks and sub-agents, and never stored.
    """

    tenant: str | None = None
    by: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    all_tenants: bool = False

    def __post_init__(self) -> None:
        if self.all_tenants is not False and (self.all_tenants is not True or self.tenant):
            raise ConfigError("A Grant has either a tenant or all_tenants=True.")
        try:
            inputs.tenant(self.tenant)
            inputs.note(self.by, "by")
            inputs.secrets(self.secrets)
        except InvalidInput as error:
            raise ConfigError(f"The Grant cannot be used. {error.message}") from None


Verdict = Grant | Mapping[str, Any] | bool | None
Authorize = (
    Callable[[Request, str, str | None], Verdict | Awaitable[Verdict]]
    | Callable[[Request, str, str | None, Action], Verdict | Awaitable[Verdict]]
)


class Hook:
    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise ConfigError("authorize must be a function of (request, agent, session, action).")
        self._function = function
        parameters = inspect.signature(function).parameters
        # A fourth parameter with a default and another name is one of the hook's own.
        fourth = next(iter(list(parameters.values())[3:]), None)
        self._by_position = fourth is not None and (
            fourth.kind in (fourth.POSITIONAL_ONLY, fourth.POSITIONAL_OR_KEYWORD)
            and fourth.default is fourth.empty
        )
        self.takes_action = self._by_position or "action" in list(parameters)[3:]

    async def ask(
        self, request: Request, agent: str, session: str | None, action: Action
    ) -> Grant | None:
        arguments = (request, agent, session, *[action] * self._by_position)
        named = {"action": action} if self.takes_action and not self._by_position else {}
        if inspect.iscoroutinefunction(self._function):
            verdict = self._function(*arguments, **named)
        else:
            verdict = await run_in_threadpool(self._function, *arguments, **named)
        match await verdict if inspect.isawaitable(verdict) else verdict:
            case Grant() as grant:
                return grant
            case True:
                return Grant()
            case Mapping() as metadata:
                by = str(metadata["by"]) if "by" in metadata else None
                return Grant(by=by, metadata=dict(metadata))
        return None
