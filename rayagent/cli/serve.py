"""`rayagent serve`, and the builder by which a Serve config file does the same."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rayagent.cli import options
from rayagent.cli.terminal import note
from rayagent.cli.times import duration
from rayagent.errors import ConfigError

if TYPE_CHECKING:
    from ray.serve import Application

    from rayagent.fleet.settings import Quotas


_DENSITY: dict[str, Any] = {"min": 1, "show_default": "1, and more in a burst"}


def _option(name: str, help: str, **settings: Any) -> Any:
    variable = f"RAYAGENT_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=help, **settings)


def serve(
    context: typer.Context,
    target: options.Target,
    store: options.Store = options.DEFAULT_STORE,
    host: Annotated[str, _option("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, _option("port", "The port to listen on.", min=1, max=65535)] = 8000,
    replicas: Annotated[int, _option("replicas", "Processes that answer HTTP.", min=1)] = 1,
    sessions_per_actor: Annotated[
        int, _option("sessions-per-actor", "Sessions that share an actor.", **_DENSITY)
    ] = 1,
    calls_per_worker: Annotated[
        int, _option("calls-per-worker", "Model and tool calls that share a worker.", **_DENSITY)
    ] = 1,
    authorize: Annotated[
        str | None,
        _option("authorize", "A function that decides who may do what.", metavar="FILE.py:NAME"),
    ] = None,
    allow_unauthenticated: Annotated[
        bool, _option("allow-unauthenticated", "Listen beyond loopback with no authentication.")
    ] = False,
    allowed_host: Annotated[
        list[str] | None,
        _option("allowed-host", "With no authentication, a DNS name to answer to.", metavar="NAME"),
    ] = None,
    require_idempotency_key: Annotated[
        bool, _option("require-idempotency-key", "Refuse a turn that comes without that header.")
    ] = False,
    retention: Annotated[
        str | None,
        _option("retention", "Erase sessions that are idle for this long.", metavar="30d"),
    ] = None,
    completions_retention: Annotated[
        str | None,
        _option("completions-retention", "The same for Chat Completions' sessions.", metavar="1d"),
    ] = None,
    quotas: Annotated[
        str | None, _option("quotas", "The Quotas of each tenant.", metavar="FILE.py:NAME")
    ] = None,
    webhook: Annotated[
        str | None,
        _option("webhook", "Told of turns, signed with RAYAGENT_WEBHOOK_SECRET.", metavar="URL"),
    ] = None,
    model: options.ModelName = None,
    local: options.Local = False,
) -> None:
    """Serve the agents over HTTP. RAYAGENT_API_KEY turns on bearer authentication."""
    from rayagent.cli.target import load_agents, with_model
    from rayagent.fleet.settings import FleetOptions
    from rayagent.serve.access import Access
    from rayagent.serve.launch import Launch
    from rayagent.session.scaling import Scaling
    from rayagent.storage.opening import open_store

    density = {"sessions_per_actor": sessions_per_actor, "calls_per_worker": calls_per_worker}
    given = {name: value for name, value in density.items() if options.is_given(context, name)}
    launch = Launch(
        agents=[with_model(agent, model) for agent in load_agents(target)],
        store=open_store(store),
        scaling=Scaling(**given),
        access=Access(
            _hook(authorize), allow_unauthenticated, allowed_host or (), require_idempotency_key
        ),
        fleet=FleetOptions(
            duration(retention), duration(completions_retention), _quotas(quotas), webhook
        ),
        host=host,
        port=port,
        announce=note,
    )
    if local:
        launch.in_process()
    else:
        launch.on_ray(replicas)


def application(args: Mapping[str, Any]) -> "Application":
    """Takes `target`, which is one or a list, and the options of `rayagent.serve.app`."""
    from rayagent.cli.target import load_agents
    from rayagent.serve import app
    from rayagent.session.scaling import Scaling

    settings = dict(args)
    targets = settings.pop("target", None)
    known = [name for name in inspect.signature(app).parameters if name != "agents"]
    if not targets or settings.keys() - known:
        raise ConfigError(f"The application's args are target, and any of {', '.join(known)}.")
    agents = [
        agent
        for target in ([targets] if isinstance(targets, str) else targets)
        for agent in load_agents(target)
    ]
    settings["scaling"] = Scaling(**settings.get("scaling", {}))
    settings["authorize"] = _hook(settings.get("authorize"))
    settings["quotas"] = _quotas(settings.get("quotas"))
    for name in ("retention", "completions_retention"):
        settings[name] = duration(settings.get(name))
    return app(*agents, **settings)


def _hook(target: str | None) -> Any:
    from rayagent.cli.target import load_function

    return load_function(target) if target else None


def _quotas(given: str | Mapping[str, Any] | None) -> "Quotas | None":
    from rayagent.cli.target import load_object
    from rayagent.fleet.settings import Quotas

    if not given:
        return None
    quotas = load_object(given) if isinstance(given, str) else Quotas(**given)
    if not isinstance(quotas, Quotas):
        raise ConfigError(f"{given} is no Quotas. Write quotas as file.py:name or module:name.")
    return quotas
