"""From agents to a Ray Serve application."""

from __future__ import annotations

import os
from collections.abc import Iterable
from datetime import timedelta
from typing import TYPE_CHECKING

from rayagent.agent import Agent
from rayagent.errors import ConfigError
from rayagent.fleet.settings import FleetOptions, Quotas
from rayagent.serve.access import Access
from rayagent.serve.grants import Authorize
from rayagent.session.scaling import Scaling
from rayagent.storage.opening import open_store

if TYPE_CHECKING:
    from ray.serve import Application


def app(
    *agents: Agent,
    store: str | os.PathLike[str] | None = None,
    scaling: Scaling | None = None,
    authorize: Authorize | None = None,
    replicas: int = 1,
    allow_unauthenticated: bool = False,
    allowed_hosts: Iterable[str] = (),
    require_idempotency_key: bool = False,
    retention: timedelta | None = None,
    completions_retention: timedelta | None = None,
    quotas: Quotas | None = None,
    webhook: str | None = None,
) -> Application:
    """A Ray Serve application that serves these agents, for `serve.run` or `serve run`.

    Each replica reads RAYAGENT_API_KEY, RAYAGENT_WEBHOOK_SECRET, and the provider's and the store's
    credentials, from its own environment. The last four arguments are those of `Runtime`.

    Args:
        store: A folder or a bucket's URL. The default is RAYAGENT_STORE, or `.rayagent`.
        authorize: Called as `(request, agent, session, action)`, with no session for a listing.
            Refuses by returning False or None, or by raising. Allows by returning a `Grant`, True,
            or metadata that overrides the caller's.
        replicas: How many processes answer HTTP. They hold no state.
        allow_unauthenticated: With neither a key nor `authorize`, answer beyond loopback too.
        allowed_hosts: With neither, the DNS names by which the server may be called.
        require_idempotency_key: Refuse a request that could start a second turn if it came twice.
    """
    if not agents or not all(isinstance(agent, Agent) for agent in agents):
        raise ConfigError("Pass the agents to serve, each alone: app(support, billing).")
    if type(replicas) is not int or replicas < 1:
        raise ConfigError(f"replicas must be a whole number above zero, not {replicas!r}.")
    url = open_store(store).url
    access = Access(authorize, allow_unauthenticated, allowed_hosts, require_idempotency_key)
    access.warn_if_anyone_can_approve(agents)
    # Importing Ray takes a while, and the rest of this package does without it.
    from rayagent.serve.replica import DeploymentConfig, deployment

    fleet = FleetOptions(retention, completions_retention, quotas, webhook)
    config = DeploymentConfig.of(agents, access, url, scaling or Scaling(), fleet)
    return deployment(config, replicas)
