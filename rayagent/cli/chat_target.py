"""The agent that `run` and `chat` talk to: one that is loaded here, or one on a server."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from rayagent.cli import options
from rayagent.cli.runtime_thread import RuntimeThread, connected, running
from rayagent.cli.target import load_agent, with_model


@dataclass(frozen=True)
class ChatTarget:
    name: str
    location: str
    reach: Callable[[], AbstractContextManager[RuntimeThread]]
    flags: list[str]
    """Those by which `rayagent sessions` finds it again."""
    turn_model: str | None = None
    """A served agent cannot be changed, so `--model` goes with each input."""


def choose(
    target: str, url: str | None, store: str, model: str | None, local: bool, tenant: str | None
) -> ChatTarget:
    if url:
        reach = partial(connected, url, target)
        flags = options.flags(agent=target, tenant=tenant, url=url)
        return ChatTarget(target, f"at {url}", reach, flags, model)
    agent = with_model(load_agent(target), model)
    flags = options.flags(run=target, tenant=tenant, store=store, model=model, local=local)
    return ChatTarget(
        agent.name, f"on {agent.model.name}", partial(running, agent, store, local), flags
    )
